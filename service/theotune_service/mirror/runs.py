"""One experiment in MLflow: a parent run for each optimizer, and a child run for each trial.

Every step may be repeated after a failure. Runs are found again by a tag, and a metric always carries the
same timestamp, which makes MLflow drop the copy.
"""

import math

from mlflow import MlflowClient
from mlflow.entities import Experiment as Copy
from mlflow.entities import Metric, Param, RunTag

from theotune_service.mirror import marks
from theotune_service.records import Experiment
from theotune_service.storage.backlog import Entry
from theotune_service.verdict.leaderboard import Leaderboard
from theotune_spaces.messages import FINISHED

_STATUS = {
    "queued": "SCHEDULED",
    "paused": "SCHEDULED",
    "running": "RUNNING",
    "completed": "FINISHED",
    "succeeded": "FINISHED",
    "pruned": "KILLED",
    "cancelled": "KILLED",
    "diverged": "FAILED",
    "failed": "FAILED",
}


class CopyChanged(Exception):
    """The store no longer has the copy that was being written."""


class Runs:
    def __init__(
        self, client: MlflowClient, experiment: Experiment, copy: Copy, last_stamp: int, on_a_server: bool
    ) -> None:
        self._client = client
        self._original, self._mlflow_id = experiment.id, copy.experiment_id
        self._on_a_server = on_a_server
        self._stamp = marks.stamp(copy)
        self._last_stamp = last_stamp
        self.unstamped = False
        """Whether a run has been made or has ended since the last `stamp`."""
        self._epoch_zero_ms = int(experiment.created_at.timestamp() * 1000)
        self._task = [
            Param(f"task.{name}", str(getattr(experiment.spec.task, name)))
            for name in ("name", "epochs", "batch_size")
        ]
        self._ids: dict[str, str] = {}
        self._statuses: dict[str, str] = {}
        for run in marks.runs(client, copy.experiment_id):
            if key := run.data.tags.get(marks.RUN_KEY):
                self._ids[key], self._statuses[run.info.run_id] = run.info.run_id, run.info.status

    def stamp(self) -> int:
        """Raises the copy's stamp above all that this experiment has had in any store, and returns it."""
        self._confirm()
        stamp = max(self._stamp, self._last_stamp) + 1
        self._client.set_experiment_tag(self._mlflow_id, marks.STAMP, str(stamp))
        self._stamp, self.unstamped = stamp, False
        return stamp

    def write_trial(self, entry: Entry) -> str:
        """Brings a trial's run up to date, and returns its id."""
        trial = entry.trial
        setting = " ".join(f"{name}={value}" for name, value in trial.params.items())
        notes = {"theotune.state": trial.state, "theotune.reused_from": trial.reused_from}
        news = {name: value for name, value in notes.items() if value}
        tags = {"mlflow.parentRunId": self._parent(trial.optimizer), "theotune.phase": trial.phase} | news
        *earlier, key = (f"{trial.id}:{n}" if n else trial.id for n in range(entry.restarts + 1))
        if key not in self._ids:
            news = {}  # they come with the new run, which spares MLflow a transaction
            for run in filter(None, map(self._ids.get, earlier)):  # its curve cannot be taken back
                self._client.delete_run(run)
        run = self._run(key, f"{trial.optimizer} {setting} seed={trial.seed}"[:250], tags)
        metrics = [
            self._metric(name, getattr(epoch, name), epoch.epoch)
            for epoch in reversed(entry.epochs)  # or MLflow rewrites its "latest" row at every point
            for name in ("train_loss", "validation", "validation_loss", "lr")
        ]
        if trial.state in FINISHED:
            final = {
                "best_validation": trial.validation,
                "test": trial.test,
                "epochs_spent": trial.epochs_spent,
            }
            metrics += [self._metric(name, value, 0) for name, value in final.items() if value is not None]
        params = [Param(name, str(value)) for name, value in trial.params.items()]
        params += [
            *self._task,
            Param("trial.optimizer", trial.optimizer),
            Param("trial.seed", str(trial.seed)),
        ]
        if metrics or not trial.mlflow_run_id or self._statuses[run] != _STATUS[trial.state]:
            self._client.log_batch(
                run,
                metrics,
                [] if trial.mlflow_run_id else params,
                [RunTag(name, value) for name, value in news.items()],
            )
        self._set_status(run, trial.state)
        return run

    def write_optimizer(self, experiment: Experiment, label: str, board: Leaderboard | None) -> str:
        """Gives a parent run the experiment's state and, once it has ended, its scores. Returns its id."""
        run = self._parent(label)
        if board:
            self.unstamped = True
            row = next(row for row in board.rows if row.optimizer == label)
            means = {"validation_mean": row.validation.mean, "test_mean": row.test.mean}
            step = experiment.revision  # a failed experiment may be resumed, and end again
            self._client.log_batch(run, [self._metric(n, v, step) for n, v in means.items() if v is not None])
        self._set_status(run, experiment.state)
        return run

    def _parent(self, label: str) -> str:
        return self._run(f"optimizer:{label}", label, {})

    def _run(self, key: str, name: str, tags: dict[str, str]) -> str:
        if key not in self._ids:
            if self._on_a_server:  # it can be swapped at any moment
                self._confirm()
            tags = {marks.RUN_KEY: key, **tags}
            info = self._client.create_run(self._mlflow_id, tags=tags, run_name=name).info
            self.unstamped = True
            self._ids[key], self._statuses[info.run_id] = info.run_id, info.status
        return self._ids[key]

    def _set_status(self, run: str, state: str) -> None:
        if self._statuses[run] != _STATUS[state]:
            self._client.set_terminated(run, _STATUS[state])
            self._statuses[run], self.unstamped = _STATUS[state], True

    def _metric(self, name: str, value: float | None, step: int) -> Metric:
        return Metric(name, math.nan if value is None else value, self._epoch_zero_ms + step, step)

    def _confirm(self) -> None:
        """Makes sure of the copy before a write by its id. A run's id is unique, and needs no such care."""
        copy = marks.get(self._client, self._mlflow_id)
        if copy is None or copy.tags.get(marks.MARK) != self._original or marks.stamp(copy) < self._stamp:
            raise CopyChanged("Its store has been changed, wiped or restored.")
        if marks.is_deleted(copy):
            raise CopyChanged("It has been deleted there.")
