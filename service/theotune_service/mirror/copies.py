"""Holding what the database believes MLflow to have against what the present store really has."""

from mlflow import MlflowClient
from mlflow.entities import Experiment as Copy

from theotune_service.context import Context
from theotune_service.mirror import marks
from theotune_service.storage import backlog
from theotune_service.storage.backlog import Whereabouts


def audit(service: Context, client: MlflowClient) -> list[str]:
    """Marks older copies, puts back in the backlog what the store lacks, and notes what it should not have.

    Returns the experiments whose copy was not as last seen.
    """
    with service.database.transaction() as db:
        mirrored, deleted = backlog.whereabouts(db), backlog.deletions(db)
    copies = marks.find_all(client, mirrored.keys() | deleted)
    changed = []
    for id, last in mirrored.items():
        copy = copies.get(id)
        if not _is_whole(copy, last) or (copy and _lacks_mark(copy)):
            locate(service, client, id, last)
            changed.append(id)
    if survivors := [id for id in deleted & copies.keys() if not marks.is_deleted(copies[id])]:
        with service.database.transaction(write=True) as db:
            for id in survivors:
                backlog.set_deletion(db, id, pending=True)
    return changed


def locate(service: Context, client: MlflowClient, id: str, last: Whereabouts) -> Copy | None:
    """An experiment's copy, marked. If that is not the one last written to, all of it is to be sent again."""
    copy = marks.find(client, id, last.mlflow_id)
    if last.mlflow_id and not _is_whole(copy, last):
        with service.database.transaction(write=True) as db:
            backlog.start_afresh(db, id)
    if copy and _lacks_mark(copy):
        client.set_experiment_tag(copy.experiment_id, marks.MARK, id)
    return copy


def _is_whole(copy: Copy | None, last: Whereabouts) -> bool:
    """Whether it has all that was sent. A store that was restored from a backup has an earlier stamp."""
    return bool(copy and copy.experiment_id == last.mlflow_id and marks.stamp(copy) >= last.stamp)


def _lacks_mark(copy: Copy) -> bool:
    return marks.MARK not in copy.tags and not marks.is_deleted(copy)
