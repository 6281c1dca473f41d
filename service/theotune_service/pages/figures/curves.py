"""Figures of a score against epochs, steps or budget."""

from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from theotune_service.pages.figures import style
from theotune_service.records import Trial
from theotune_service.verdict import notation
from theotune_service.verdict.analysis import Band
from theotune_service.verdict.standings import Findings

_TOY_START, _TOY_STEPS_PER_EPOCH = 5.0, 10
_MARKERS = "osD^vPX<"


def learning(findings: Findings) -> Figure:
    board, entries = findings.board, findings.analysis.optimizers
    figure, (left, right) = style.panels(2, columns=2, height=3.3)
    pens = style.pens(findings.experiment.spec.optimizers)
    _bands(left, [(entry.validation, pens[entry.optimizer]) for entry in entries], board.metric)
    _bands(right, [(entry.train_loss, pens[entry.optimizer]) for entry in entries], None)
    left.set_ylabel(f"validation {style.short(notation.with_unit(board.metric))}")
    right.set_ylabel("training loss")
    style.legend(figure, [(row.title, pens[row.optimizer]) for row in board.rows if row.trial_ids])
    return figure


def budget(findings: Findings) -> Figure:
    board, pens = findings.board, style.pens(findings.experiment.spec.optimizers)
    for pen, marker in zip(pens.values(), cycle(_MARKERS)):  # scores coincide often; shapes tell them apart
        pen.update(marker=marker, markersize=6, fillstyle="none", markeredgewidth=0.9, linewidth=1.2)
    figure, (axes,) = style.panels(1, columns=1, height=3.0)
    lines = []
    for entry in reversed(findings.analysis.optimizers):  # the leader on top
        scores = style.in_units((p.best if entry.adaptive else p.typical for p in entry.budget), board.metric)
        sizes = [point.settings for point in entry.budget]
        axes.plot(
            sizes, scores, drawstyle="steps-post", markevery=1 + len(sizes) // 20, **pens[entry.optimizer]
        )
        lines.append(scores)
    if max(point.settings for entry in findings.analysis.optimizers for point in entry.budget) > 50:
        axes.set_xscale("log")
        style.plain_ticks(axes.xaxis)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    _frame(axes, lines, cropped=0.01)
    axes.set(
        xlabel="settings tried", ylabel=f"best validation {style.short(notation.with_unit(board.metric))}"
    )
    style.legend(figure, [(row.title, pens[row.optimizer]) for row in board.rows if row.trial_ids])
    return figure


def trajectories(findings: Findings) -> Figure:
    """The paper's Figure 1: one panel for default settings, or one for each optimizer of a sweep."""
    spec = findings.experiment.spec
    titles = {label: notation.title(label, entry.use) for label, entry in spec.optimizers.items()}
    runs = {label: [t for t in findings.trajectories if t.optimizer == label] for label in titles}
    if all(len(trials) <= 1 for trials in runs.values()):
        figure, (linear, logarithmic) = style.panels(2, columns=2, height=3.3)
        pens = style.pens(titles)
        for pen in list(pens.values())[1::2]:  # Adam and AMSGrad all but coincide
            pen["linestyle"] = "--"
        for axes in (linear, logarithmic):
            _paths(axes, findings, [(trial, pens[trial.optimizer]) for trial in findings.trajectories])
        logarithmic.set_yscale("log")
        logarithmic.autoscale(axis="y")
        logarithmic.set_ylim(top=10 * _TOY_START)
        style.plain_ticks(logarithmic.yaxis)
        style.legend(
            figure, [(_named(titles[t.optimizer], t), pens[t.optimizer]) for t in findings.trajectories]
        )
        return figure
    names = {
        t.id: notation.setting(t.params, spec.optimizers[t.optimizer].space) for t in findings.trajectories
    }
    pens = style.pens(dict.fromkeys(names.values()))
    columns = min(len(runs), 5)
    figure, panels = style.panels(len(runs), columns, height=2.6)
    for i, (axes, (label, trials)) in enumerate(zip(panels, runs.items(), strict=True)):
        _paths(axes, findings, [(trial, pens[names[trial.id]]) for trial in trials])
        axes.set(title=style.short(titles[label]), ylabel="" if i % columns else "|θ|")
    style.legend(figure, list(pens.items()))
    return figure


def _named(title: str, trial: Trial) -> str:
    return f"{title} (diverged)" if trial.state == "diverged" else title


def _paths(axes: Axes, findings: Findings, runs: list[tuple[Trial, dict]]) -> None:
    for i, (trial, pen) in enumerate(runs):
        curve = [epoch for epoch in findings.curves[trial.id] if epoch.validation is not None]
        steps = [0, *(epoch.epoch * _TOY_STEPS_PER_EPOCH for epoch in curve)]
        distances = style.in_units([_TOY_START, *(epoch.validation for epoch in curve)])
        axes.plot(steps, distances, **pen)
        if trial.state == "diverged":
            axes.plot(steps[-1], distances[-1], "x", color=pen["color"], markersize=10 - i % 4, mew=1.8)
    end = findings.experiment.spec.task.epochs * _TOY_STEPS_PER_EPOCH
    axes.set(xlim=(-0.04 * end, 1.02 * end), ylim=(-0.2, 1.1 * _TOY_START), xlabel="step", ylabel="|θ|")
    axes.grid()


def _bands(axes: Axes, curves: list[tuple[list[Band], dict]], metric: str | None) -> None:
    lines = []
    for bands, pen in reversed(curves):  # the leader on top
        epochs = [band.epoch for band in bands]
        mean, low, high = (
            style.in_units((getattr(b, n) for b in bands), metric) for n in ("mean", "low", "high")
        )
        axes.fill_between(epochs, low, high, color=pen["color"], alpha=0.13, linewidth=0)
        axes.plot(epochs, mean, marker="o" if len(bands) == 1 else "", **pen)
        lines += [mean, low[-1:], high[-1:]]
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set_xlabel("epoch")
    _frame(axes, lines, cropped=0.06)


def _frame(axes: Axes, lines: list[np.ndarray], cropped: float) -> None:
    """Frames every line's end and most of the rest. The extremes would hide the differences."""
    axes.grid()
    if style.fit_scale(axes, "y", np.concatenate(lines), ratio=30):
        return
    finite = [kept for line in lines if (kept := line[np.isfinite(line)]).size]
    if finite:
        shown = [*np.quantile(np.concatenate(finite), [cropped, 1 - cropped]), *(line[-1] for line in finite)]
        if margin := 0.1 * np.ptp(shown):
            axes.set_ylim(min(shown) - margin, max(shown) + margin)
