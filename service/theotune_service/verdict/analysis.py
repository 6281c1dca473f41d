"""What stands behind a leaderboard: learning curves, epochs to a target, budgets and importance."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import mean
from typing import Literal

from pydantic import BaseModel, Field

from theotune_service.records import Experiment
from theotune_service.verdict.leaderboard import Leaderboard
from theotune_service.verdict.rows import Row
from theotune_service.verdict.searches import BudgetPoint, Tried, budget_curve, importance
from theotune_service.verdict.significance import Summary, summarize
from theotune_spaces.messages import Direction, Epoch
from theotune_spaces.plan import sampler_for
from theotune_spaces.ranking import badness

Curves = Mapping[str, list[Epoch]]


class Band(BaseModel):
    """One epoch, over the seeds that had a finite value there."""

    epoch: int
    mean: float
    low: float
    high: float


class OptimizerAnalysis(BaseModel):
    optimizer: str
    adaptive: bool = Field(description="Whether the sampler learned from results, so that order matters.")
    budget: list[BudgetPoint]
    seeds: int = Field(description="Runs of the chosen setting.")
    epochs_to_target: Summary = Field(description="Over the `n` of those runs that reached the target.")
    importance: dict[str, float] = Field(description="Shares that sum to 1; empty with too few settings.")
    validation: list[Band] = Field(description="The chosen setting's learning curve.")
    train_loss: list[Band]


class Analysis(BaseModel):
    metric: str | None
    direction: Direction | None
    target: float | None = Field(description="A validation score.")
    target_from: Literal["spec", "results"] = Field(
        description="Without `task.target`: the best score that every run of the better half reached."
    )
    optimizers: list[OptimizerAnalysis] = Field(description="In the leaderboard's order.")


def analyse(
    experiment: Experiment, board: Leaderboard, tried: Mapping[str, list[Tried]], curves: Curves
) -> Analysis:
    """`curves` holds at least the curves of every row's `trial_ids`."""
    spec, direction = experiment.spec, board.direction or "maximize"
    target = _common_target(board.rows, curves, direction) if spec.task.target is None else spec.task.target

    def of_row(row: Row) -> OptimizerAnalysis:
        runs = [curves[id] for id in row.trial_ids]
        reached = [_first_epoch(run, target, direction) for run in runs] if target is not None else []
        return OptimizerAnalysis(
            optimizer=row.optimizer,
            adaptive=sampler_for(spec, row.optimizer) in ("tpe", "gp"),
            budget=budget_curve(tried[row.optimizer], direction),
            seeds=len(runs),
            epochs_to_target=summarize([epoch for epoch in reached if epoch is not None]),
            importance=importance(tried[row.optimizer], row.space),
            validation=bands(runs, "validation"),
            train_loss=bands(runs, "train_loss"),
        )

    return Analysis(
        metric=board.metric,
        direction=board.direction,
        target=target,
        target_from="results" if spec.task.target is None else "spec",
        optimizers=[of_row(row) for row in board.rows],
    )


def bands(runs: Sequence[list[Epoch]], measure: Literal["validation", "train_loss"]) -> list[Band]:
    by_epoch = defaultdict(list)
    for run in runs:
        for epoch in run:
            if (value := getattr(epoch, measure)) is not None:
                by_epoch[epoch.epoch].append(value)
    return [
        Band(epoch=epoch, mean=mean(values), low=min(values), high=max(values))
        for epoch, values in sorted(by_epoch.items())
    ]


def _first_epoch(run: list[Epoch], target: float, direction: Direction) -> int | None:
    enough = badness(target, direction)
    return next((epoch.epoch for epoch in run if badness(epoch.validation, direction) <= enough), None)


def _common_target(rows: list[Row], curves: Curves, direction: Direction) -> float | None:
    """A target that one poor optimizer cannot make trivial, nor one lucky seed unreachable."""
    scored = [row for row in rows if row.trial_ids]
    runs = [curves[id] for row in scored[: math.ceil(len(scored) / 2)] for id in row.trial_ids]
    best, worst = (max, min) if direction == "maximize" else (min, max)
    scores = [[epoch.validation for epoch in run if epoch.validation is not None] for run in runs]
    return worst((best(run) for run in scores if run), default=None)
