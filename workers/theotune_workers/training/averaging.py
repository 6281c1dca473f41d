"""The running mean of a trial's iterates."""

from collections.abc import Iterator
from itertools import islice

import torch
from torch import nn
from torch.optim.swa_utils import update_bn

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

    def model(self, batches: Iterator[Batch]) -> nn.Module:
        """The mean as a model, with batch-norm statistics measured for it on training batches."""
        model = self.weights.model
        with torch.no_grad():
            for own, current in zip(model.buffers(), self.iterate.model.buffers(), strict=True):
                own.copy_(current)
        update_bn(islice(batches, BATCH_NORM_BATCHES), model)
        return model
