"""The files that MLflow's runs have not been given yet."""

from dataclasses import asdict, dataclass

from sqlalchemy import ColumnElement, Connection, delete, func, select, update

from theotune_service.storage.database import upsert
from theotune_service.storage.tables import experiments, mlflow_artifacts


@dataclass(frozen=True)
class Artifact:
    run_id: str
    experiment_id: str
    trial_id: str | None
    """The trial whose model it is. None stands for a parent run's spec and leaderboard."""
    revision: int
    """The experiment's when this was added, which tells a newer leaderboard from the one being sent."""
    tries: int = 0


def add(db: Connection, artifacts: list[Artifact]) -> None:
    upsert(db, mlflow_artifacts, [asdict(artifact) for artifact in artifacts])


def waiting(db: Connection) -> dict[str, int]:
    """For each experiment with files to send, newest first, the fewest tries that one of them has had."""
    query = (
        select(experiments.c.id, func.min(mlflow_artifacts.c.tries))
        .join(mlflow_artifacts)
        .group_by(experiments.c.id, experiments.c.number)
        .order_by(experiments.c.number.desc())
    )
    return dict(db.execute(query).all())


def of_experiment(db: Connection, experiment_id: str) -> list[Artifact]:
    """Those tried least come first, so that one that always fails keeps no other back."""
    query = select(mlflow_artifacts).where(mlflow_artifacts.c.experiment_id == experiment_id)
    return [Artifact(**row) for row in db.execute(query.order_by("tries")).mappings()]


def any_untried(db: Connection, experiment_id: str) -> bool:
    return db.scalar(select(mlflow_artifacts.c.run_id).where(_untried(experiment_id)).limit(1)) is not None


def count_try(db: Connection, artifact: Artifact) -> None:
    db.execute(update(mlflow_artifacts).where(_is(artifact)).values(tries=artifact.tries + 1))


def put_off(db: Connection, experiment_id: str) -> None:
    """Counts all of an experiment's files as tried."""
    db.execute(update(mlflow_artifacts).where(_untried(experiment_id)).values(tries=1))


def remove(db: Connection, artifact: Artifact) -> None:
    db.execute(delete(mlflow_artifacts).where(_is(artifact)))


def _untried(experiment_id: str) -> ColumnElement[bool]:
    return (mlflow_artifacts.c.experiment_id == experiment_id) & (mlflow_artifacts.c.tries == 0)


def _is(artifact: Artifact) -> ColumnElement[bool]:
    return (mlflow_artifacts.c.run_id == artifact.run_id) & (mlflow_artifacts.c.revision == artifact.revision)
