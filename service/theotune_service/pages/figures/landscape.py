"""Each optimizer's scores over its search space: a heat map for choices, a scatter for ranges."""

import json
import math
from dataclasses import dataclass

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from theotune_service.pages.figures import style
from theotune_service.verdict import notation
from theotune_service.verdict.fairness import number, searched
from theotune_service.verdict.rows import Row
from theotune_service.verdict.searches import Tried
from theotune_service.verdict.standings import Findings
from theotune_spaces.spec import Domain, Range, Value

_STOPPED = {"diverged": "x", "pruned": "_", "failed": "+"}
_STOPPED_COLOURS = {"diverged": "#fbe3d6", "pruned": "#eef0f3", "failed": "#eef0f3"}
_PANELS = 24
_LABELLED_CELLS = (7, 10)  # the most columns and rows that have room for text
_TICKS = 8
_SYMBOLS = {"theopoula": {"lr": "λ (lr)", "eps": "ε (eps)", "beta": "β (beta)", "eta": "η (eta)"}}


@dataclass(frozen=True)
class _Dimension:
    """A parameter as an axis. Choices are evenly spaced, in numeric order if they have one."""

    name: str
    domain: Domain

    @property
    def choices(self) -> list[Value]:
        values = self.domain if isinstance(self.domain, list) else [None]
        return sorted(values, key=lambda value: number(value) or 0)

    def places(self, settings: list[dict[str, Value]]) -> list[float]:
        if isinstance(self.domain, Range):
            return [number(params[self.name]) or 0 for params in settings]
        index = {_key(value): i for i, value in enumerate(self.choices)}
        return [index[_key(params.get(self.name))] for params in settings]

    def mark(self, axis: Axis, use: str) -> None:
        axis.set_label_text(style.short(_SYMBOLS.get(use, {}).get(self.name, self.name)))
        if isinstance(self.domain, Range):
            if self.domain.log:
                style.plain_ticks(axis)
            return
        ticks = list(enumerate(self.choices))[:: math.ceil(len(self.choices) / _TICKS)] if self.name else []
        axis.set_ticks([i for i, _ in ticks], [notation.value(value)[:10] for _, value in ticks])


def landscape(findings: Findings) -> Figure:
    board = findings.board
    rows = [row for row in board.rows if row.settings > 1 and searched(row.space)][:_PANELS]
    columns = 4 if len(rows) > 6 or len(rows) == 4 else min(len(rows), 3) or 1
    width = style.WIDTH if columns > 1 else style.WIDTH / 2
    figure, panels = style.panels(max(len(rows), 1), columns, height=2.3 if columns > 2 else 2.9, width=width)
    scale, extend = _colour_scale(findings, rows)
    importance = {entry.optimizer: entry.importance for entry in findings.analysis.optimizers}
    marked: set[str] = set()
    for axes, row in zip(panels, rows, strict=False):
        x, y = _dimensions(row, importance[row.optimizer])
        scattered = isinstance(x.domain, Range) or isinstance(y.domain, Range)
        tried = sorted(findings.tried[row.optimizer], key=lambda setting: setting.order, reverse=True)
        marked |= (_scatter if scattered else _heat_map)(axes, x, y, tried, row, scale, board.metric)
        x.mark(axes.xaxis, row.use)
        y.mark(axes.yaxis, row.use)
        axes.set_title(style.short(row.title))
        axes.tick_params(labelsize=8)
    bar = figure.colorbar(
        scale, ax=panels, extend=extend, aspect=18 * figure.get_figheight() / 2.3, pad=0.015
    )
    bar.set_label(f"validation {style.short(notation.with_unit(board.metric))}")
    bar.outline.set_visible(False)
    if isinstance(scale.norm, LogNorm):
        style.plain_ticks(bar.ax.yaxis)
    if marked:
        style.legend(figure, [(state, _pen(state)) for state in _STOPPED if state in marked])
    return figure


def _dimensions(row: Row, importance: dict[str, float]) -> tuple[_Dimension, _Dimension]:
    """The two parameters that matter most, in the order of the space; an unnamed one if there is one."""
    names = searched(row.space)
    kept = sorted(names, key=lambda name: -importance.get(name, 0))[:2]
    x, y, *_ = [_Dimension(n, row.space[n]) for n in names if n in kept] + [_Dimension("", None)]
    return x, y


