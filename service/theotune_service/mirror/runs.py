"""One experiment in MLflow: a parent run for each optimizer, and a child run for each trial.

Every step may be repeated after a failure. Runs are found again by a tag, and a metric always carries the
same timestamp, which makes MLflow drop the copy.
"""

import math
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag, ViewType

from theotune_service.records import Experiment
from theotune_service.storage.backlog import Entry
from theotune_service.verdict.leaderboard import Leaderboard
from theotune_spaces.messages import FINISHED

_KEY = "theotune.key"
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


class Runs:
    def __init__(self, client: MlflowClient, experiment: Experiment, artifacts: Path | None) -> None:
        self._client = client
        self._epoch_zero_ms = int(experiment.created_at.timestamp() * 1000)
        self._task = [
            Param(f"task.{name}", str(getattr(experiment.spec.task, name)))
            for name in ("name", "epochs", "batch_size")
        ]
        self._ids: dict[str, str] = {}
        self._statuses: dict[str, str] = {}
        name = f"{experiment.name} ({experiment.id})"
        if known := experiment.mlflow_experiment_id or getattr(
            client.get_experiment_by_name(name), "experiment_id", None
        ):
            self.experiment_id: str = known
            self._find_runs()
        else:
            location = (artifacts / experiment.id).as_uri() if artifacts else None
            kind = {"mlflow.experimentKind": "custom_model_development"}  # opens on runs, not on traces
            self.experiment_id = client.create_experiment(name, location, kind)

    def write_trial(self, entry: Entry, model: Path) -> str:
        """Brings a trial's run up to date, and returns its id."""
        trial = entry.trial
        setting = " ".join(f"{name}={value}" for name, value in trial.params.items())
        notes = {"theotune.state": trial.state, "theotune.reused_from": trial.reused_from}
        news = {name: value for name, value in notes.items() if value}
        tags = {"mlflow.parentRunId": self._parent(trial.optimizer), "theotune.phase": trial.phase} | news
        if trial.id not in self._ids:
            news = {}  # they come with the new run, which spares MLflow a transaction
        run = self._run(trial.id, f"{trial.optimizer} {setting} seed={trial.seed}"[:250], tags)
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
        if trial.has_model and trial.state == "completed":
            self._client.log_artifact(run, str(model), "model")
        self._set_status(run, trial.state)
        return run

    def write_optimizer(self, experiment: Experiment, label: str, board: Leaderboard | None) -> None:
        """Gives a parent run the experiment's state and, once it has ended, its leaderboard."""
        run = self._parent(label)
        if board:
            self._client.log_text(run, experiment.spec.model_dump_json(indent=2), "spec.json")
            self._client.log_text(run, board.model_dump_json(indent=2), "leaderboard.json")
            row = next(row for row in board.rows if row.optimizer == label)
            means = {"validation_mean": row.validation.mean, "test_mean": row.test.mean}
            step = experiment.revision  # a failed experiment may be resumed, and end again
            self._client.log_batch(run, [self._metric(n, v, step) for n, v in means.items() if v is not None])
        self._set_status(run, experiment.state)

    def _parent(self, label: str) -> str:
        return self._run(f"optimizer:{label}", label, {})

    def _run(self, key: str, name: str, tags: dict[str, str]) -> str:
        if key not in self._ids:
            info = self._client.create_run(self.experiment_id, tags={_KEY: key, **tags}, run_name=name).info
            self._ids[key], self._statuses[info.run_id] = info.run_id, info.status
        return self._ids[key]

    def _set_status(self, run: str, state: str) -> None:
        if self._statuses[run] != _STATUS[state]:
            self._client.set_terminated(run, _STATUS[state])
            self._statuses[run] = _STATUS[state]

    def _metric(self, name: str, value: float | None, step: int) -> Metric:
        return Metric(name, math.nan if value is None else value, self._epoch_zero_ms + step, step)

    def _find_runs(self) -> None:
        cursor = None
        while True:
            page = self._client.search_runs(
                [self.experiment_id], run_view_type=ViewType.ALL, page_token=cursor
            )
            for run in page:
                if key := run.data.tags.get(_KEY):
                    self._ids[key], self._statuses[run.info.run_id] = run.info.run_id, run.info.status
            if not (cursor := page.token):
                return
