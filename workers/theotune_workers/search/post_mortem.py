"""Finding out, on its own node, why a worker died."""

from pathlib import Path

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from theotune_workers.search import faults
from theotune_workers.search.errands import Whereabouts

_NODE_SECONDS = 30


def examine(error: Exception, worker: Whereabouts) -> faults.Fault:
    """The fault behind the error with which Ray reports the end of a worker."""
    if isinstance(error, RayTaskError):  # it gave up by itself
        cause = f"raised {type(error.cause).__name__}, after which its worker could not go on."
        return faults.Fault(kind="crashed", cause=cause, details=error.traceback_str)
    there = NodeAffinitySchedulingStrategy(worker.node, soft=False)
    reading = ray.remote(_read).options(num_cpus=0, scheduling_strategy=there).remote(worker.last_words)
    try:
        words = ray.get(reading, timeout=_NODE_SECONDS)
    except RayError:
        ray.cancel(reading)
        words = None
    return faults.of_death(str(error), worker.pid, words)


def _read(path: str) -> str:
    return Path(path).read_text(errors="replace")
