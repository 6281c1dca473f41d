"""Experiments: their records and the changes of state."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection, RowMapping, delete, func, insert, select, update

from theotune_service.errors import Conflict, NotFound, QueueFull
from theotune_service.records import ENDED, Experiment, ExperimentState, Progress
from theotune_service.storage import backlog, logs, progress
from theotune_service.storage.tables import attempts, experiments, now, trials
from theotune_service.storage.trials import bar_from_reuse, in_state, start_over
from theotune_spaces import limits
from theotune_spaces.messages import FINISHED, UNKNOWN_SOFTWARE
from theotune_spaces.plan import plan
from theotune_spaces.spec import Spec

_REACHED_FROM: dict[ExperimentState, tuple[ExperimentState, ...]] = {
    "queued": ("running", "paused", "failed", "succeeded"),
    "running": ("queued",),
    "paused": ("queued", "running"),
    "succeeded": ("queued", "running", "paused"),  # the last pack may end as a pause arrives
    "failed": ("queued", "running", "paused"),
    "cancelled": ("queued", "running", "paused"),
}


def create(
    db: Connection, spec: Spec, owner: str, code: str | None = None, idempotency_key: str | None = None
) -> Experiment:
    """Queues an experiment, or returns the one that this owner already submitted under this key."""
    if idempotency_key:
        same_key = (experiments.c.owner == owner) & (experiments.c.idempotency_key == idempotency_key)
        if row := db.execute(select(experiments).where(same_key)).mappings().first():
            earlier = _record(row)
            if (earlier.spec, earlier.code) != (spec, code):
                raise Conflict("This Idempotency-Key was already used for a different spec.")
            return earlier
    queued = db.execute(select(func.count()).where(experiments.c.state == "queued")).scalar_one()
    if queued >= limits.QUEUED_EXPERIMENTS:
        raise QueueFull(f"The queue holds {queued} experiments, which is its limit. Wait, or cancel some.")
    size = plan(spec)
    nothing = Progress(
        planned=size.trials + size.confirm_trials, finished=0, reused=0, states={}, epochs_spent=0, fraction=0
    )
    id = secrets.token_hex(5)
    db.execute(
        insert(experiments).values(
            id=id,
            state="queued",
            owner=owner,
            idempotency_key=idempotency_key or None,
            spec=spec.model_dump(mode="json"),
            code=code,
            group_name=spec.group,
            progress=nothing.model_dump(),
            waiting_for="its turn",
        )
    )
    logs.note(db, id, f"Submitted by {owner}.")
    return get(db, id)


def get(db: Connection, id: str) -> Experiment:
    row = db.execute(select(experiments).where(experiments.c.id == id)).mappings().first()
    if row is None:
        raise NotFound(f"There is no experiment {id[:40]!r}.")
    return _record(row)


def page(
    db: Connection,
    limit: int,
    after: str | None = None,
    state: ExperimentState | None = None,
    comparison: str | None = None,
    group: str | None = None,
) -> tuple[list[Experiment], str | None]:
    """Experiments, newest first, and the cursor of the next page."""
    query = select(experiments).order_by(experiments.c.number.desc()).limit(limit + 1)
    if after:
        query = query.where(experiments.c.number < int(after))
    for column, value in (("state", state), ("comparison", comparison), ("group_name", group)):
        if value is not None:
            query = query.where(experiments.c[column] == value)
    rows = db.execute(query).mappings().all()
    return [_record(row) for row in rows[:limit]], str(rows[limit - 1]["number"]) if rows[limit:] else None


def active(db: Connection) -> list[Experiment]:
    """Queued and running experiments, oldest first."""
    return _where(db, experiments.c.state.in_(["queued", "running"]))


def unmirrored(db: Connection) -> list[Experiment]:
    return _where(db, experiments.c.mirrored_revision < experiments.c.revision)


def count_by_state(db: Connection) -> dict[str, int]:
    return dict(db.execute(select(experiments.c.state, func.count()).group_by("state")).all())


def comparisons(db: Connection) -> list[str]:
    return _distinct(db, "comparison")


def groups(db: Connection) -> list[str]:
    return _distinct(db, "group_name")


def change(db: Connection, id: str, **values: Any) -> None:
    """Sets columns that do not alter the results, so the revision stays."""
    db.execute(update(experiments).where(experiments.c.id == id).values(**values))


def move(db: Connection, id: str, state: ExperimentState, error: str | None = None) -> Experiment:
    """Changes the state. Asking twice changes nothing."""
    experiment = get(db, id)
    if experiment.state == state:
        return experiment
    if experiment.state not in _REACHED_FROM[state]:
        raise Conflict(f"Experiment {id} cannot become {state}: its state is {experiment.state}.")
    change(
        db,
        id,
        state=state,
        error=error,
        slots=0,
        waiting_for="its turn" if state == "queued" else None,
        queued_at=now() if state == "queued" else experiment.queued_at,
        started_at=experiment.started_at or (now() if state == "running" else None),
        finished_at=now() if state in ENDED else None,
    )
    logs.note(db, id, f"Now {state}." + (f"\n{error}" if error else ""))
    if state in ENDED or experiment.state in ENDED:
        settle(db, id)
    else:
        recount(db, id)  # a paused job's trials go on until they have saved
    return get(db, id)


def resume(db: Connection, id: str) -> Experiment:
    """Queues an experiment that is at rest, and its failed trials with it. Asking twice changes nothing."""
    experiment = get(db, id)
    if experiment.state in ("queued", "running"):
        return experiment
    failed = in_state(db, id, "failed")
    if experiment.state == "succeeded" and not failed:
        raise Conflict(f"Experiment {id} has succeeded, and has no failed trial to try again.")
    move(db, id, "queued")
    if failed:
        reopen(db, experiment, failed)
        logs.note(db, id, f"Failed trials to try again: {len(failed):,}.")
        recount(db, id)
    if failed or experiment.state in ENDED:  # a job that is still there believes otherwise
        db.execute(update(attempts).where(attempts.c.experiment_id == id).values(leave=True))
    return get(db, id)


def reopen(db: Connection, experiment: Experiment, trial_ids: list[str]) -> None:
    """Queues finished trials again. Their reuse keys hold only if the code has not changed since."""
    start_over(db, trial_ids)
    if (facts := experiment.facts) and (facts.software == UNKNOWN_SOFTWARE or facts.changed):
        bar_from_reuse(db, experiment.id)


def settle(db: Connection, id: str) -> None:
    """Marks that no trial of this experiment is being trained."""
    resting = "cancelled" if get(db, id).state in ENDED else "queued"
    db.execute(
        update(trials)
        .where(trials.c.experiment_id == id, trials.c.state.not_in([*FINISHED, resting]))
        .values(state=resting, changes=trials.c.changes + 1)
    )
    recount(db, id)


def recount(db: Connection, id: str) -> None:
    """Stores the progress after a change to trials, so that reading an experiment never counts them."""
    experiment = get(db, id)
    _store_progress(db, experiment, progress.of_all(db, experiment))


@contextmanager
def counting(db: Connection, experiment: Experiment, trial_ids: list[str]) -> Iterator[None]:
    """As `recount`, for a block that adds or changes these trials alone. It reads no others."""
    tally = progress.as_stored(experiment)
    tally.subtract(progress.of_some(db, experiment, trial_ids))
    yield
    tally.update(progress.of_some(db, experiment, trial_ids))
    _store_progress(db, experiment, tally)


def count_loss(db: Connection, id: str) -> int:
    """Counts a lost job, and returns how many were lost since the experiment last moved forward."""
    change(db, id, losses=experiments.c.losses + 1)
    return db.execute(select(experiments.c.losses).where(experiments.c.id == id)).scalar_one()


def remove(db: Connection, id: str) -> None:
    experiment = get(db, id)
    if experiment.state in ("queued", "running"):
        raise Conflict(f"Experiment {id} is {experiment.state}. Cancel it before deleting it.")
    backlog.note_deletion(db, experiment)
    db.execute(delete(experiments).where(experiments.c.id == id))


def uses_code(db: Connection, code: str) -> bool:
    return db.scalar(select(experiments.c.id).where(experiments.c.code == code).limit(1)) is not None


def _store_progress(db: Connection, experiment: Experiment, tally: progress.Tally) -> None:
    summed = progress.summed(experiment, tally)
    change(db, experiment.id, progress=summed.model_dump(), revision=experiments.c.revision + 1)


def _where(db: Connection, condition: Any) -> list[Experiment]:
    rows = db.execute(select(experiments).where(condition).order_by(experiments.c.number))
    return [_record(row) for row in rows.mappings()]


def _distinct(db: Connection, name: str) -> list[str]:
    column = experiments.c[name]
    return list(db.scalars(select(column).where(column.is_not(None)).distinct().order_by(column)))


def _record(row: RowMapping) -> Experiment:
    derived = {"name": row["spec"]["name"], "mirrored": row["mirrored_revision"] >= row["revision"]}
    return Experiment.model_validate({**row, **derived})
