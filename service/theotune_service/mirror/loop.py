"""The thread that carries the backlog of runs to MLflow."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from sqlalchemy import Connection

from theotune_service.context import Context
from theotune_service.errors import NotFound
from theotune_service.mirror.store import first_line, open_store, sync
from theotune_service.records import ENDED, Experiment
from theotune_service.storage import artifacts, backlog, experiments
from theotune_service.storage.artifacts import Artifact

if TYPE_CHECKING:
    from mlflow import MlflowClient

    from theotune_service.mirror.runs import Runs

_BATCH = 50
_BATCHES_IN_A_TURN = 4
"""Of an experiment that has ended. A new store is sent every one of those, and live ones must not wait."""
_RETRY_SECONDS = 5
_AUDIT_SECONDS = 30

logger = logging.getLogger("theotune")


class Mirror:
    def __init__(self, service: Context) -> None:
        self._service = service
        self._runs: dict[str, Runs] = {}
        self._retry_at: dict[str, float] = {}
        self._audit_at = 0.0
        self._sent: dict[str, int] = {}
        """The revision that MLflow has the runs of, for each experiment whose files are on their way."""
        self.store_ready = threading.Event()

    def run(self, stop: threading.Event) -> None:
        client, files = None, None
        while not stop.is_set():
            try:
                client = client or open_store(self._service.settings)
                self.store_ready.set()
                if time.monotonic() >= self._audit_at:
                    self._audit(client)
                files = files or self._start_files(client, stop)
                if not self._catch_up(client, stop):
                    stop.wait(0.2)
            except Exception as error:  # MLflow or the database is away; the backlog keeps
                logger.warning("The MLflow mirror will try again: %s", first_line(error))
                stop.wait(_RETRY_SECONDS)
        if files:
            files.join()

    def _start_files(self, client: "MlflowClient", stop: threading.Event) -> threading.Thread:
        from theotune_service.mirror.files import FileMirror

        thread = threading.Thread(target=FileMirror(self._service, client).run, args=(stop,), daemon=True)
        thread.start()
        return thread

    def _audit(self, client: "MlflowClient") -> None:
        from theotune_service.mirror import copies

        for id in copies.audit(self._service, client):
            self._forget(id)
        self._audit_at = time.monotonic() + _AUDIT_SECONDS

    def _catch_up(self, client: "MlflowClient", stop: threading.Event) -> bool:
        """A turn for each live experiment, and for the one that ended last. Says whether more is ready."""
        with self._service.database.transaction() as db:
            behind = experiments.unmirrored(db)
        live: list[Experiment] = []
        ended: list[Experiment] = []
        for experiment in behind:
            if self._sent.get(experiment.id) == experiment.revision:
                self._note_if_mirrored(experiment)
            elif time.monotonic() >= self._retry_at.get(experiment.id, 0):
                (ended if experiment.state in ENDED else live).append(experiment)
        ended.sort(key=lambda experiment: experiment.finished_at or experiment.created_at)
        for experiment in live + ended[-1:]:
            try:
                if self._mirror(client, experiment, stop):
                    self._sent[experiment.id] = experiment.revision
                    self._note_if_mirrored(experiment)
            except NotFound:  # deleted meanwhile, perhaps before its copy was made
                self._forget(experiment.id)
                self._audit_at = 0
            except Exception as error:  # one experiment's trouble must not hold up the others
                logger.warning("experiment %s: MLflow is behind: %s", experiment.id, first_line(error))
                self._forget(experiment.id)  # a run may have been made without our hearing of it
                self._retry_at[experiment.id] = time.monotonic() + _RETRY_SECONDS
        return bool(ended)

    def _mirror(self, client: "MlflowClient", experiment: Experiment, stop: threading.Event) -> bool:
        """Sends an experiment's runs, and says whether that was all of them."""
        if (runs := self._runs.get(experiment.id) or self._open(client, experiment)) is None:
            return True  # what someone deleted in MLflow stays deleted
        ended, after, batches = experiment.state in ENDED, 0, 0
        while True:
            with self._service.database.transaction() as db:
                batch = backlog.entries(db, experiment.id, after, _BATCH)
            if not batch:
                break
            if stop.is_set() or (ended and batches == _BATCHES_IN_A_TURN):
                return False
            self._send_trials(runs, experiment, batch)
            after, batches = batch[-1].number, batches + 1
        if experiment.started_at:
            self._send_optimizers(runs, experiment)
        if ended:
            del self._runs[experiment.id]
        return True

    def _open(self, client: "MlflowClient", experiment: Experiment) -> "Runs | None":
        """The experiment's copy in this store, made if there is none. None if it was deleted there."""
        from theotune_service.mirror import copies, marks
        from theotune_service.mirror.runs import Runs

        settings = self._service.settings
        with self._service.database.transaction() as db:
            last = backlog.whereabouts_of(db, experiment.id)
        copy = copies.locate(self._service, client, experiment.id, last)
        if copy and marks.is_deleted(copy):
            return None
        copy = copy or marks.create(
            client, experiment, None if settings.mlflow_uri else settings.mlflow_artifacts
        )
        runs = Runs(client, experiment, copy, last.stamp, on_a_server=settings.mlflow_uri is not None)
        with self._noting(runs, experiment) as db:
            experiments.change(db, experiment.id, mlflow_experiment_id=copy.experiment_id)
        self._runs[experiment.id] = runs
        return runs

    def _send_trials(self, runs: "Runs", experiment: Experiment, batch: list[backlog.Entry]) -> None:
        models = []
        for entry in batch:
            trial = entry.trial
            with _unless_deleted_in_mlflow():
                trial.mlflow_run_id = runs.write_trial(entry)
                if trial.has_model and trial.state == "completed":
                    models.append(Artifact(trial.mlflow_run_id, experiment.id, trial.id, experiment.revision))
        with self._noting(runs, experiment) as db:
            backlog.clear(db, batch)
            artifacts.add(db, models)

    def _send_optimizers(self, runs: "Runs", experiment: Experiment) -> None:
        board = self._service.standings.of_experiment(experiment) if experiment.state in ENDED else None
        reports = []
        for label in experiment.spec.optimizers:
            with _unless_deleted_in_mlflow():
                run = runs.write_optimizer(experiment, label, board)
                reports.append(Artifact(run, experiment.id, None, experiment.revision))
        if runs.unstamped:
            with self._noting(runs, experiment) as db:
                artifacts.add(db, reports if board else [])

    @contextmanager
    def _noting(self, runs: "Runs", experiment: Experiment) -> Iterator[Connection]:
        """A transaction to note what MLflow has taken, once that is stamped and safely stored."""
        stamp = runs.stamp()
        sync(self._service.settings)
        with self._service.database.transaction(write=True) as db:
            experiments.get(db, experiment.id)
            experiments.change(db, experiment.id, mlflow_stamp=stamp)
            yield db

    def _note_if_mirrored(self, experiment: Experiment) -> None:
        """Notes that MLflow has this revision, once each of its files has been stored or at least tried."""
        with self._service.database.transaction() as db:
            if artifacts.any_untried(db, experiment.id):
                return
        with self._service.database.transaction(write=True) as db:
            experiments.change(db, experiment.id, mirrored_revision=experiment.revision)
        del self._sent[experiment.id]

    def _forget(self, id: str) -> None:
        self._runs.pop(id, None)
        self._sent.pop(id, None)


@contextmanager
def _unless_deleted_in_mlflow() -> Iterator[None]:
    """A run that someone deleted in MLflow stays deleted, and does not block the rest."""
    from mlflow.exceptions import MlflowException

    try:
        yield
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST" and "'active' state" not in str(error):
            raise
