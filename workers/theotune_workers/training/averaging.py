"""The running mean of a trial's iterates."""

from collections.abc import Iterator
from itertools import islice

import torch
from torch import nn
from torch.optim.swa_utils import update_bn

from theotune_workers.tasks.heartbeat import beat
from theotune_workers.tasks.modes import for_training
from theotune_workers.tasks.workload import Batch
from theotune_workers.training.weights import Weights

BATCH_NORM_BATCHES = 100


class Mean:
    """The mean of every iterate that `add` has seen."""

    def __init__(self, iterate: Weights) -> None:
        self.iterate = iterate
        self.weights = Weights(iterate.model)
        self.count = 0

    def add(self) -> None:
        self.count += 1
        self.weights.vector.lerp_(self.iterate.vector, 1 / self.count)

    def measure(self, batches: Iterator[Batch]) -> None:
        """Make the mean ready to score, with batch-norm statistics measured for it on training batches."""
        model = self.weights.model
        # A forward pass may have moved the parameters off the vector, as `flatten_parameters` does.
        for parameter, home in zip(self.weights.parameters, self.weights.homes, strict=True):
            parameter.data = home
        layers = list(zip(for_training(model).modules(), self.iterate.model.modules(), strict=True))
        _copy_buffers(layers)
        update_bn(_beating(islice(batches, BATCH_NORM_BATCHES)), model)
        # That also resets the layers that the model keeps in eval mode, and measures nothing for them.
        _copy_buffers([(own, current) for own, current in layers if not own.training])


def _beating(batches: Iterator[Batch]) -> Iterator[Batch]:
    for batch in batches:
        yield batch
        beat()


@torch.no_grad()
def _copy_buffers(layers: list[tuple[nn.Module, nn.Module]]) -> None:
    for own, current in layers:
        for target, source in zip(own.buffers(recurse=False), current.buffers(recurse=False), strict=True):
            target.copy_(source)
