"""Clears Ray's nodes after a deletion, of users' cached code and of what finished jobs printed."""

import logging
import secrets
import shlex
import threading
import time
from collections import Counter

from theotune_service import leftovers
from theotune_service.context import Context
from theotune_service.queue.cluster import Cluster, Job
from theotune_service.storage import attempts, backlog

_TICK_SECONDS = 2
_RETRY_SECONDS = 300
_EXIT_SECONDS = 30
"""How long a superseded job is given to exit, so that its files can go too."""
_JOBS_AT_ONCE = 500

logger = logging.getLogger("theotune")


class Sweeper:
    """Runs a Ray job that visits every node, since the service shares no disk with them."""

    def __init__(self, service: Context, cluster: Cluster, worker_url: str, python: str) -> None:
        self._service = service
        self._cluster = cluster
        self._worker_url = worker_url
        self._python = python
        self._nodes: Counter[str] = Counter()

    def run(self, stop: threading.Event) -> None:
        not_before = 0.0
        while not stop.wait(_TICK_SECONDS):
            leftovers.expire(self._service)
            if time.monotonic() < not_before or not self._due():
                continue
            self._service.deleted.clear()
            try:
                self._sweep(stop)
            except Exception as error:
                logger.warning("Deleted files may remain on Ray's nodes for now: %s", error)
                self._service.deleted.set()
                not_before = time.monotonic() + _RETRY_SECONDS

    def _due(self) -> bool:
        """After a deletion, and when a node of a cluster appears that may have missed one."""
        if self._service.deleted.is_set():
            return True
        if self._service.settings.ray_address is None:
            return False
        try:
            with self._service.database.transaction() as db:
                if not backlog.deletions(db):
                    return False
            known, self._nodes = self._nodes, Counter(node.address for node in self._cluster.nodes())
        except Exception:  # the dispatcher reports an outage
            return False
        return bool(self._nodes - known)

    def _sweep(self, stop: threading.Event) -> None:
        deadline = time.monotonic() + _EXIT_SECONDS
        while not all(job.over for job in self._retired()) and time.monotonic() < deadline:
            if stop.wait(0.5):
                return
        finished = [job for job in self._retired() if job.over]
        batch = finished[:_JOBS_AT_ONCE]
        names = [name for job in batch for name in (job.submission_id, job.job_id) if name]
        id = f"{attempts.ID_PREFIX}sweep-{secrets.token_hex(6)}"
        command = shlex.join([self._python, "-P", "-m", "theotune_workers.search.sweep", *names])
        self._cluster.submit(id, f"exec {command}")
        while (ending := self._cluster.ending(id)) is None:
            if stop.wait(0.5):
                return
        if not any(job.submission_id == id and job.status == "SUCCEEDED" for job in self._cluster.jobs()):
            raise RuntimeError(f"{ending}\n{self._cluster.output(id)[-1000:]}")
        for swept in (*(job.submission_id for job in batch), id):
            self._cluster.forget(swept or "")
        if finished != batch:
            self._service.deleted.set()

    def _retired(self) -> list[Job]:
        """This service's jobs that no attempt stands for. The database has taken their output."""
        jobs = self._cluster.jobs()  # first: an attempt is made before its job
        with self._service.database.transaction() as db:
            current = {attempt.id for attempt in attempts.every(db)}
        return [
            job
            for job in jobs
            if (job.submission_id or "").startswith(attempts.ID_PREFIX)
            and job.submission_id not in current
            and shlex.quote(self._worker_url) in job.entrypoint.split()
        ]
