"""An experiment's progress as sums over its trials, so that a change to a few need not count them all."""

from collections import Counter
from typing import Any, get_args

from sqlalchemy import ColumnElement, Connection, func, select

from theotune_service.records import Experiment, Progress
from theotune_service.storage.database import in_batches
from theotune_service.storage.tables import trials
from theotune_spaces.messages import FINISHED, TrialState

Tally = Counter[str]
"""The trials in each state; those `reused`; epochs `spent`; epochs `done`, or all for a finished trial."""

_REUSED = trials.c.reused_from.is_not(None)
_TOTALS = select(
    trials.c.state,
    func.count(),
    func.count().filter(_REUSED),
    func.coalesce(func.sum(trials.c.epochs_spent).filter(~_REUSED), 0),
    func.sum(trials.c.epochs_done),
).group_by(trials.c.state)


def of_all(db: Connection, experiment: Experiment) -> Tally:
    return _tally(db, experiment, [trials.c.experiment_id == experiment.id])


def of_some(db: Connection, experiment: Experiment, ids: list[str]) -> Tally:
    return _tally(db, experiment, [trials.c.id.in_(batch) for batch in in_batches(ids)])


def as_stored(experiment: Experiment) -> Tally:
    stored = experiment.progress
    done = round(stored.fraction * stored.planned * experiment.spec.task.epochs)
    sums: dict[Any, Any] = {"reused": stored.reused, "spent": stored.epochs_spent, "done": done}
    return Counter(sums | stored.states)


def summed(experiment: Experiment, tally: Tally) -> Progress:
    # Settings that replace others in confirmation come on top of the plan.
    planned = max(experiment.progress.planned, sum(tally[state] for state in get_args(TrialState)))
    fraction = tally["done"] / (planned * experiment.spec.task.epochs)
    return Progress(
        planned=planned,
        finished=sum(tally[state] for state in FINISHED),
        reused=tally["reused"],
        states={state: tally[state] for state in sorted(get_args(TrialState)) if tally[state]},
        epochs_spent=tally["spent"],
        fraction=1 if experiment.state == "succeeded" else min(1, fraction),
    )


def _tally(db: Connection, experiment: Experiment, parts: list[ColumnElement[bool]]) -> Tally:
    tally: Tally = Counter()
    for part in parts:
        for state, count, reused, spent, done in db.execute(_TOTALS.where(part)):
            done = count * experiment.spec.task.epochs if state in FINISHED else done
            tally.update({state: count, "reused": reused, "spent": spent, "done": done})
    return tally
