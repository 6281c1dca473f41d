"""Keeps Ray's jobs in line with the database: starts them, resizes them, and replaces the lost ones."""

import logging
import shlex
import threading
import time
from dataclasses import replace

from sqlalchemy import Connection

from theotune_service.context import Context
from theotune_service.errors import Unavailable
from theotune_service.queue.admission import Claim, allot, shortage
from theotune_service.queue.cluster import Cluster, Node
from theotune_service.records import ENDED, Experiment
from theotune_service.storage import attempts, experiments, logs
from theotune_service.storage.attempts import Attempt
from theotune_service.storage.tables import now

MAX_LOSSES = 5
"""Jobs lost in a row, with no trial finished and no checkpoint saved, before the experiment fails."""
SILENCE_SECONDS = 180
LEAVE_SECONDS = 120
"""How long a paused job may take to finish its epoch and save."""
STANDBY_SLOTS = 4
_TICK_SECONDS = 2.0

logger = logging.getLogger("theotune")


class Dispatcher:
    def __init__(self, service: Context, cluster: Cluster, worker_url: str) -> None:
        self._service = service
        self._cluster = cluster
        self._worker_url = worker_url
        self._leaving_since: dict[str, float] = {}
        self._standby_after = 0.0

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            self._service.queue_changed.clear()
            pause = _TICK_SECONDS
            try:
                if nodes := self._survey():
                    self._tick(nodes)
                else:
                    pause = 0.3
            except Exception as error:  # the database or Ray went away; all state is read anew next time
                logger.warning("The dispatcher will try again: %s", str(error).partition("\n")[0])
                self._service.last_heard.clear()  # an outage is nobody's silence
            self._service.queue_changed.wait(pause)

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
                _show(db, experiment, 0, "`theotune serve` or `theotune resume` to start the service")

    def give_up(self, reason: str) -> None:
        with self._service.database.transaction(write=True) as db:
            for experiment in experiments.active(db):
                experiments.move(db, experiment.id, "failed", reason)

    def _survey(self) -> list[Node]:
        """The live nodes. With none, Ray is starting or away, and the experiments say so."""
        try:
            nodes, reason = self._cluster.nodes(), "Ray to start"
        except Unavailable as error:
            nodes, reason = [], f"Ray, which does not answer yet ({error})"
        if not nodes:
            self._service.last_heard.clear()
            with self._service.database.transaction(write=True) as db:
                for experiment in experiments.active(db):
                    _show(db, experiment, 0, reason)
        return nodes

    def _tick(self, nodes: list[Node]) -> None:
        self._retire_jobs()
        with self._service.database.transaction(write=True) as db:
            new_jobs = self._admit(db, nodes)
        for attempt, code in new_jobs:
            # If this fails, Ray will not know the job, and the next tick replaces it.
            self._cluster.submit(attempt.id, self._command(attempt, code))

    def _retire_jobs(self) -> None:
        """Ends each attempt whose job is over, lost or no longer needed."""
        with self._service.database.transaction() as db:
            current = attempts.every(db)
        for attempt in current:
            ending = self._cluster.ending(attempt.id) or self._overdue(attempt)
            with self._service.database.transaction() as db:
                ended = attempt.experiment_id and experiments.get(db, attempt.experiment_id).state in ENDED
            if ending or ended:
                self._retire(attempt, ending)

    def _overdue(self, attempt: Attempt) -> str | None:
        clock = time.monotonic()
        if clock - self._service.last_heard.setdefault(attempt.id, clock) > SILENCE_SECONDS:
            return f"The job has not reported for {SILENCE_SECONDS} s."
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
                self._standby_after = time.monotonic() + (0 if attempt.leave else 30)
                return
            logs.append(db, id, output)
            experiments.settle(db, id)
            if experiments.get(db, id).state != "running" or attempt.leave:
                return
            if (losses := experiments.count_loss(db, id)) < MAX_LOSSES:
                logs.note(db, id, f"Its job was lost and will be replaced. {ending}")
            else:
                experiments.move(db, id, "failed", f"{losses} jobs in a row were lost. {ending}\n{output[-2000:]}")
                experiments.change(db, id, losses=0)

    def _admit(self, db: Connection, nodes: list[Node]) -> list[tuple[Attempt, str]]:
        """Shares out the slots, and returns the jobs to submit with their codes."""
        jobs = {attempt.experiment_id: attempt for attempt in attempts.every(db)}
        standby = jobs.pop(None, None)
        active = experiments.active(db)
        claims = {e.id: _claim(e, jobs.get(e.id), nodes) for e in active}
        slots = allot(list(claims.values()), nodes)
        new_jobs = []
        for id, job in jobs.items():
            if id not in claims:
                attempts.change(db, job.id, leave=True)
        for experiment in active:
            claim, job, granted = claims[experiment.id], jobs.get(experiment.id), slots[experiment.id]
            missing = shortage(claim, nodes)
            if missing and self._service.settings.ray_address is None:  # one machine will not grow
                experiments.move(db, experiment.id, "failed", f"This machine lacks {missing}.")
            elif job and job.leave:
                _show(db, experiment, 0, "its earlier job to save its checkpoints")
            elif not granted:
                _show(db, experiment, 0, missing or "a free slot: all are held by experiments ahead of it")
            else:
                experiment = experiments.move(db, experiment.id, "running")
                _show(db, experiment, granted, None)
                if job is None and standby and _serves(standby, claim):
                    job, standby = standby, None
                if job is None:
                    new_jobs.append(attempts.create(db, experiment.id, claim.cpus, claim.gpus, granted))
                elif (job.experiment_id, job.slots) != (experiment.id, granted):
                    attempts.change(db, job.id, experiment_id=experiment.id, slots=granted)
        if standby and any(slots.values()):
            attempts.change(db, standby.id, leave=True)
            self._service.queue_changed.set()
        elif not standby and not jobs and not any(slots.values()):
            new_jobs += self._stand_by(db, nodes)
        return new_jobs

    def _stand_by(self, db: Connection, nodes: list[Node]) -> list[tuple[Attempt, str]]:
        """A job for the next experiment, started early so that its workers have loaded torch by then."""
        claim = Claim("standby", gpus=_automatic_gpus(nodes), most=STANDBY_SLOTS)
        slots = allot([claim], nodes)[claim.id]
        if self._service.settings.standby and slots and time.monotonic() >= self._standby_after:
            return [attempts.create(db, None, claim.cpus, claim.gpus, slots)]
        return []

    def _command(self, attempt: Attempt, code: str) -> str:
        """Ray runs this through a shell, so it holds nothing that a user wrote."""
        job = ["python", "-P", "-m", "theotune_workers.search.job"]
        return "exec " + shlex.join([*job, self._worker_url, code, str(attempt.cpus), str(attempt.gpus)])


