"""Ready-made specs. Each is a YAML file in this folder, whose first comment line is its summary."""

from functools import cache
from pathlib import Path

from theotune_spaces.problems import described, refuse, suggestion


@cache
def _files() -> dict[str, Path]:
    return dict(sorted((path.stem, path) for path in Path(__file__).parent.glob("*.yaml")))


def preset_names() -> list[str]:
    return list(_files())


def preset_text(name: str) -> str:
    """The preset as it is written, comments included. Raises `SpecError` for an unknown name."""
    if name not in _files():
        refuse(f"unknown preset {described(name)}; {suggestion(name, _files())}", "extends")
    return _files()[name].read_text(encoding="utf-8")


def preset_summary(name: str) -> str:
    return preset_text(name).partition("\n")[0].removeprefix("# ")
