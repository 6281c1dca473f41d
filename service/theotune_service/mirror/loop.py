"""The thread that carries the backlog to MLflow."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

from sqlalchemy import Connection

from theotune_service.context import Context
from theotune_service.mirror.store import open_store, sync
from theotune_service.records import ENDED, Experiment
from theotune_service.storage import backlog, experiments

if TYPE_CHECKING:
    from mlflow import MlflowClient

    from theotune_service.mirror.runs import Runs

_BATCH = 50
_RETRY_SECONDS = 5

logger = logging.getLogger("theotune")


class Mirror:
    def __init__(self, service: Context) -> None:
        self._service = service
        self._runs: dict[str, Runs] = {}
        self._retry_at: dict[str, float] = {}
        self.store_ready = threading.Event()

    def run(self, stop: threading.Event) -> None:
        client = None
        while not stop.is_set():
            try:
                client = client or open_store(self._service.settings)
                self.store_ready.set()
                self._catch_up(client, stop)
                stop.wait(0.2)
            except Exception as error:  # MLflow or the database is away; the backlog keeps
                logger.warning("The MLflow mirror will try again: %s", _first_line(error))
                stop.wait(_RETRY_SECONDS)

    def _catch_up(self, client: "MlflowClient", stop: threading.Event) -> None:
        with self._service.database.transaction() as db:
            behind, deleted = experiments.unmirrored(db), backlog.deletions(db)
        for experiment in behind:
            if time.monotonic() < self._retry_at.get(experiment.id, 0):
                continue
            try:
                with self._unless_deleted_in_mlflow():
                    self._mirror(client, experiment, stop)
                if not stop.is_set():
                    self._change(experiment, mirrored_revision=experiment.revision)
            except Exception as error:  # one experiment's trouble must not hold up the others
                logger.warning("experiment %s: MLflow is behind: %s", experiment.id, _first_line(error))
                self._runs.pop(experiment.id, None)  # a run may have been made without our hearing of it
                self._retry_at[experiment.id] = time.monotonic() + _RETRY_SECONDS
        for id in deleted:
            with self._unless_deleted_in_mlflow():
                client.delete_experiment(id)
            with self._noting() as db:
                backlog.clear_deletion(db, id)

    def _mirror(self, client: "MlflowClient", experiment: Experiment, stop: threading.Event) -> None:
        from theotune_service.mirror.runs import Runs

        service = self._service
        if experiment.id not in self._runs:
            artifacts = None if service.settings.mlflow_uri else service.settings.mlflow_artifacts
            self._runs[experiment.id] = Runs(client, experiment, artifacts)
            self._change(experiment, mlflow_experiment_id=self._runs[experiment.id].experiment_id)
        runs, after = self._runs[experiment.id], 0
        while not stop.is_set():
            with service.database.transaction() as db:
                batch = backlog.entries(db, experiment.id, after, _BATCH)
            if not batch:
                break
            for entry in batch:
                with self._unless_deleted_in_mlflow():
                    entry.trial.mlflow_run_id = runs.write_trial(entry, service.files.model(entry.trial))
            with self._noting() as db:
                backlog.clear(db, batch)
            after = batch[-1].number
        ended = experiment.state in ENDED
        if experiment.started_at:
            board = service.standings.of_experiment(experiment) if ended else None
            for label in experiment.spec.optimizers:
                with self._unless_deleted_in_mlflow():
                    runs.write_optimizer(experiment, label, board)
        if ended:
            del self._runs[experiment.id]

    def _change(self, experiment: Experiment, **values: object) -> None:
        with self._noting() as db:
            experiments.change(db, experiment.id, **values)

    def _noting(self) -> AbstractContextManager[Connection]:
        """A transaction to note what MLflow has taken, once that is safely stored."""
        sync(self._service.settings)
        return self._service.database.transaction(write=True)

    @contextmanager
    def _unless_deleted_in_mlflow(self) -> Iterator[None]:
        """What someone deleted in MLflow stays deleted, and does not block the rest."""
        from mlflow.exceptions import MlflowException

        try:
            yield
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST" and "'active' state" not in str(error):
                raise


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
