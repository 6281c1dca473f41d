"""The routes that Ray jobs use. A job's credential opens these, for its own experiment, and no others."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse
from pydantic import TypeAdapter, ValidationError
from sqlalchemy import Connection

from theotune_service import intake
from theotune_service.api import bodies
from theotune_service.auth import Bearer
from theotune_service.context import Context, Service
from theotune_service.errors import NotFound, Unauthorized
from theotune_service.records import ENDED, Experiment, Trial
from theotune_service.storage import attempts, experiments, logs, trials
from theotune_service.storage.attempts import Attempt
from theotune_spaces.messages import (
    FINISHED,
    METHOD,
    Assignment,
    Login,
    Orders,
    Report,
    TaskFacts,
    TrialIdentity,
    TrialRecord,
)

router = APIRouter(prefix="/job", include_in_schema=False)
_WANTED = TypeAdapter(list[TrialIdentity])
_IDS = TypeAdapter(list[str])
_FILE_BYTES = 2**40


class Job:
    """The calling job. Each transaction checks it anew, so none that is superseded meanwhile can write."""

    def __init__(self, service: Service, bearer: Bearer) -> None:
        self.service: Context = service
        self._credential = bearer.credentials if bearer else ""
        self.attempt = self.refresh()

    def refresh(self) -> Attempt:
        with self.service.database.transaction() as db:
            return attempts.holding(db, self._credential)

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[tuple[Connection, Experiment]]:
        with self.service.database.transaction(write) as db:
            self.attempt = attempts.holding(db, self._credential)
            experiment = experiments.get(db, self.attempt.experiment_id or "")
            if experiment.state in ENDED:
                raise Unauthorized("This job's experiment has ended.")
            yield db, experiment

    @contextmanager
    def trial(self, id: str, write: bool = False) -> Iterator[tuple[Connection, Trial]]:
        with self.transaction(write) as (db, experiment):
            trial = trials.get(db, id)
            if trial.experiment_id != experiment.id:
                raise NotFound("That trial belongs to another experiment.")
            yield db, trial


Calling = Annotated[Job, Depends()]
Message = Annotated[bytes, Depends(bodies.at_most(2**28))]


@router.post("/login")
def log_in(service: Service, body: Annotated[bytes, Depends(bodies.at_most(1024))]) -> None:
    try:
        login = Login.model_validate_json(body)
    except ValidationError as error:
        raise Unauthorized("A job logs in with its code and a credential.") from error
    with service.database.transaction(write=True) as db:
        attempts.log_in(db, login)


@router.get("/assignment")
async def assignment(job: Calling, wait: bool) -> Assignment | None:
    """The job's experiment. A job that stands by is kept waiting a little, so it hears of one at once."""

    def read() -> Assignment:
        with job.transaction() as (_, experiment):
            method = experiment.facts.method if experiment.facts else METHOD
            return Assignment(spec=experiment.spec, code=experiment.code, method=method)

    deadline = time.monotonic() + 2 * wait
    while job.attempt.experiment_id is None and time.monotonic() < deadline:
        await asyncio.sleep(0.1)
        job.attempt = await run_in_threadpool(job.refresh)
    return await run_in_threadpool(read) if job.attempt.experiment_id else None


@router.get("/orders")
def orders(job: Calling) -> Orders:
    return Orders(slots=job.attempt.slots, leave=job.attempt.leave)


@router.get("/code")
def code(job: Calling) -> FileResponse:
    with job.transaction() as (_, experiment):
        return _send(job.service.files.code(experiment.code or ""))


@router.put("/facts")
def facts(job: Calling, body: Message) -> None:
    with job.transaction(write=True) as (db, experiment):
        intake.record_facts(db, job.service.files, experiment, TaskFacts.model_validate_json(body))


@router.post("/trials", response_model=list[TrialRecord])
def declare(job: Calling, body: Message) -> list[Trial]:
    with job.transaction(write=True) as (db, experiment):
        return intake.declare(db, job.service.files, experiment, _WANTED.validate_json(body))


