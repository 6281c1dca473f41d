"""Templates, which escape everything, and the filters that they use."""

from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from theotune_service.verdict import notation

STATIC = Path(__file__).with_name("static")


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def moment(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M} UTC"


_templates = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals["notation"] = notation
_templates.filters.update(
    duration=duration, moment=moment, whole="{:,.0f}".format, segment=lambda text: quote(text, safe="")
)


def render(template: str, **values: Any) -> str:
    return _templates.get_template(template).render(values)
