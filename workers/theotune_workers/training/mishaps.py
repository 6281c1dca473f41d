"""Whose fault an exception is: the pack's, a trial's code's, or that of weights that have blown up."""

import traceback
from collections.abc import Callable
from typing import NamedTuple

import torch

from theotune_workers.tasks.workload import Workload
from theotune_workers.training.allocator import is_out_of_memory
from theotune_workers.training.weights import Weights, initial_model


class Mishap(NamedTuple):
    error: Exception
    diverged: bool

    @property
    def text(self) -> str:
        return "".join(traceback.format_exception(self.error))


def spare_the_trial(error: Exception) -> None:
    """Raises an error again if no one trial can be blamed for it."""
    if is_out_of_memory(error) or isinstance(error, torch.AcceleratorError):
        raise error


def of_update(error: Exception, weights: Weights) -> Mishap:
    """An optimizer that chokes on values that are not finite has diverged."""
    spare_the_trial(error)
    squares = (tensor.square().sum() for tensor in (weights.vector, weights.gradient))
    return Mishap(error, diverged=not all(square.isfinite() for square in squares))


def of_model(error: Exception, workload: Workload, weights: Weights, again: Callable[[], object]) -> Mishap:
    """A model has diverged if it raises at its weights, and not at initial ones. Its weights are lost."""
    spare_the_trial(error)
    if not weights.vector.isfinite().all() or any(buffer.isnan().any() for buffer in weights.model.buffers()):
        return Mishap(error, diverged=True)
    if _succeeds(again):
        return Mishap(error, diverged=False)
    weights.vector.copy_(Weights(initial_model(workload, 0)).vector)
    return Mishap(error, diverged=_succeeds(again))


def _succeeds(attempt: Callable[[], object]) -> bool:
    try:
        attempt()
    except Exception:
        return False
    return True
