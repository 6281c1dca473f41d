"""The life of a Ray job: submitting it, noticing that it is over or lost, and bounding the retries."""

import shlex
import time

from theotune_service.context import Context
from theotune_service.embedded.environments import Environment
from theotune_service.errors import Unavailable
from theotune_service.queue.cluster import Cluster
from theotune_service.records import ENDED
from theotune_service.storage import attempts, experiments, logs
from theotune_service.storage.attempts import Attempt

MAX_LOSSES = 5
"""Jobs lost in a row, with no trial finished and no checkpoint saved, before the experiment fails."""
SILENCE_SECONDS = 180
LEAVE_SECONDS = 120
"""How long a paused job may take to finish its epoch and save."""
RETRY_SECONDS = 5
NO_SERVICE = "`theotune serve` to run"


class Supervisor:
    def __init__(
        self, service: Context, cluster: Cluster, worker_url: str, environment: Environment | None = None
    ) -> None:
        """`environment` is what Ray runs in, if Ray is our own."""
        self._service = service
        self._cluster = cluster
        self._worker_url = worker_url
        self._environment = environment
        self._leaving_since: dict[str, float] = {}
        self._delays: dict[str | None, tuple[float, str]] = {}

    def submit(self, attempt: Attempt, code: str) -> None:
        python, workers_python = self._environment.python if self._environment else "python", None
        if (id := attempt.experiment_id) and self._environment and (own := self.own_environment(id)):
            if misfit := own.misfit(self._environment):
                self._fail(attempt, id, misfit)
                return
            python = own.python
            workers_python = self._service.environments.launcher(id, own, self._environment)
        # Ray runs this through a shell, so it holds nothing from a spec.
        job = [python, "-P", "-m", "theotune_workers.search.entry"]
        command = shlex.join([*job, self._worker_url, str(attempt.cpus), str(attempt.gpus)])
        try:
            self._cluster.submit(attempt.id, f"exec {command}", code, workers_python)
        except Unavailable as error:  # no fault of the experiment's; should the job start after all, it exits
            self._delay(attempt, RETRY_SECONDS, f"Ray to accept its job ({error})")
            with self._service.database.transaction(write=True) as db:
                attempts.remove(db, attempt.id)

    def own_environment(self, experiment_id: str) -> Environment | None:
        """The environment that this experiment brought along, unless Ray's is as good."""
        stored = self._service.environments.read(experiment_id)
        return stored if stored and self._environment and stored.differences(self._environment) else None

    def delay(self, experiment_id: str | None) -> str | None:
        """Why this experiment, or the standby, should not get a new job just yet."""
        until, reason = self._delays.get(experiment_id, (0, ""))
        if time.monotonic() < until:
            return reason
        self._delays.pop(experiment_id, None)
        return None

    def retire_jobs(self) -> None:
        """Ends each attempt whose job is over, lost or no longer needed."""
        with self._service.database.transaction() as db:
            current = [job for job in attempts.every(db) if self._service.trains(job.experiment_id)]
        for attempt in current:
            ending = self._cluster.ending(attempt.id) or self._overdue(attempt)
            with self._service.database.transaction() as db:
                ended = attempt.experiment_id and experiments.get(db, attempt.experiment_id).state in ENDED
            if ending or ended:
                self._retire(attempt, ending)

    def forget_jobs(self) -> None:
        """Ends every attempt without blame: a Ray of our own takes its jobs with it when we stop."""
        with self._service.database.transaction(write=True) as db:
            for attempt in attempts.every(db):
                attempts.remove(db, attempt.id)
                if attempt.experiment_id:
                    logs.append(db, attempt.experiment_id, self._cluster.output(attempt.id))
                    experiments.settle(db, attempt.experiment_id)
            for experiment in experiments.active(db):
                experiments.move(db, experiment.id, "queued")
                experiments.change(db, experiment.id, waiting_for=NO_SERVICE)

    def give_up(self, reason: str) -> None:
        with self._service.database.transaction(write=True) as db:
            for experiment in experiments.active(db):
                if self._service.trains(experiment.id):
                    experiments.move(db, experiment.id, "failed", reason)

    def _fail(self, attempt: Attempt, id: str, reason: str) -> None:
        with self._service.database.transaction(write=True) as db:
            if attempts.remove(db, attempt.id) and experiments.get(db, id).state == "running":
                experiments.move(db, id, "failed", reason)

    def _overdue(self, attempt: Attempt) -> str | None:
        clock = time.monotonic()
        if clock - self._service.last_heard.setdefault(attempt.id, clock) > SILENCE_SECONDS:
            return f"The job did not reach {self._worker_url} for {SILENCE_SECONDS} s."
        if attempt.leave and attempt.experiment_id is None:
            return "It is not needed."
        if attempt.leave and clock - self._leaving_since.setdefault(attempt.id, clock) > LEAVE_SECONDS:
            return "The job did not leave in time."
        return None

    def _retire(self, attempt: Attempt, ending: str | None) -> None:
        output = self._cluster.output(attempt.id)
        self._cluster.stop(attempt.id)
        self._service.last_heard.pop(attempt.id, None)
        self._leaving_since.pop(attempt.id, None)
        with self._service.database.transaction(write=True) as db:
            if not attempts.remove(db, attempt.id):
                return
            if (id := attempt.experiment_id) is None:
                self._delay(attempt, 0 if attempt.leave else 6 * RETRY_SECONDS, "the standby was lost")
                return
            logs.append(db, id, output)
            experiments.settle(db, id)
            if experiments.get(db, id).state != "running" or attempt.leave:
                return
            if (losses := experiments.count_loss(db, id)) < MAX_LOSSES:
                logs.note(db, id, f"Its job was lost and will be replaced. {ending}")
                self._delay(attempt, (losses - 1) * RETRY_SECONDS, f"another try after {losses} lost jobs")
            else:
                error = f"{losses} jobs in a row were lost. {ending}\n{output[-2000:]}"
                experiments.move(db, id, "failed", error)
                experiments.change(db, id, losses=0)

    def _delay(self, attempt: Attempt, seconds: float, reason: str) -> None:
        self._delays[attempt.experiment_id] = time.monotonic() + seconds, reason
