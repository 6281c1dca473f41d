"""What every route and background thread works with."""

import threading
from dataclasses import dataclass, field
from typing import Annotated

from fastapi import Depends, Request

from theotune_service.embedded.environments import Environments
from theotune_service.queue.cluster import Cluster
from theotune_service.records import Experiment
from theotune_service.settings import Settings
from theotune_service.storage.database import Database
from theotune_service.storage.files import Files
from theotune_service.verdict.standings import Standings


@dataclass
class Context:
    settings: Settings
    database: Database
    files: Files
    standings: Standings
    environments: Environments
    cluster: Cluster | None = None
    """None where the service only reads and queues, and trains nothing."""
    queue_changed: threading.Event = field(default_factory=threading.Event)
    """Wakes the dispatcher."""
    deleted: threading.Event = field(default_factory=threading.Event)
    """Tells the sweeper that an experiment was deleted."""
    chosen: set[str] = field(default_factory=set)
    """The experiments to train, where that is not the whole queue."""
    last_heard: dict[str, float] = field(default_factory=dict)
    """When each attempt's job last reported, on the monotonic clock."""

    @classmethod
    def open(cls, settings: Settings) -> "Context":
        database = Database(settings.database_url)
        files = Files(settings.home / "files")
        return cls(settings, database, files, Standings(database), Environments(settings.home))

    def trains(self, experiment_id: str | None) -> bool:
        """Whether this experiment, or with None the standby, is this service's to train."""
        return self.settings.whole_queue or experiment_id in self.chosen

    def mlflow_link(self, experiment: Experiment, run_id: str | None = None) -> str | None:
        if experiment.mlflow_experiment_id is None:
            return None
        runs = f"/mlflow/#/experiments/{experiment.mlflow_experiment_id}/runs"
        page = f"{runs}/{run_id}" if run_id else runs
        return f"{page}?workflowType=machine_learning"  # or MLflow opens in its mode for traces


async def _context(request: Request) -> Context:
    return request.app.state.context


Service = Annotated[Context, Depends(_context)]