def _colour_scale(findings: Findings, rows: list[Row]) -> tuple[ScalarMappable, str]:
    """Bright is good. Settings that never learned would flatten the scale, so it leaves them out."""
    scores = [setting.validation for row in rows for setting in findings.tried[row.optimizer]]
    values = style.in_units([score for score in scores if score is not None] or [0, 1], findings.board.metric)
    rising = findings.board.direction == "maximize"
    ends = np.quantile(values, [0.25, 1] if rising else [0, 0.75])
    norm = (LogNorm if style.spans_decades(ends) else Normalize)(*ends)
    colours = matplotlib.colormaps["viridis" if rising else "viridis_r"]
    return ScalarMappable(norm, colours), "min" if rising else "max"


def _heat_map(
    axes: Axes,
    x: _Dimension,
    y: _Dimension,
    tried: list[Tried],
    row: Row,
    scale: ScalarMappable,
    metric: str | None,
) -> set[str]:
    """Draws the best setting of each cell, and returns the states that it showed as bare markers."""
    params = [setting.params for setting in tried]
    cells = dict(zip(zip(x.places(params), y.places(params), strict=True), tried, strict=True))
    shape = len(x.choices), len(y.choices)
    labelled = shape[0] <= _LABELLED_CELLS[0] and shape[1] <= _LABELLED_CELLS[1]
    colours = np.ones((shape[1], shape[0], 4))
    marked = set()
    for (i, j), setting in cells.items():
        (value,) = style.in_units([setting.validation], metric)
        stopped = setting.state != "completed"
        colour = (
            matplotlib.colors.to_rgba(_STOPPED_COLOURS[setting.state]) if stopped else scale.to_rgba(value)
        )
        colours[int(j), int(i)] = colour
        if labelled and setting.state in ("completed", "pruned"):
            text = "pruned" if stopped else f"{value:.1f}" if notation.in_percent(metric) else _brief(value)
            ink = (
                style.MUTED
                if stopped
                else style.INK
                if np.dot(colour[:3], (0.3, 0.6, 0.1)) > 0.5
                else "white"
            )
            axes.text(i, j, text, ha="center", va="center", color=ink, fontsize=6.5 if stopped else 7.5)
        elif stopped:
            axes.plot(i, j, **_pen(setting.state), markersize=7 if labelled else 3)
            marked.add(setting.state)
    edges = [np.arange(n + 1) - 0.5 for n in shape]
    axes.pcolormesh(*edges, colours, edgecolors="white" if labelled else "face", linewidth=0.8)
    if row.params:
        corner = x.places([row.params])[0] - 0.5, y.places([row.params])[0] - 0.5
        axes.add_patch(
            Rectangle(corner, 1, 1, fill=False, color=style.COLOURS[1], lw=2, clip_on=False, zorder=4)
        )
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    return marked


def _scatter(
    axes: Axes,
    x: _Dimension,
    y: _Dimension,
    tried: list[Tried],
    row: Row,
    scale: ScalarMappable,
    metric: str | None,
) -> set[str]:
    def points(params: list[dict[str, Value]]) -> tuple[list[float], list[float]]:
        return x.places(params), y.places(params)

    size = 28 if len(tried) <= 60 else 10
    stopped = {setting.state for setting in tried} - {"completed"}
    for state in stopped:
        axes.plot(
            *points([s.params for s in tried if s.state == state]), **_pen(state), ms=size**0.5, zorder=1
        )
    done = [setting for setting in tried if setting.state == "completed"]
    colours = (
        scale.to_rgba(style.in_units((setting.validation for setting in done), metric)) if done else None
    )
    axes.scatter(*points([s.params for s in done]), size, colours, linewidths=0, rasterized=len(done) > 500)
    if row.params:
        axes.scatter(*points([row.params]), size + 90, facecolors="none", edgecolors=style.COLOURS[1], lw=2)
    for dimension, set_scale in ((x, axes.set_xscale), (y, axes.set_yscale)):
        if isinstance(dimension.domain, Range) and dimension.domain.log:
            set_scale("log")
    axes.margins(0.08)
    return set(stopped)


def _pen(state: str) -> dict:
    colour = style.COLOURS[1] if state == "diverged" else style.MUTED
    return {"marker": _STOPPED[state], "color": colour, "linestyle": ""}


def _brief(value: float) -> str:
    return notation.value(float(f"{value:.3g}" if 0.01 <= abs(value) < 1000 else f"{value:.1g}"))


def _key(value: Value) -> str | float:
    """Equal for 1 and 1.0, and usable for a list."""
    as_number = number(value)
    return json.dumps(value) if as_number is None else as_number
