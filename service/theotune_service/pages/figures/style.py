"""The look that all figures share, and the one place where matplotlib's global state is touched."""

import io
import math
import threading
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter

from theotune_service.verdict import notation

WIDTH = 12.0  # inches: the width of a page's content
INK, MUTED, FAINT = "#1c2430", "#5f6b7a", "#e4e8ed"
# Okabe and Ito's colour-blind-safe palette, with grey for its yellow, which is too pale for a line.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222", "#8c8c8c")
DASHES = ("-", "--", "-.", ":")
_LABEL_CHARACTERS = 28
_DRAWABLE = 1e100  # matplotlib's axes fail near the largest and the smallest floats

_SETTINGS: dict[Any, Any] = {
    "text.parse_math": False,  # users' names may hold dollar signs
    "font.family": "DejaVu Sans",
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": MUTED,
    "axes.linewidth": 0.7,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": FAINT,
    "grid.linewidth": 0.7,
    "figure.constrained_layout.wspace": 0.04,
    "legend.frameon": False,
    "lines.linewidth": 1.5,
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "savefig.dpi": 200,
    "svg.hashsalt": "theotune",
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"], INK),
    **dict.fromkeys(["xtick.color", "ytick.color"], MUTED),
}
_one_at_a_time = threading.Lock()  # settings and font caches are global

warnings.filterwarnings("ignore", message="Glyph .* missing from font")


def save(draw: Callable[[], Figure], format: str) -> bytes:
    out = io.BytesIO()
    with _one_at_a_time, matplotlib.rc_context(_SETTINGS):
        draw().savefig(out, format=format)
    return out.getvalue()


def panels(count: int, columns: int, height: float, width: float = WIDTH) -> tuple[Figure, list[Axes]]:
    """A figure with `count` axes in rows of `height` inches."""
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(width, rows * height), layout="constrained")
    grid = figure.add_gridspec(rows, columns)
    return figure, [figure.add_subplot(grid[divmod(i, columns)]) for i in range(count)]


def pens(labels: Iterable[str]) -> dict[str, dict[str, Any]]:
    """A colour and a dash for each optimizer. Pass the spec's order, so that they never change."""
    return {
        label: {"color": COLOURS[i % len(COLOURS)], "linestyle": DASHES[i // len(COLOURS) % len(DASHES)]}
        for i, label in enumerate(labels)
    }


def legend(figure: Figure, entries: Sequence[tuple[str, dict[str, Any]]]) -> None:
    handles = [Line2D([], [], **pen) for _, pen in entries]
    labels = [short(title) for title, _ in entries]
    columns = max(
        1, min(len(entries), int(12.5 * figure.get_figwidth()) // (8 + max(map(len, labels), default=0)))
    )
    figure.set_figheight(figure.get_figheight() + 0.22 * math.ceil(len(entries) / columns))
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, columnspacing=1.5)


def short(text: str) -> str:
    return text if len(text) <= _LABEL_CHARACTERS else f"{text[: _LABEL_CHARACTERS - 1]}…"


def in_units(scores: Iterable[float | None], metric: str | None = None) -> np.ndarray:
    """Scores as they are printed, with NaN, which draws nothing, for those that are missing."""
    values = np.array(list(scores), dtype=float)
    values = np.sign(values) * np.clip(np.abs(values), 1 / _DRAWABLE, _DRAWABLE)
    return 100 * values if notation.in_percent(metric) else values


def spans_decades(values: np.ndarray, ratio: float = 100) -> bool:
    """Whether these values need a logarithmic axis."""
    finite = values[np.isfinite(values)]
    return bool(finite.size and finite.min() > 0 and finite.max() > ratio * finite.min())


def fit_scale(axes: Axes, name: Literal["x", "y"], values: np.ndarray, ratio: float = 100) -> bool:
    """Makes an axis logarithmic if these values need that, and says whether it did."""
    if logarithmic := spans_decades(values, ratio):
        axes.set(**{f"{name}scale": "log"})
        plain_ticks(axes.xaxis if name == "x" else axes.yaxis)
    return logarithmic


def plain_ticks(axis: Axis) -> None:
    """Numbers for a logarithmic axis, whose own labels need the mathematics parser that is off."""

    def minor(value: float, _: int) -> str:
        low, high = sorted(axis.get_view_interval())
        return notation.value(float(value)) if high < 20 * low and f"{value:e}"[0] in "25" else ""

    axis.set_major_formatter(FuncFormatter(lambda value, _: notation.value(float(value))))
    axis.set_minor_formatter(FuncFormatter(minor))
