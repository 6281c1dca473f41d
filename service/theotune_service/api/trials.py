"""Reading trials, their curves and their models."""

import threading
from typing import Annotated

from fastapi import APIRouter, Depends, Response
from fastapi.responses import FileResponse
from pydantic import BaseModel

from theotune_service.api.experiments import Cursor, Limit
from theotune_service.context import Service
from theotune_service.errors import NotFound
from theotune_service.records import Trial
from theotune_service.storage import experiments, trials
from theotune_spaces.messages import Epoch, Phase, TrialState

router = APIRouter(tags=["trials"])
_BINARY = "application/octet-stream"
# SQLite lets go of the GIL at every row, so threads that read pages side by side mostly pass it around.
_one_page_at_a_time = threading.Lock()


class TrialPage(BaseModel):
    items: list[Trial]
    next: str | None


class Metrics(BaseModel):
    items: list[Epoch]


@router.get("/experiments/{id}/trials", response_model=TrialPage)
def list_trials(
    service: Service,
    id: str,
    limit: Limit = 100,
    after: Cursor = None,
    optimizer: str | None = None,
    state: TrialState | None = None,
    phase: Phase | None = None,
) -> Response:
    with _one_page_at_a_time, service.database.transaction() as db:
        items, cursor = trials.page(db, id, limit, after, optimizer, state, phase)
        if not items:
            experiments.get(db, id)  # an unknown experiment is an error, not an empty page
        # Written here, because FastAPI would hand the page to another thread to validate it again.
        return Response(TrialPage(items=items, next=cursor).model_dump_json(), media_type="application/json")


@router.get("/trials/{id}")
def get_trial(service: Service, id: str) -> Trial:
    with service.database.transaction() as db:
        return trials.get(db, id)


Found = Annotated[Trial, Depends(get_trial)]


@router.get("/trials/{id}/metrics")
def metrics(service: Service, trial: Found) -> Metrics:
    with service.database.transaction() as db:
        return Metrics(items=trials.curves(db, [trial.id])[trial.id])


@router.get("/trials/{id}/model", response_class=FileResponse, responses={200: {"content": {_BINARY: {}}}})
def model(service: Service, trial: Found) -> FileResponse:
    """The `state_dict` at the best epoch, for `torch.load(..., weights_only=True)`."""
    if not trial.has_model:
        raise NotFound(f"Trial {trial.id} has no model: only completed confirmation trials keep one.")
    return FileResponse(service.files.model(trial), media_type=_BINARY, filename=f"{trial.id}.pt")
