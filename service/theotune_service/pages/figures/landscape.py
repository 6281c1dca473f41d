"""The search landscape: a panel for each optimizer, on one colour scale."""

import matplotlib
import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from theotune_service.pages.figures import style
from theotune_service.pages.figures.panel import STOPPED, Panel
from theotune_service.verdict import notation
from theotune_service.verdict.fairness import searched
from theotune_service.verdict.rows import Row
from theotune_service.verdict.standings import Findings

_PANELS = 24


def landscape(findings: Findings) -> Figure:
    board = findings.board
    rows = [row for row in board.rows if row.settings > 1][:_PANELS]
    columns = 4 if len(rows) > 6 or len(rows) == 4 else min(len(rows), 3)
    width = style.WIDTH if columns > 1 else style.WIDTH / 2
    figure, grid = style.panels(len(rows), columns, height=2.3 if columns > 2 else 2.9, width=width)
    scale = _colour_scale(findings, rows)
    importance = {entry.optimizer: entry.importance for entry in findings.analysis.optimizers}
    marked: set[str] = set()
    for axes, row in zip(grid, rows, strict=True):
        names = _two_that_matter(row, importance[row.optimizer])
        marked |= Panel(axes, row, findings.tried[row.optimizer], scale, board.metric).draw(names)
    worst = "min" if board.direction == "maximize" else "max"
    bar = figure.colorbar(scale, ax=grid, extend=worst, aspect=8 * figure.get_figheight(), pad=0.015)
    bar.set_label(f"validation {style.short(notation.with_unit(board.metric))}")
    bar.ax.spines[:].set_visible(False)
    if isinstance(scale.norm, LogNorm):
        style.plain_ticks(bar.ax.yaxis)
    if marked:
        style.legend(figure, [(state, pen) for state, pen in STOPPED.items() if state in marked])
    return figure


def _two_that_matter(row: Row, importance: dict[str, float]) -> list[str]:
    names = searched(row.space)
    kept = sorted(names, key=lambda name: -importance.get(name, 0))[:2]
    return [name for name in names if name in kept]


def _colour_scale(findings: Findings, rows: list[Row]) -> ScalarMappable:
    """Bright is good. Settings that never learned would flatten the scale, so it leaves the worst out."""
    scores = [setting.validation for row in rows for setting in findings.tried[row.optimizer]]
    values = style.in_units([score for score in scores if score is not None] or [0, 1], findings.board.metric)
    rising = findings.board.direction == "maximize"
    low, high = np.quantile(values, [0.25, 1] if rising else [0, 0.75])
    margin = 0 if low < high else abs(low) / 100 or 1
    norm = LogNorm if style.spans_decades(np.array([low, high])) else Normalize
    colours = matplotlib.colormaps["viridis" if rising else "viridis_r"]
    return ScalarMappable(norm(low - margin, high + margin), colours)
