"""Tune optimizers fairly, and learn whether the gap between them is real."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from theotune.client import Client, ServiceError
    from theotune_workers.optimizers.theopoula import TheoPouLa
    from theotune_workers.tasks.custom import Task

__all__ = ["Client", "ServiceError", "Task", "TheoPouLa"]

# Imported on first use, so that the command line never waits for torch.
_HOMES = {
    "Client": "theotune.client",
    "ServiceError": "theotune.client",
    "Task": "theotune_workers.tasks.custom",
    "TheoPouLa": "theotune_workers.optimizers.theopoula",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'theotune' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
