"""Trials and their learning curves."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from theotune_service.errors import NotFound
from theotune_service.records import Trial
from theotune_service.storage.database import fetch, in_batches, upsert
from theotune_service.storage.tables import epochs, trials
from theotune_spaces.messages import FINISHED, Epoch, Outcome, Phase, TrialState, TrialUpdate

_SELECT = select(*(trials.c[name] for name in Trial.model_fields))
_ALL_SET = {
    "__pydantic_fields_set__": set(Trial.model_fields),
    "__pydantic_extra__": None,
    "__pydantic_private__": None,
}


def get(db: Connection, id: str) -> Trial:
    found = by_id(db, [id])
    if not found:
        raise NotFound(f"There is no trial {id[:40]!r}.")
    return found[id]


def by_id(db: Connection, ids: list[str]) -> dict[str, Trial]:
    batches = (_read(db, _SELECT.where(trials.c.id.in_(batch))) for batch in in_batches(ids))
    return {trial.id: trial for batch in batches for trial in batch}


def of_experiment(db: Connection, experiment_id: str) -> list[Trial]:
    return _read(db, _SELECT.where(trials.c.experiment_id == experiment_id).order_by(trials.c.number))


def page(
    db: Connection,
    experiment_id: str,
    limit: int,
    after: str | None = None,
    optimizer: str | None = None,
    state: TrialState | None = None,
    phase: Phase | None = None,
) -> tuple[list[Trial], str | None]:
    """Trials in the order of their creation, and the cursor of the next page."""
    query = _SELECT.add_columns(trials.c.number).where(trials.c.experiment_id == experiment_id)
    if after:
        query = query.where(trials.c.number > int(after))
    for column, value in (("optimizer", optimizer), ("state", state), ("phase", phase)):
        if value is not None:
            query = query.where(trials.c[column] == value)
    rows = fetch(db, query.order_by(trials.c.number).limit(limit + 1))
    numbers = [row.pop("number") for row in rows]
    return [_record(row) for row in rows[:limit]], str(numbers[limit - 1]) if rows[limit:] else None


def curves(db: Connection, trial_ids: Iterable[str]) -> dict[str, list[Epoch]]:
    found: dict[str, list[Epoch]] = {id: [] for id in trial_ids}
    for batch in in_batches(list(found)):
        query = select(epochs).where(epochs.c.trial_id.in_(batch)).order_by(epochs.c.trial_id, epochs.c.epoch)
        for row in fetch(db, query):
            found[row["trial_id"]].append(Epoch.model_validate(row))
    return found


def twins(db: Connection, reuse_keys: list[str]) -> dict[str, Trial]:
    """For each key, the finished trial that went furthest."""
    whole = trials.c.error.is_(None) & ((trials.c.phase == "search") | trials.c.has_model)
    usable = trials.c.state.in_(["pruned", "diverged"]) | ((trials.c.state == "completed") & whole)
    found = {}
    for batch in in_batches(reuse_keys):
        query = _SELECT.add_columns(trials.c.reuse_key).where(trials.c.reuse_key.in_(batch), usable)
        # The last row of a key wins: one that ran to its end, and among equals the newest.
        for row in db.execute(query.order_by(trials.c.state != "pruned", trials.c.epochs_done, "number")):
            found[row.reuse_key] = row
    return {key: Trial.model_validate(row._asdict()) for key, row in found.items()}


def add(db: Connection, new: list[tuple[Trial, str | None]]) -> None:
    """Stores trials with their reuse keys. A reused one gets a copy of its original's curve."""
    if new:
        db.execute(insert(trials), [trial.model_dump() | {"reuse_key": key} for trial, key in new])
    if copies := [{"copy": trial.id, "original": trial.reused_from} for trial, _ in new if trial.reused_from]:
        source = select(bindparam("copy", type_=epochs.c.trial_id.type), *list(epochs.c)[1:])
        source = source.where(epochs.c.trial_id == bindparam("original"))
        db.execute(insert(epochs).from_select(list(epochs.c), source), copies)


def apply(db: Connection, experiment_id: str, updates: list[TrialUpdate]) -> list[TrialUpdate]:
    """Stores the updates of this experiment's unfinished trials, and returns them. A result is final."""
    known = by_id(db, [news.id for news in updates])
    accepted = [
        news
        for news in updates
        if (trial := known.get(news.id))
        and trial.experiment_id == experiment_id
        and trial.state not in FINISHED
    ]
    if not accepted:
        return []
    rows = [
        news.model_dump(exclude={"id", "epochs"})
        | {
            "trial": news.id,
            "node": news.node or known[news.id].node,
            # New epochs mean that it is being trained after all.
            "reused_from": None if news.epochs else known[news.id].reused_from,
        }
        for news in accepted
    ]
    db.execute(
        update(trials).where(trials.c.id == bindparam("trial")).values(changes=trials.c.changes + 1), rows
    )
    upsert(db, epochs, [{"trial_id": news.id, **vars(epoch)} for news in accepted for epoch in news.epochs])
    return accepted


def in_state(db: Connection, experiment_id: str, state: TrialState) -> list[str]:
    query = select(trials.c.id).where(trials.c.experiment_id == experiment_id, trials.c.state == state)
    return list(db.scalars(query))


def start_over(db: Connection, ids: list[str]) -> None:
    """Queues finished trials to train from the start. They keep their probes, by which others were judged."""
    afresh = Outcome().model_dump(exclude={"probes"})
    afresh |= {"checkpoint_epoch": 0, "has_model": False, "reused_from": None}
    afresh |= {"restarts": trials.c.restarts + 1, "mirrored_epoch": 0, "mlflow_run_id": None}
    for batch in in_batches(ids):
        db.execute(delete(epochs).where(epochs.c.trial_id.in_(batch)))
        db.execute(
            update(trials).where(trials.c.id.in_(batch)).values(changes=trials.c.changes + 1, **afresh)
        )


def bar_from_reuse(db: Connection, experiment_id: str) -> None:
    unfinished = (trials.c.experiment_id == experiment_id) & trials.c.state.not_in(FINISHED)
    db.execute(update(trials).where(unfinished).values(reuse_key=None))


def change(db: Connection, id: str, **values: Any) -> None:
    db.execute(update(trials).where(trials.c.id == id).values(changes=trials.c.changes + 1, **values))


def _read(db: Connection, query: Any) -> list[Trial]:
    return [_record(row) for row in fetch(db, query)]


def _record(row: dict[str, Any]) -> Trial:
    """Restored as from a pickle: it was validated when stored, and doing so again costs more than reading."""
    if row["probes"]:
        row["probes"] = {int(epoch): score for epoch, score in row["probes"].items()}
    trial = Trial.__new__(Trial)
    trial.__setstate__({"__dict__": row, **_ALL_SET})
    return trial
