"""Health, readiness, Prometheus metrics and the state of the cluster."""

from collections.abc import Iterator
from typing import get_args

from fastapi import APIRouter, Depends, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from pydantic import BaseModel
from sqlalchemy import select

from theotune_service.auth import authorize
from theotune_service.context import Context, Service
from theotune_service.errors import Unavailable
from theotune_service.queue.cluster import Node
from theotune_service.records import ExperimentState
from theotune_service.storage import experiments

router = APIRouter(tags=["operations"])


class Status(BaseModel):
    status: str = "ok"


class ClusterState(BaseModel):
    reachable: bool
    nodes: list[Node]
    slots: dict[str, int]
    """The packs that each running experiment may run at once."""
    queued: int


@router.get("/healthz")
async def health() -> Status:
    """The process answers."""
    return Status()


@router.get("/readyz")
def ready(service: Service) -> Status:
    """The database and Ray answer. MLflow may be away: its mirror catches up."""
    with service.database.transaction() as db:
        db.execute(select(1))
    if _nodes(service) is None:
        raise Unavailable("Ray does not answer.")
    return Status()


@router.get("/api/v1/cluster", dependencies=[Depends(authorize)])
def cluster(service: Service) -> ClusterState:
    nodes = _nodes(service)
    with service.database.transaction() as db:
        active = experiments.active(db)
    slots = {experiment.id: experiment.slots for experiment in active if experiment.state == "running"}
    return ClusterState(
        reachable=nodes is not None, nodes=nodes or [], slots=slots, queued=len(active) - len(slots)
    )


@router.get(
    "/metrics",
    dependencies=[Depends(authorize)],
    response_class=Response,
    responses={200: {"content": {"text/plain": {}}}},
)
def metrics(service: Service) -> Response:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Gauges(service))
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)


class _Gauges(Collector):
    def __init__(self, service: Context) -> None:
        self._service = service

    def collect(self) -> Iterator[GaugeMetricFamily]:
        with self._service.database.transaction() as db:
            counts, behind = experiments.count_by_state(db), len(experiments.unmirrored(db))
        by_state = GaugeMetricFamily("theotune_experiments", "Experiments by state.", labels=["state"])
        for state in get_args(ExperimentState):
            by_state.add_metric([state], counts.get(state, 0))
        yield by_state
        state = cluster(self._service)
        for name, meaning, value in (
            ("ray_up", "Whether Ray answers.", state.reachable),
            ("cluster_cpus", "CPUs on live nodes.", sum(node.cpus for node in state.nodes)),
            ("cluster_gpus", "GPUs on live nodes.", sum(node.gpus for node in state.nodes)),
            ("slots_granted", "Packs that may run at once.", sum(state.slots.values())),
            ("mlflow_behind", "Experiments with changes that MLflow lacks.", behind),
        ):
            yield GaugeMetricFamily(f"theotune_{name}", meaning, value=float(value))


def _nodes(service: Context) -> list[Node] | None:
    try:
        return service.cluster.nodes() if service.cluster else None
    except Unavailable:
        return None
