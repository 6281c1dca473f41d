"""Pausing, resuming and cancelling experiments."""

from fastapi import APIRouter

from theotune_service.context import Context, Service
from theotune_service.records import Experiment, ExperimentState
from theotune_service.storage import experiments

router = APIRouter(tags=["experiments"])


@router.post("/experiments/{id}/pause")
def pause(service: Service, id: str) -> Experiment:
    """Frees the experiment's resources. Running trials save a checkpoint at the end of their epoch."""
    return _move(service, id, "paused")


@router.post("/experiments/{id}/resume")
def resume(service: Service, id: str) -> Experiment:
    """Goes on where a paused or failed experiment stopped. Retries failed trials, even if it succeeded."""
    with service.database.transaction(write=True) as db:
        experiment = experiments.resume(db, id)
    service.queue_changed.set()
    return experiment


@router.post("/experiments/{id}/cancel")
def cancel(service: Service, id: str) -> Experiment:
    """Stops the experiment for good. Its finished trials stay."""
    experiment = _move(service, id, "cancelled")
    service.files.drop_checkpoints(experiment.id)
    return experiment


def _move(service: Context, id: str, state: ExperimentState) -> Experiment:
    with service.database.transaction(write=True) as db:
        experiment = experiments.move(db, id, state)
    service.queue_changed.set()
    return experiment