def _claim(experiment: Experiment, job: Attempt | None, nodes: list[Node]) -> Claim:
    resources = experiment.spec.resources
    claim = Claim(
        id=experiment.id,
        owner=experiment.owner,
        priority=experiment.spec.priority,
        waited_seconds=(now() - experiment.created_at).total_seconds(),
        running=experiment.state == "running",
        cpus=resources.cpus_per_trial,
        most=resources.max_concurrent,
    )
    if job:
        return replace(claim, gpus=job.gpus, wanted=job.wanted_slots)
    if resources.gpus_per_trial != "auto":
        return replace(claim, gpus=resources.gpus_per_trial)
    if experiment.facts:  # it stays on the kind of device that it began on
        return replace(claim, gpus=float(experiment.facts.device == "cuda"))
    return replace(claim, gpus=_automatic_gpus(nodes))


def _automatic_gpus(nodes: list[Node]) -> float:
    return float(any(node.gpus for node in nodes))


def _serves(standby: Attempt, claim: Claim) -> bool:
    return not standby.leave and (standby.cpus, standby.gpus) == (claim.cpus, claim.gpus)


def _show(db: Connection, experiment: Experiment, slots: int, waiting_for: str | None) -> None:
    if (experiment.slots, experiment.waiting_for) != (slots, waiting_for):
        experiments.change(db, experiment.id, slots=slots, waiting_for=waiting_for)
