"""One optimizer's scores over its space: a heat map for two lists of choices, else a scatter."""

import json
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.colors import to_rgba
from matplotlib.patches import Rectangle
from matplotlib.patheffects import withStroke

from theotune_service.pages.figures import style
from theotune_service.verdict import notation
from theotune_service.verdict.fairness import number
from theotune_service.verdict.rows import Row
from theotune_service.verdict.searches import Tried
from theotune_spaces.spec import Params, Range, Value

STOPPED: dict[str, dict[str, Any]] = {
    "diverged": {"marker": "x", "color": style.COLOURS[1], "linestyle": ""},
    "pruned": {"marker": "o", "color": "#9aa4b1", "fillstyle": "none", "linestyle": ""},
    "failed": {"marker": "+", "color": style.INK, "linestyle": ""},
}
_CHOSEN: dict[str, Any] = {
    "edgecolor": style.INK,
    "facecolor": "none",
    "linewidth": 1.6,
    "path_effects": [withStroke(linewidth=3.2, foreground="white")],
    "clip_on": False,
    "zorder": 4,
}
_ROOM_FOR_TEXT = (7, 10)  # the most columns and rows
_TICKS = 7
_SYMBOLS = {"theopoula": {"lr": "λ (lr)", "eps": "ε (eps)", "beta": "β (beta)", "eta": "η (eta)"}}


