"""Deleting the copy of a deleted experiment, and nothing of anyone else's."""

import logging
import shutil
from pathlib import PurePosixPath

from mlflow import MlflowClient
from mlflow.entities import Experiment as Copy
from mlflow.entities import Run
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from theotune_service.context import Context
from theotune_service.mirror import marks
from theotune_service.storage import backlog

logger = logging.getLogger("theotune")


def delete_copy(service: Context, client: MlflowClient, id: str) -> None:
    """Marks the copy deleted and removes its files. If others have logged runs in it, only ours go."""
    settings = service.settings
    shutil.rmtree(settings.mlflow_artifacts / id, ignore_errors=True)  # one may have been on its way
    if (copy := marks.find(client, id)) is None:
        return
    runs = list(marks.runs(client, copy.experiment_id))
    ours = [run for run in runs if marks.RUN_KEY in run.data.tags]
    shared = any(marks.RUN_KEY not in run.data.tags and not marks.is_deleted(run) for run in runs)
    if shared:
        for run in ours:
            if not marks.is_deleted(run):
                client.delete_run(run.info.run_id)
    elif not marks.is_deleted(copy) and _still_ours(client, copy, id):
        client.delete_experiment(copy.experiment_id)
    if settings.mlflow_uri:  # last, since the store of files may be out of reach
        for run in filter(_may_have_files, ours):
            get_artifact_repository(run.info.artifact_uri, settings.mlflow_uri).delete_artifacts()
    if shared and not marks.is_deleted(copy) and _still_ours(client, copy, id):
        client.set_experiment_tag(copy.experiment_id, marks.MARK, "deleted")  # it is theirs now


def settle_unnamed(service: Context, client: MlflowClient) -> None:
    """Deals with the deletions that 0.1.0 left pending, of which it noted only MLflow's id.

    In the home's own store, a copy's folder names its original. On a server, nothing shows whose it is.
    """
    with service.database.transaction() as db:
        pending = backlog.unnamed_deletions(db)
    for mlflow_id in pending:
        copy, id = marks.get(client, mlflow_id), None
        if copy and service.settings.mlflow_uri is None:
            id = marks.original(client, copy, {PurePosixPath(copy.artifact_location).name})
        elif copy and not marks.is_deleted(copy):
            logger.warning(
                "MLflow's experiment %s, %r, may be the copy of one that was deleted here, but is not marked "
                "as ours. If it is yours, delete it in MLflow.",
                mlflow_id,
                copy.name,
            )
        with service.database.transaction(write=True) as db:
            backlog.name_deletion(db, mlflow_id, id)


def _still_ours(client: MlflowClient, copy: Copy, id: str) -> bool:
    """Asked just before each write by MLflow's id, since reading the runs takes a while."""
    found = marks.get(client, copy.experiment_id)
    return bool(found and marks.original(client, found, {id}))


def _may_have_files(run: Run) -> bool:
    return run.data.tags.get("theotune.phase") != "search"
