"""What MLflow has not seen yet."""

from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, delete, select, update

from theotune_service.errors import NotFound
from theotune_service.records import Experiment, Trial
from theotune_service.storage.database import upsert
from theotune_service.storage.tables import deletions as deleted
from theotune_service.storage.tables import epochs, experiments, mlflow_artifacts, mlflow_deletions, trials
from theotune_spaces.messages import FINISHED, Epoch

# A trial that never began gets no run, and a quick one is sent once, when it ends, for half the calls.
_WORTH_A_RUN = (
    trials.c.mlflow_run_id.is_not(None)
    | trials.c.state.in_(FINISHED)
    | (trials.c.checkpoint_epoch > 0)
    | ((trials.c.state == "cancelled") & (trials.c.epochs_done > 0))
    | ((trials.c.state == "running") & (trials.c.device_seconds >= 2))
)
_WHEREABOUTS = select(experiments.c.id, experiments.c.mlflow_experiment_id, experiments.c.mlflow_stamp)


@dataclass
class Entry:
    trial: Trial
    number: int
    changes: int
    restarts: int
    mirrored_epoch: int
    epochs: list[Epoch]
    """Those to send now."""


@dataclass(frozen=True)
class Whereabouts:
    """An experiment's copy in MLflow, as it was last written."""

    mlflow_id: str | None
    stamp: int


def entries(db: Connection, experiment_id: str, after: int, limit: int) -> list[Entry]:
    """Changed trials, in order of their `number`.

    MLflow cannot take back a value, so a trial that may still be resumed gives only the epochs that a
    checkpoint holds: on a GPU, the later ones could come out differently the second time.
    """
    changed = select(trials).where(
        trials.c.experiment_id == experiment_id, trials.c.changes > 0, _WORTH_A_RUN
    )
    found = []
    for row in db.execute(changed.where(trials.c.number > after).order_by("number").limit(limit)).all():
        last = row.checkpoint_epoch if row.state in ("queued", "running") else row.epochs_done
        news = []
        if last > row.mirrored_epoch:
            query = select(epochs).where(epochs.c.trial_id == row.id).order_by("epoch")
            rows = db.execute(query.where(epochs.c.epoch.between(row.mirrored_epoch + 1, last)))
            news = [Epoch.model_validate(epoch._asdict()) for epoch in rows]
        trial = Trial.model_validate(row._asdict())
        found.append(Entry(trial, row.number, row.changes, row.restarts, row.mirrored_epoch, news))
    return found


def clear(db: Connection, sent: list[Entry]) -> None:
    """Takes off the changes that were sent. Any that came meanwhile stay."""
    statement = update(trials).where(trials.c.id == bindparam("trial"), trials.c.restarts == bindparam("run"))
    db.execute(
        statement.values(changes=trials.c.changes - bindparam("seen")),
        [
            {
                "trial": entry.trial.id,
                "run": entry.restarts,
                "seen": entry.changes,
                "mlflow_run_id": entry.trial.mlflow_run_id,
                "mirrored_epoch": entry.epochs[-1].epoch if entry.epochs else entry.mirrored_epoch,
            }
            for entry in sent
        ],
    )


def whereabouts(db: Connection) -> dict[str, Whereabouts]:
    """Of every experiment that has been mirrored."""
    rows = db.execute(_WHEREABOUTS.where(experiments.c.mlflow_experiment_id.is_not(None)))
    return {id: Whereabouts(mlflow_id, stamp) for id, mlflow_id, stamp in rows}


def whereabouts_of(db: Connection, id: str) -> Whereabouts:
    if (row := db.execute(_WHEREABOUTS.where(experiments.c.id == id)).first()) is None:
        raise NotFound(f"There is no experiment {id!r}.")
    return Whereabouts(row.mlflow_experiment_id, row.mlflow_stamp)


def start_afresh(db: Connection, id: str) -> None:
    """Puts all of an experiment back in the backlog, for a store that lacks it."""
    unsent = {"mlflow_experiment_id": None, "mlflow_error": None, "mirrored_revision": 0}
    db.execute(update(experiments).where(experiments.c.id == id).values(**unsent))
    db.execute(
        update(trials)
        .where(trials.c.experiment_id == id)
        .values(changes=trials.c.changes + 1, mirrored_epoch=0, mlflow_run_id=None)
    )
    db.execute(delete(mlflow_artifacts).where(mlflow_artifacts.c.experiment_id == id))


def note_deletion(db: Connection, experiment: Experiment) -> None:
    set_deletion(db, experiment.id, pending=True)


def set_deletion(db: Connection, id: str, pending: bool) -> None:
    upsert(db, deleted, [{"experiment_id": id, "pending": pending}])


def deletions(db: Connection) -> set[str]:
    """Every experiment that was ever deleted."""
    return set(db.scalars(select(deleted.c.experiment_id)))


def pending_deletions(db: Connection) -> list[str]:
    return list(db.scalars(select(deleted.c.experiment_id).where(deleted.c.pending)))


def unnamed_deletions(db: Connection) -> list[str]:
    """MLflow's ids of the deletions that 0.1.0 left pending."""
    return list(db.scalars(select(mlflow_deletions.c.mlflow_experiment_id)))


def name_deletion(db: Connection, mlflow_id: str, id: str | None) -> None:
    """Replaces an unnamed deletion by that of the experiment `id`, unless that is unknown or still exists."""
    db.execute(delete(mlflow_deletions).where(mlflow_deletions.c.mlflow_experiment_id == mlflow_id))
    if id and db.scalar(select(experiments.c.id).where(experiments.c.id == id)) is None:
        set_deletion(db, id, pending=True)