@dataclass(frozen=True)
class Panel:
    axes: Axes
    row: Row
    tried: list[Tried]
    scale: ScalarMappable
    metric: str | None

    def draw(self, names: list[str]) -> set[str]:
        """Draws the scores over one or two parameters, and returns the states that need a legend."""
        ranged = any(isinstance(self.row.space[name], Range) for name in names)
        worst_first = sorted(self.tried, key=lambda setting: setting.order, reverse=True)
        marked = (self._scatter if ranged or len(names) == 1 else self._heat_map)(names, worst_first)
        for name, axis in zip(names, (self.axes.xaxis, self.axes.yaxis), strict=False):
            self._label(name, axis)
        self.axes.set_title(style.short(self.row.title))
        self.axes.tick_params(labelsize=8)
        return marked

    def _heat_map(self, names: list[str], settings: list[Tried]) -> set[str]:
        cells = dict(zip(self._points(names, [s.params for s in settings]), settings, strict=True))
        columns, rows = (len(self._choices(name)) for name in names)
        roomy = columns <= _ROOM_FOR_TEXT[0] and rows <= _ROOM_FOR_TEXT[1]
        colours = np.ones((rows, columns, 4))
        unlabelled = {}
        for (x, y), setting in cells.items():
            text, fill, ink = self._cell(setting)
            colours[int(y), int(x)] = fill
            if roomy and text:
                size = 6.5 if setting.state == "pruned" else 8
                self.axes.text(x, y, text, ha="center", va="center", color=ink, fontsize=size)
            else:
                unlabelled[x, y] = setting
        edges = np.arange(columns + 1) - 0.5, np.arange(rows + 1) - 0.5
        self.axes.pcolormesh(*edges, colours, edgecolors="white" if roomy else "face", rasterized=not roomy)
        for x, y in self._points(names, [s.params for s in settings if self._is_chosen(s)]):
            self.axes.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, **_CHOSEN))
        self.axes.spines[:].set_visible(False)
        self.axes.tick_params(length=0)
        return self._mark_stopped(list(unlabelled), list(unlabelled.values()), size=7 if roomy else 3)

    def _cell(self, setting: Tried) -> tuple[str, Any, str]:
        """Its text, its colour, and the colour of the text."""
        if setting.validation is None:
            fill = to_rgba("#fbe3d6" if setting.state == "diverged" else "#eef0f3")
            return "pruned" if setting.state == "pruned" else "", fill, style.MUTED
        (value,) = style.in_units([setting.validation], self.metric)
        fill = tuple(self.scale.to_rgba(value))
        rounded = float(f"{value:.3g}" if 0.01 <= abs(value) < 1000 else f"{value:.1g}")
        text = f"{value:.1f}" if notation.in_percent(self.metric) else notation.value(rounded)
        return text, fill, style.INK if np.dot(fill[:3], (0.3, 0.6, 0.1)) > 0.5 else "white"

    def _scatter(self, names: list[str], settings: list[Tried]) -> set[str]:
        """Over a single parameter the score is the height too, and stopped settings lie along the floor."""
        axes, size = self.axes, 5.5 if len(settings) <= 60 else 3.2
        scores = style.in_units((setting.validation for setting in settings), self.metric)
        points = self._points(names, [setting.params for setting in settings])
        options = {}
        if len(names) == 1:
            options = {"transform": axes.get_xaxis_transform()}
            spots = [(x, score) for (x,), score in zip(points, scores, strict=True)]
            points = [(x, 0.04) for (x,) in points]
            axes.set_ylabel(style.short(notation.with_unit(self.metric)))
            style.fit_scale(axes, "y", scores)
            axes.grid(axis="y")
            axes.margins(y=0.14)
            if np.isnan(scores).all():
                axes.set_yticks([])
        else:
            spots = [(x, y) for x, y in points]
            axes.margins(y=0.08)
        done = np.isfinite(scores)
        xs, ys = np.array(spots).T
        axes.scatter(xs[done], ys[done], size**2, self.scale.to_rgba(scores[done]), lw=0, zorder=3)
        chosen = [self._is_chosen(setting) for setting in settings]
        axes.scatter(xs[chosen], ys[chosen], (size + 6) ** 2, **_CHOSEN)
        axes.set_rasterization_zorder(3.5 if len(settings) > 2000 else None)
        return self._mark_stopped(points, settings, size, **options)

    def _is_chosen(self, setting: Tried) -> bool:
        """The row's setting, and those that gave its very result."""
        chosen, equal = self.row.params, self.row.no_effect
        return chosen is not None and all(
            value in equal.get(name, [chosen.get(name)]) for name, value in setting.params.items()
        )

    def _mark_stopped(
        self, points: list[tuple[float, ...]], settings: list[Tried], size: float, **options: Any
    ) -> set[str]:
        states = STOPPED.keys() & {setting.state for setting in settings}
        for state in states:
            xs, ys = np.array([p for p, s in zip(points, settings, strict=True) if s.state == state]).T
            self.axes.plot(xs, ys, markersize=size, **STOPPED[state], **options)
        return states

    def _choices(self, name: str) -> list[Value]:
        domain = self.row.space[name]
        return sorted(domain if isinstance(domain, list) else [], key=lambda value: number(value) or 0)

    def _points(self, names: list[str], settings: list[Params]) -> list[tuple[float, ...]]:
        """Where settings lie. Choices are evenly spaced, in numeric order if they have one."""

        def key(value: Value) -> str | float:
            return json.dumps(value) if (as_number := number(value)) is None else as_number

        def places(name: str) -> list[float]:
            index = {key(value): i for i, value in enumerate(self._choices(name))}
            if index:
                return [index[key(setting[name])] for setting in settings]
            return style.in_units(number(setting[name]) for setting in settings).tolist()

        return list(zip(*map(places, names), strict=True))

    def _label(self, name: str, axis: Axis) -> None:
        axis.set_label_text(style.short(_SYMBOLS.get(self.row.use, {}).get(name, name)))
        domain = self.row.space[name]
        if not isinstance(domain, Range):
            choices = self._choices(name)
            ticks = list(enumerate(choices))[:: math.ceil(len(choices) / _TICKS)]
            axis.set_ticks([i for i, _ in ticks], [notation.value(value)[:10] for _, value in ticks])
        elif domain.log:
            (self.axes.set_xscale if axis is self.axes.xaxis else self.axes.set_yscale)("log")
            style.plain_ticks(axis)
