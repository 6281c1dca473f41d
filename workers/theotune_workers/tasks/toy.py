"""The one-dimensional problem of section 2 of the paper, whose gradient grows like θ²⁹."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from theotune_spaces.spec import TaskSpec
from theotune_workers.tasks.workload import Batch, Evaluation, HeldOut, Loss, Workload

START = 5.0
MEAN_WEIGHT = 1.75  # c is 2 for X ≤ 1, which is three quarters of (−2, 2), and 1 otherwise


class Point(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.theta = nn.Parameter(torch.tensor([START]))

    def forward(self, weight: Tensor | float) -> Tensor:
        distance = self.theta.abs()
        return (weight * torch.where(distance <= 1, distance**2, 2 * distance - 1) + distance**30).mean()


class Toy(Workload):
    """Minimise E[c·h(θ) + θ³⁰], where h is θ² up to |θ| = 1 and linear beyond. The optimum is 0."""

    metric = "distance"
    direction = "minimize"
    fingerprint = "uniform(-2, 2)"
    steps_per_epoch = 10
    official = True
    stackable = True
    cheap = True
    scored_at_end = True

    def __init__(self, task: TaskSpec, device: torch.device) -> None:
        super().__init__(task, device)
        self.examples = {"train": self.steps_per_epoch * task.batch_size, "validation": 0, "test": 0}

    def model(self) -> nn.Module:
        return Point()

    def batches(self, generator: torch.Generator) -> Iterator[Batch]:
        draws = 4 * torch.rand(self.steps_per_epoch, self.task.batch_size, generator=generator) - 2
        for weights in (1 + (draws <= 1)).to(self.device, self.dtype):
            yield Batch(weights, None)

    def loss(self, model: nn.Module, batch: Batch, carried: Any) -> Loss:
        return Loss(model(batch.inputs))

    def evaluate(self, models: Sequence[nn.Module], split: HeldOut) -> list[Evaluation]:
        return [
            Evaluation(abs(float(model.get_parameter("theta"))), float(model(MEAN_WEIGHT)))
            for model in models
        ]