@router.get("/trials", response_model=list[TrialIdentity])
def declared(job: Calling) -> list[Trial]:
    with job.transaction() as (db, experiment):
        return trials.of_experiment(db, experiment.id)


@router.post("/reopen")
def reopen(job: Calling, body: Message) -> None:
    """Queues pruned trials again, because the search needs them after all."""
    with job.transaction(write=True) as (db, experiment):
        found = trials.by_id(db, _IDS.validate_json(body)).values()
        pruned = [
            trial.id for trial in found if (trial.experiment_id, trial.state) == (experiment.id, "pruned")
        ]
        if not pruned:
            return
        with experiments.counting(db, experiment, pruned):
            experiments.reopen(db, experiment, pruned)
        logs.note(db, experiment.id, f"Pruned trials that go on after all: {', '.join(pruned)}.")


@router.post("/report")
def report(job: Calling, body: Message) -> Orders:
    service, news = job.service, Report.model_validate_json(body)
    service.last_heard[job.attempt.id] = time.monotonic()
    demand_changed = (news.wanted_slots, news.unplaced) != (job.attempt.wanted_slots, job.attempt.unplaced)
    if job.attempt.experiment_id and (news.updates or news.ending or demand_changed):
        with job.transaction(write=True) as (db, experiment):
            finished = intake.record_updates(db, experiment, news.updates)
            attempts.change(db, job.attempt.id, wanted_slots=news.wanted_slots, unplaced=news.unplaced)
            if job.attempt.leave and experiment.state == "queued":
                news.ending = None  # it was resumed meanwhile, perhaps with more to do: the next job ends it
            if news.ending:
                experiments.move(db, experiment.id, news.ending, news.error)
        for trial in finished:
            service.files.checkpoint(trial, trial.checkpoint_epoch).unlink(missing_ok=True)
        if news.ending == "succeeded":
            service.files.drop_checkpoints(experiment.id)
        if news.ending or demand_changed:
            service.queue_changed.set()
    return orders(job)


@router.get("/trials/{id}/checkpoints/{epoch}")
def load_checkpoint(job: Calling, id: str, epoch: int) -> FileResponse:
    with job.trial(id) as (_, trial):
        return _send(job.service.files.checkpoint(trial, epoch))


@router.put("/trials/{id}/checkpoints/{epoch}")
async def save_checkpoint(job: Calling, request: Request, id: str, epoch: int) -> None:
    files = job.service.files

    def keep(upload: Path) -> None:
        with job.trial(id, write=True) as (db, trial):
            if trial.state in FINISHED:
                return
            files.share(upload, files.checkpoint(trial, epoch))
            trials.change(db, id, checkpoint_epoch=epoch)
            experiments.change(db, trial.experiment_id, losses=0)
        if epoch != trial.checkpoint_epoch:  # only now, when the database no longer points at the old one
            files.checkpoint(trial, trial.checkpoint_epoch).unlink(missing_ok=True)

    await _receive(job, request, keep)


@router.put("/trials/{id}/model")
async def save_model(job: Calling, request: Request, id: str) -> None:
    def keep(upload: Path) -> None:
        with job.trial(id, write=True) as (db, trial):
            if trial.state not in FINISHED:
                job.service.files.share(upload, job.service.files.model(trial))
                trials.change(db, id, has_model=True)

    await _receive(job, request, keep)


async def _receive(job: Job, request: Request, keep: Callable[[Path], None]) -> None:
    """Streams an upload to the disk, and hands it to `keep` once all of it is safely there."""
    with job.service.files.receive(bodies.declared_size(request)) as file:
        async for chunk in bodies.chunks(request, _FILE_BYTES):
            file.write(chunk)
        await run_in_threadpool(lambda: keep(job.service.files.seal(file)))


def _send(path: Path) -> FileResponse:
    if not path.exists():
        raise NotFound("The service does not have that file.")
    return FileResponse(path)
