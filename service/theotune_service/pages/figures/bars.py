"""Figures with one line for each optimizer, in the leaderboard's order."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from theotune_service.pages.figures import style
from theotune_service.verdict import notation
from theotune_service.verdict.leaderboard import Leaderboard
from theotune_service.verdict.significance import Summary
from theotune_service.verdict.standings import Findings

_LINE_HEIGHT = 0.27  # inches


def scores(board: Leaderboard) -> Figure:
    """Means with their intervals, beside the paired differences that decide the ties."""
    metric, rows = board.metric, board.rows
    compared = any(row.difference for row in rows)
    figure, axes = _lines([row.title for row in rows], columns=1 + compared, width=style.WIDTH)
    summaries: list[Summary] = [getattr(row, board.ranked_on) for row in rows]
    for y, (row, summary) in enumerate(zip(rows, summaries, strict=True)):
        if summary.mean is None:
            _remark(axes[0], y, row.flags[0] if row.flags else "no score")
            continue
        _estimate(
            axes[0], y, style.in_units([summary.mean, *(summary.ci95 or ())], metric), row.tied_with_best
        )
        if gap := row.difference:
            _estimate(axes[1], y, style.in_units([gap.mean, *(gap.ci95 or ())], metric), row.tied_with_best)
        if row.published:
            (x,) = style.in_units([row.published.score], metric)
            (cross,) = axes[0].plot(x, y, "x", color=style.COLOURS[1])
            axes[0].legend([cross], ["published"], loc="best")
    style.fit_scale(axes[0], "x", style.in_units(summary.mean for summary in summaries))
    axes[0].set_xlabel(f"{board.ranked_on} {style.short(notation.with_unit(metric))}")
    if compared:
        axes[1].axvline(0, color=style.MUTED, linewidth=0.8, zorder=1)
        unit = " (points)" if notation.in_percent(metric) else ""
        axes[1].set_xlabel(f"difference from {style.short(rows[0].title)}{unit}, before Holm's correction")
    return figure


def target(findings: Findings) -> Figure:
    board, analysis = findings.board, findings.analysis
    figure, (axes,) = _lines([row.title for row in board.rows], columns=1, width=style.WIDTH / 2)
    pens, longest = style.pens(findings.experiment.spec.optimizers), 1.0
    for y, entry in enumerate(analysis.optimizers):
        epochs = entry.epochs_to_target
        if epochs.mean is None:
            _remark(axes, y, "not reached")
            continue
        end = epochs.mean + (epochs.std or 0)
        longest = max(longest, end)
        colour = pens[entry.optimizer]["color"]
        axes.barh(y, epochs.mean, 0.6, xerr=epochs.std, color=(colour, 0.6), ecolor=style.INK)
        share = f" ({epochs.n} of {entry.seeds} seeds)" if epochs.n < entry.seeds else ""
        axes.annotate(f"{epochs.mean:.1f}{share}", (end, y), (4, 0), textcoords="offset points", va="center")
    axes.set_xlim(0, 1.4 * longest)
    goal = notation.score(analysis.target, board.metric) + "%" * notation.in_percent(board.metric)
    axes.set_xlabel(f"epochs to validation {style.short(board.metric or 'score')} {goal}")
    return figure


def importance(findings: Findings) -> Figure:
    entries = findings.analysis.optimizers
    figure, (axes,) = _lines([row.title for row in findings.board.rows], columns=1, width=style.WIDTH / 2)
    names = list(
        dict.fromkeys(name for entry in findings.experiment.spec.optimizers.values() for name in entry.space)
    )
    names = [name for name in names if any(name in entry.importance for entry in entries)]
    colours = {name: (pen["color"], 0.45) for name, pen in style.pens(names).items()}
    for y, entry in enumerate(entries):
        left = 0.0
        if not entry.importance:
            _remark(axes, y, "too few settings or parameters")
        for name in names:
            if share := 100 * entry.importance.get(name, 0):
                axes.barh(y, share, 0.72, left, color=colours[name], edgecolor="white")
                if share > 2 * len(name) + 2:
                    axes.text(left + share / 2, y, name, ha="center", va="center", fontsize=8)
                left += share
    axes.set(xlim=(0, 100), xlabel="importance (%)")
    axes.grid(False)
    if names:
        style.legend(figure, [(name, {"color": colour, "linewidth": 7}) for name, colour in colours.items()])
    return figure


def _lines(titles: list[str], columns: int, width: float) -> tuple[Figure, list[Axes]]:
    figure, panels = style.panels(columns, columns, 0.6 + _LINE_HEIGHT * max(len(titles), 2), width)
    for axes in panels:
        labels = [style.short(title) if axes is panels[0] else "" for title in titles]
        axes.set_yticks(range(len(titles)), labels)
        axes.set_ylim(len(titles) - 0.4, -0.6)
        axes.tick_params(axis="y", length=0)
        axes.spines["left"].set_visible(False)
        axes.grid(axis="x")
    return figure, panels


def _estimate(axes: Axes, y: int, values: np.ndarray, tied: bool) -> None:
    """A point, followed by the ends of its interval if it has one."""
    colour = style.COLOURS[0] if tied else style.MUTED
    axes.plot(values[1:], [y] * len(values[1:]), color=colour, marker="|", markersize=6, linewidth=1.3)
    axes.plot(values[0], y, "o", color=colour, markerfacecolor=colour if tied else "white", markersize=6)


def _remark(axes: Axes, y: int, text: str) -> None:
    axes.text(0.01, y, text, transform=axes.get_yaxis_transform(), va="center", color=style.MUTED)
