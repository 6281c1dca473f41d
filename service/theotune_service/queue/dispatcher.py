"""Turns the queue in the database into Ray jobs, and keeps their slots in line with it."""

import logging
import threading
from dataclasses import replace

from sqlalchemy import Connection

from theotune_service.context import Context
from theotune_service.errors import Unavailable
from theotune_service.queue.admission import Claim, allot, shortage
from theotune_service.queue.cluster import Cluster, Node
from theotune_service.queue.supervisor import NO_SERVICE, Supervisor
from theotune_service.records import Experiment
from theotune_service.storage import attempts, experiments
from theotune_service.storage.attempts import Attempt
from theotune_service.storage.tables import now

STANDBY_SLOTS = 4
_TICK_SECONDS = 2.0
_STARTING_TICK_SECONDS = 0.1
_UNPLACED = "Ray to start its workers: what they need is in use by other work on the cluster"

logger = logging.getLogger("theotune")


class Dispatcher:
    """Decides which experiments run, and on how many slots."""

    def __init__(self, service: Context, cluster: Cluster, supervisor: Supervisor) -> None:
        self._service = service
        self._cluster = cluster
        self._supervisor = supervisor

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            self._service.queue_changed.clear()
            pause = _TICK_SECONDS
            try:
                if not self.tick():
                    pause = _STARTING_TICK_SECONDS
            except Exception as error:  # the database or Ray went away; all state is read anew next time
                logger.warning("The dispatcher will try again: %s", str(error).partition("\n")[0])
                self._service.last_heard.clear()  # an outage is nobody's silence
            self._service.queue_changed.wait(pause)

    def tick(self) -> bool:
        """One round of decisions. False while Ray is starting or away, which the experiments then say."""
        try:
            nodes, reason = self._cluster.nodes(), "Ray to start"
        except Unavailable as error:
            ours = self._service.settings.ray_address is None
            nodes, reason = [], "Ray to start" if ours else f"Ray, which does not answer ({error})"
        if not nodes:
            self._service.last_heard.clear()
            with self._service.database.transaction(write=True) as db:
                for experiment in self._to_train(db):
                    _show(db, experiment, 0, reason)
            return False
        self._supervisor.retire_jobs()
        with self._service.database.transaction(write=True) as db:
            new_jobs = self._admit(db, nodes)
        for attempt, code in new_jobs:
            self._supervisor.submit(attempt, code)
        return True

    def _admit(self, db: Connection, nodes: list[Node]) -> list[tuple[Attempt, str]]:
        """Shares out the slots, and returns the jobs to submit with their codes."""
        ours = [attempt for attempt in attempts.every(db) if self._service.trains(attempt.experiment_id)]
        jobs = {attempt.experiment_id: attempt for attempt in ours}
        standby = jobs.pop(None, None)
        active = self._to_train(db)
        claims = {e.id: _claim(e, jobs.get(e.id), nodes) for e in active}
        slots = allot(list(claims.values()), nodes)
        new_jobs = []
        for id, held in jobs.items():
            if not slots.get(id or ""):
                attempts.change(db, held.id, leave=True)
        for experiment in active:
            claim, job, granted = claims[experiment.id], jobs.get(experiment.id), slots[experiment.id]
            missing = shortage(claim, nodes)
            if missing and self._service.settings.ray_address is None:  # one machine will not grow
                experiments.move(db, experiment.id, "failed", f"This machine lacks {missing}.")
            elif not granted:
                _show(db, experiment, 0, missing or "a free slot: all are held by experiments ahead of it")
            elif job and job.leave:
                _show(db, experiment, 0, "its earlier job to save its checkpoints")
            elif delay := self._supervisor.delay(experiment.id):
                _show(db, experiment, 0, delay)
            else:
                experiment = experiments.move(db, experiment.id, "running")
                _show(db, experiment, granted, _UNPLACED if job and job.unplaced else None)
                if job is None and standby and self._serves(standby, claim):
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

    def _to_train(self, db: Connection) -> list[Experiment]:
        """The active experiments that this service trains. The others are told what they wait for."""
        ours = []
        for experiment in experiments.active(db):
            if self._service.trains(experiment.id):
                ours.append(experiment)
            elif experiment.state == "queued" and self._service.chosen:
                _show(db, experiment, 0, NO_SERVICE)
        return ours

    def _serves(self, standby: Attempt, claim: Claim) -> bool:
        fits = (standby.cpus, standby.gpus) == (claim.cpus, claim.gpus)
        return fits and not standby.leave and not self._supervisor.own_environment(claim.id)

    def _stand_by(self, db: Connection, nodes: list[Node]) -> list[tuple[Attempt, str]]:
        """A job for the next experiment, started early so that its workers have loaded torch by then."""
        claim = Claim("standby", gpus=_automatic_gpus(nodes), most=STANDBY_SLOTS)
        slots = allot([claim], nodes)[claim.id]
        if self._service.settings.standby and slots and not self._supervisor.delay(None):
            return [attempts.create(db, None, claim.cpus, claim.gpus, slots)]
        return []


def _claim(experiment: Experiment, job: Attempt | None, nodes: list[Node]) -> Claim:
    resources = experiment.spec.resources
    claim = Claim(
        id=experiment.id,
        owner=experiment.owner,
        priority=experiment.spec.priority,
        waited_seconds=(now() - (experiment.queued_at or experiment.created_at)).total_seconds(),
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


def _show(db: Connection, experiment: Experiment, slots: int, waiting_for: str | None) -> None:
    if (experiment.slots, experiment.waiting_for) != (slots, waiting_for):
        experiments.change(db, experiment.id, slots=slots, waiting_for=waiting_for)
