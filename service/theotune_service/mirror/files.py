"""The thread that stores and deletes MLflow's files. Their store may be slow or shut: no run waits for it."""

import logging
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from theotune_service.context import Context
from theotune_service.errors import NotFound
from theotune_service.mirror import deletion, marks
from theotune_service.mirror.store import first_line, sync
from theotune_service.storage import artifacts, backlog, experiments, logs, trials
from theotune_service.storage.artifacts import Artifact

_RETRY_SECONDS = 5
_LONGEST_RETRY_SECONDS = 300
_FAILURES_IN_A_ROW = 3
"""After so many, it is the store and not the file, and the experiment's other files wait too."""

logger = logging.getLogger("theotune")


class FileMirror:
    def __init__(self, service: Context, client: MlflowClient) -> None:
        self._service = service
        self._client = client
        self._retry_at: dict[str, float] = {}
        self._failures: Counter[str] = Counter()

    def run(self, stop: threading.Event) -> None:
        while not stop.wait(0.2):
            self._attempt("files", partial(self._catch_up, stop))

    def _catch_up(self, stop: threading.Event) -> None:
        with self._service.database.transaction() as db:
            deleted, unnamed = backlog.pending_deletions(db), backlog.unnamed_deletions(db)
            waiting = artifacts.waiting(db)
        if unnamed:
            self._attempt("earlier deletions", partial(deletion.settle_unnamed, self._service, self._client))
        for id in deleted:
            self._attempt(f"deleted experiment {id}", partial(self._delete, id), _LONGEST_RETRY_SECONDS)
        for id, fewest_tries in waiting.items():
            due = fewest_tries == 0 or time.monotonic() >= self._retry_at.get(id, 0)
            if due and self._attempt(f"experiment {id}", partial(self._send_all, id, stop)):
                return  # a newer experiment may be waiting by now

    def _attempt(
        self, subject: str, work: Callable[[], None], longest_seconds: float = _RETRY_SECONDS
    ) -> bool:
        """Does the work, unless it has just failed. MLflow or the database may be away; the backlog keeps."""
        if time.monotonic() < self._retry_at.get(subject, 0):
            return False
        try:
            work()
        except Exception as error:
            if not self._failures[subject]:
                logger.warning("%s: MLflow is behind: %s", subject, first_line(error))
            self._back_off(subject, longest_seconds)
            return False
        del self._failures[subject]
        return True

    def _back_off(self, subject: str, longest_seconds: float) -> None:
        delay = _RETRY_SECONDS * 2 ** min(self._failures[subject], 10)
        self._retry_at[subject] = time.monotonic() + min(delay, longest_seconds)
        self._failures[subject] += 1

    def _delete(self, id: str) -> None:
        deletion.delete_copy(self._service, self._client, id)
        sync(self._service.settings)
        with self._service.database.transaction(write=True) as db:
            backlog.set_deletion(db, id, pending=False)

    def _send_all(self, id: str, stop: threading.Event) -> None:
        database = self._service.database
        with database.transaction() as db:
            waiting = artifacts.of_experiment(db, id)
        refusal, failed, in_a_row = None, [], 0
        for artifact in waiting:
            if stop.is_set():
                return
            if reason := self._send(artifact):
                refusal, in_a_row = reason, in_a_row + 1
                failed.append(artifact)
                if in_a_row == _FAILURES_IN_A_ROW:
                    break
            else:
                in_a_row = 0
                with database.transaction(write=True) as db:
                    artifacts.remove(db, artifact)
                    if artifact is waiting[-1] and not failed:
                        experiments.change(db, id, mlflow_error=None)
        if refusal:
            self._note_refusal(id, refusal, failed)

    def _note_refusal(self, id: str, reason: str, failed: list[Artifact]) -> None:
        self._back_off(id, _LONGEST_RETRY_SECONDS)
        with suppress(NotFound), self._service.database.transaction(write=True) as db:
            if experiments.get(db, id).mlflow_error is None:
                logs.note(db, id, f"MLflow did not take all files, which will be tried again: {reason}")
            experiments.change(db, id, mlflow_error=reason)
            for artifact in failed:
                artifacts.count_try(db, artifact)
            artifacts.put_off(db, id)

    def _send(self, artifact: Artifact) -> str | None:
        """Stores a run's files, or says why the store refused. Raises if MLflow itself is away."""
        if (run := self._run(artifact.run_id)) is None:
            return None
        with tempfile.TemporaryDirectory() as scratch:
            files = self._files(artifact, Path(scratch))
            try:
                store = get_artifact_repository(run.info.artifact_uri, self._service.settings.mlflow_store)
                for file in files:
                    store.log_artifact(str(file), "model" if artifact.trial_id else None)
            except Exception as error:
                return first_line(error)[:500] if self._run(artifact.run_id) else None
        return None

    def _run(self, id: str) -> Run | None:
        """A run of ours, read afresh: its folder may be someone else's on a server that no longer has it."""
        try:
            run = self._client.get_run(id)
        except MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return None
            raise
        return None if marks.is_deleted(run) else run

    def _files(self, artifact: Artifact, scratch: Path) -> list[Path]:
        try:
            with self._service.database.transaction() as db:
                if artifact.trial_id:
                    model = self._service.files.model(trials.get(db, artifact.trial_id))
                    return [model] if model.exists() else []
                experiment = experiments.get(db, artifact.experiment_id)
        except NotFound:
            return []
        board = self._service.standings.of_experiment(experiment)
        for name, content in (("spec.json", experiment.spec), ("leaderboard.json", board)):
            (scratch / name).write_text(content.model_dump_json(indent=2), encoding="utf-8")
        return list(scratch.iterdir())
