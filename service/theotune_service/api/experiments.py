"""Submitting experiments, following them, and deleting them."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Query, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse
from fastapi.sse import EventSourceResponse
from pydantic import BaseModel

from theotune_service import leftovers
from theotune_service.api import bodies
from theotune_service.auth import Caller, Recheck
from theotune_service.context import Service
from theotune_service.errors import Invalid, NotFound, Unauthorized
from theotune_service.records import ENDED, Experiment, ExperimentState
from theotune_service.storage import attempts, experiments, logs
from theotune_spaces import limits
from theotune_spaces.plan import Plan, plan
from theotune_spaces.reading import read_document
from theotune_spaces.resolve import resolve
from theotune_spaces.spec import Spec

router = APIRouter(tags=["experiments"])

Limit = Annotated[int, Query(ge=1, le=1000)]
Cursor = Annotated[str | None, Query(pattern=r"^[0-9]{1,15}$", description="`next` of the page before.")]

_EXAMPLE = {
    "task": {"name": "digits", "epochs": 5},
    "optimizers": {"theopoula": {"lr": [0.1, 0.5]}, "adam": {}},
}
_SPEC_BODY = {
    "requestBody": {
        "required": True,
        "description": "A spec as YAML or JSON, under any content type.",
        "content": {
            "application/json": {"schema": {"type": "object"}, "example": _EXAMPLE},
            "application/yaml": {
                "schema": {"type": "string"},
                "example": "extends: digits\nname: my-digits\n",
            },
        },
    }
}


class ExperimentPage(BaseModel):
    items: list[Experiment]
    next: str | None


class Check(BaseModel):
    spec: Spec
    plan: Plan


def _spec(body: Annotated[bytes, Depends(bodies.at_most(limits.SPEC_BYTES))]) -> Spec:
    return resolve(read_document(body))


@router.post("/experiments", status_code=201, openapi_extra=_SPEC_BODY)
def submit(
    service: Service,
    caller: Caller,
    recheck: Recheck,
    spec: Annotated[Spec, Depends(_spec)],
    response: Response,
    code: Annotated[str | None, Query(pattern="^[0-9a-f]{64}$", description="From `POST /code`.")] = None,
    idempotency_key: Annotated[str | None, Header(max_length=limits.TEXT_CHARACTERS)] = None,
) -> Experiment:
    """Queues an experiment. Sending the same `Idempotency-Key` again returns the same one."""
    recheck()
    with service.database.transaction(write=True) as db:
        if code and not service.files.code(code).exists():
            raise Invalid("code: no code with this id has been uploaded.")
        experiment = experiments.create(db, spec, caller.name, code, idempotency_key)
        if code:
            service.files.note_use(code)
        if idempotency_key:
            service.environments.assign(idempotency_key, experiment.id)
    service.queue_changed.set()
    response.headers["Location"] = f"/api/v1/experiments/{experiment.id}"
    return experiment


@router.post("/check", openapi_extra=_SPEC_BODY)
def check(spec: Annotated[Spec, Depends(_spec)]) -> Check:
    """Resolves a spec and says what it would cost. Starts nothing."""
    return Check(spec=spec, plan=plan(spec))


@router.get("/experiments")
def list_experiments(
    service: Service,
    limit: Limit = 50,
    after: Cursor = None,
    state: ExperimentState | None = None,
    group: str | None = None,
) -> ExperimentPage:
    with service.database.transaction() as db:
        items, cursor = experiments.page(db, limit, after, state=state, group=group)
    return ExperimentPage(items=items, next=cursor)


@router.get("/experiments/{id}")
def get_experiment(service: Service, id: str) -> Experiment:
    with service.database.transaction() as db:
        return experiments.get(db, id)


Found = Annotated[Experiment, Depends(get_experiment)]


@router.get("/experiments/{id}/events", response_class=EventSourceResponse)
async def events(service: Service, experiment: Found, recheck: Recheck) -> AsyncIterator[Experiment]:
    """The experiment, again after every change, until it has ended or the token is revoked."""

    def read(id: str) -> Experiment:
        found = get_experiment(service, id)
        recheck()  # afterwards, so that no change made since a revocation gets out
        return found

    yield experiment
    while experiment.state not in ENDED:
        await asyncio.sleep(0.2)
        try:
            latest = await run_in_threadpool(read, experiment.id)
        except (NotFound, Unauthorized):
            return
        if latest != experiment:
            experiment = latest
            yield experiment


@router.get("/experiments/{id}/logs", response_class=PlainTextResponse)
def read_logs(service: Service, experiment: Found) -> str:
    """What the service did with the experiment, and what its jobs printed."""
    with service.database.transaction() as db:
        stored = logs.read(db, experiment.id)
        jobs = [attempt.id for attempt in attempts.every(db) if attempt.experiment_id == experiment.id]
    return stored + "".join(service.cluster.output(job) for job in jobs if service.cluster)


@router.delete("/experiments/{id}", status_code=204)
def delete(service: Service, experiment: Found) -> None:
    """Deletes an experiment that is neither queued nor running, with its trials, files and MLflow runs."""
    with service.database.transaction(write=True) as db:
        experiments.remove(db, experiment.id)
        code = experiment.code
        if code and not (experiments.uses_code(db, code) or service.files.awaits_use(code)):
            service.files.drop_code(code)
    leftovers.of_deleted(service, experiment.id)
    service.deleted.set()
    service.queue_changed.set()
