"""A Ray job that removes, on every node, users' code that no worker has open and the logs of finished jobs.

Usage: python -m theotune_workers.search.sweep JOB_ID...; each is a submission id or Ray's own id of a job.
"""

import logging
import sys
from pathlib import Path

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from theotune_spaces import code_cache, folders

_NODE_SECONDS = 120


def main(*jobs: str) -> None:
    ray.init(logging_level=logging.WARNING)
    sweep = ray.remote(num_cpus=0, max_calls=1)(_sweep_node)
    nodes = [NodeAffinitySchedulingStrategy(n["NodeID"], soft=False) for n in ray.nodes() if n["Alive"]]
    ray.get([sweep.options(scheduling_strategy=node).remote(jobs) for node in nodes], timeout=_NODE_SECONDS)


def _sweep_node(jobs: tuple[str, ...]) -> None:
    code_cache.drop_idle(folders.home())
    context = ray.get_runtime_context()
    logs = Path(context.get_temp_dir(), context.get_session_name(), "logs")
    for job in jobs:
        for pattern in (f"job-driver-{job}.log*", f"worker-*-{job}-*"):
            for log in logs.glob(pattern):
                log.unlink(missing_ok=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
