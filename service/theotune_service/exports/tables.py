"""What an export holds: raw numbers for programs, rounded ones for readers."""

import json
from dataclasses import dataclass, field

from theotune_service.records import Experiment, Trial
from theotune_service.verdict import notation
from theotune_service.verdict.leaderboard import Leaderboard
from theotune_service.verdict.rows import Row
from theotune_service.verdict.significance import Difference
from theotune_spaces.spec import Value

_TRIAL_FIELDS = (
    *("id", "optimizer", "setting", "seed", "phase", "state", "validation", "validation_loss", "test"),
    *("best_epoch", "epochs_done", "epochs_spent", "device_seconds", "reused_from", "mlflow_run_id"),
)
_ROW_FIELDS = (
    *("settings", "trials", "confirm_trials", "diverged", "pruned", "failed", "reused"),
    *("epochs_spent", "device_seconds"),
)

Record = dict[str, Value]


@dataclass(frozen=True)
class Table:
    """A table for readers. Every string in it is plain text."""

    title: str
    caption: str
    header: list[str]
    numeric: list[bool]
    rows: list[list[str]]
    strong: set[tuple[int, int]] = field(default_factory=set)
    """The row and column of each cell to print in bold."""
    notes: list[str] = field(default_factory=list)


def leaderboard_records(board: Leaderboard) -> list[Record]:
    names = dict.fromkeys(name for row in board.rows for name in row.space)
    return [
        {"experiment": board.name, "task": board.task, "metric": board.metric}
        | _row_record(row)
        | {f"params.{name}": (row.params or {}).get(name) for name in names}
        for row in board.rows
    ]


def trial_records(experiment: Experiment, trials: list[Trial]) -> tuple[list[str], list[Record]]:
    """The columns, which an experiment without trials has too, and the rows."""
    names = dict.fromkeys(name for entry in experiment.spec.optimizers.values() for name in entry.space)
    records: list[Record] = [
        {name: getattr(trial, name) for name in _TRIAL_FIELDS}
        | {f"params.{name}": value for name, value in trial.params.items()}
        for trial in trials
    ]
    return [*_TRIAL_FIELDS, *(f"params.{name}" for name in names)], records


def leaderboard_table(board: Leaderboard) -> Table:
    metric, tested = board.metric, board.ranked_on == "test"
    columns: dict[str, list[str]] = {
        "Rank": [str(row.rank) for row in board.rows],
        "Optimizer": [row.title for row in board.rows],
        f"{board.ranked_on.capitalize()} {notation.with_unit(metric)}": [
            notation.mean_and_deviation(getattr(row, board.ranked_on), metric) for row in board.rows
        ],
    }
    if tested:
        columns["Validation"] = [notation.mean_and_deviation(row.validation, metric) for row in board.rows]
    columns["p (Holm)"] = [
        notation.p_value(r.difference.p_holm if r.difference else None) for r in board.rows
    ]
    if any(row.published for row in board.rows):
        columns["Published"] = [
            notation.score(r.published.score if r.published else None, metric) for r in board.rows
        ]
    columns["Settings"] = [f"{row.settings:,}" for row in board.rows]
    columns["Best setting"] = [notation.setting(row.params, row.space, row.no_effect) for row in board.rows]
    flags = [f"{row.title}: {'; '.join(row.flags)}." for row in board.rows if row.flags]
    key = "Mean ± deviation over seeds; bold marks the leader and all that the seeds cannot tell from it."
    return Table(
        title=board.name,
        caption=board.verdict,
        header=list(columns),
        numeric=[name not in ("Optimizer", "Best setting") for name in columns],
        rows=[list(cells) for cells in zip(*columns.values(), strict=True)],
        strong={(i, 2) for i, row in enumerate(board.rows) if row.tied_with_best},
        notes=[key, *board.notes, *flags],
    )


def trials_table(experiment: Experiment, trials: list[Trial]) -> Table:
    metric = experiment.facts.metric if experiment.facts else None
    return Table(
        title=experiment.name,
        caption=f"{notation.count(len(trials), 'trial')}, scored by {notation.with_unit(metric)}.",
        header=["Optimizer", "Setting", "Phase", "State", "Seed", "Epochs", "Validation", "Test"],
        numeric=[False] * 4 + [True] * 4,
        rows=[
            [
                trial.optimizer,
                notation.setting(trial.params, experiment.spec.optimizers[trial.optimizer].space),
                *(trial.phase, trial.state, str(trial.seed), str(trial.epochs_done)),
                *(notation.score(trial.validation, metric), notation.score(trial.test, metric)),
            ]
            for trial in trials
        ],
    )


def _row_record(row: Row) -> Record:
    low, high = row.test.ci95 or (None, None)
    gap = row.difference or Difference(mean=None, n=0, method="none")
    return {
        "rank": row.rank,
        "optimizer": row.optimizer,
        "test_mean": row.test.mean,
        "test_std": row.test.std,
        "test_n": row.test.n,
        "test_ci95_low": low,
        "test_ci95_high": high,
        "validation_mean": row.validation.mean,
        "validation_std": row.validation.std,
        "validation_n": row.validation.n,
        "difference": gap.mean,
        "p_holm": gap.p_holm,
        "tied_with_best": row.tied_with_best,
        "published": row.published.score if row.published else None,
        "default_validation_mean": row.default.validation.mean if row.default else None,
        "runner_up_validation_mean": row.runner_up.validation.mean if row.runner_up else None,
        "runner_up_params": json.dumps(row.runner_up.params, ensure_ascii=False) if row.runner_up else None,
        **{name: getattr(row, name) for name in _ROW_FIELDS},
        "space": "; ".join(f"{name}: {notation.domain(domain)}" for name, domain in row.space.items()),
        "flags": "; ".join(row.flags),
    }
