"""What MLflow has not seen yet."""

from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from theotune_service.records import Experiment, Trial
from theotune_service.storage.tables import epochs, mlflow_deletions, trials
from theotune_spaces.messages import FINISHED, Epoch

# A trial that never began gets no run, and a quick one is sent once, when it ends, for half the calls.
_WORTH_A_RUN = (
    trials.c.mlflow_run_id.is_not(None)
    | trials.c.state.in_(FINISHED)
    | (trials.c.checkpoint_epoch > 0)
    | ((trials.c.state == "cancelled") & (trials.c.epochs_done > 0))
    | ((trials.c.state == "running") & (trials.c.device_seconds >= 2))
)


@dataclass
class Entry:
    trial: Trial
    number: int
    changes: int
    mirrored_epoch: int
    epochs: list[Epoch]
    """Those to send now."""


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
        found.append(
            Entry(Trial.model_validate(row._asdict()), row.number, row.changes, row.mirrored_epoch, news)
        )
    return found


def clear(db: Connection, sent: list[Entry]) -> None:
    """Takes off the changes that were sent. Any that came meanwhile stay."""
    statement = update(trials).where(trials.c.id == bindparam("trial"))
    db.execute(
        statement.values(changes=trials.c.changes - bindparam("seen")),
        [
            {
                "trial": entry.trial.id,
                "seen": entry.changes,
                "mlflow_run_id": entry.trial.mlflow_run_id,
                "mirrored_epoch": entry.epochs[-1].epoch if entry.epochs else entry.mirrored_epoch,
            }
            for entry in sent
        ],
    )


def note_deletion(db: Connection, experiment: Experiment) -> None:
    if experiment.mlflow_experiment_id:
        db.execute(insert(mlflow_deletions).values(mlflow_experiment_id=experiment.mlflow_experiment_id))


def deletions(db: Connection) -> list[str]:
    return list(db.scalars(select(mlflow_deletions.c.mlflow_experiment_id)))


def clear_deletion(db: Connection, id: str) -> None:
    db.execute(delete(mlflow_deletions).where(mlflow_deletions.c.mlflow_experiment_id == id))
