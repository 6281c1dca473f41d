"""The one training loop: learners of one seed take each step together, on one shared batch."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn

from theotune_workers.tasks.heartbeat import beat
from theotune_workers.tasks.seeding import derive_seed, seed_globals
from theotune_workers.tasks.workload import Batch, Evaluation, HeldOut, Loss, Workload
from theotune_workers.training.lanes import Lanes, Pass
from theotune_workers.training.learner import Learner
from theotune_workers.training.memory import footprint
from theotune_workers.training.precision import autocast
from theotune_workers.training.stack import Stack, can_stack
from theotune_workers.training.weights import Weights


class Lockstep:
    def __init__(self, workload: Workload, learners: Sequence[Learner]) -> None:
        self.workload = workload
        self.learners = learners
        self._pass = _pass(workload)
        self._stack = self._lanes = None
        members = [learner.weights for learner in learners]
        if can_stack(workload):
            self._stack = Stack(workload, members)
            for learner, row in zip(learners, self._stack.rows, strict=True):
                learner.move(*row)
        elif workload.device.type == "cuda" and footprint(workload).lanes:
            self._lanes = Lanes(self._pass, members, footprint(workload).lanes)
        self._carried: dict[Learner, Any] = {}

    def train(self, seed: int, steps: int | None = None) -> list[float]:
        """Train for an epoch, or its first steps. Gives each mean loss, NaN where weights are not finite."""
        torch.set_flush_denormal(True)  # decaying weights and moments would otherwise slow a CPU manyfold
        for learner in self.learners:
            learner.set_training(True)
        self._carried = {}
        losses = [
            self._step(batch, derive_seed(seed, step))
            for step, batch in enumerate(islice(self.workload.batches(_generator(seed)), steps))
        ]
        for learner in self.learners:
            learner.set_training(False)
        means = torch.stack(losses, dim=1).double().mean(dim=1)
        extremes = torch.stack([learner.weights.vector.abs().max() for learner in self.learners])
        return means.where(extremes.isfinite(), torch.nan).tolist()  # the epoch's only wait for the device

    def _step(self, batch: Batch, seed: int) -> Tensor:
        backward = partial(self._backward, batch, seed, self._carried)
        self._carried = {}
        if self._stack:
            seed_globals(seed, self.workload.device)
            losses = self._stack.backward(batch)
        else:
            losses = backward(self.learners)
        self._update(batch, derive_seed(seed, "optimizer"), lambda learner: backward([learner])[0])
        beat()
        return losses

    @torch.no_grad()
    def _update(self, batch: Batch, seed: int, backward: Callable[[Learner], Tensor]) -> None:
        for learner in self.learners:
            if learner.error is None:
                try:
                    learner.step(batch.rate_scale, seed, backward)
                except torch.OutOfMemoryError:
                    raise
                except Exception as error:
                    learner.error = error

    def _backward(
        self, batch: Batch, seed: int, carried: dict[Learner, Any], learners: Sequence[Learner]
    ) -> Tensor:
        losses = []
        with self._lanes.forked() if self._lanes else nullcontext(self._pass) as run:
            for learner in learners:
                seed_globals(seed, self.workload.device)
                objective, self._carried[learner] = run(learner.weights, batch, carried.get(learner))
                losses.append(objective)
        return torch.stack(losses)


def _pass(workload: Workload) -> Pass:
    torch.backends.cudnn.benchmark = workload.compilable or workload.replayable  # where shapes are few
    for_full_batches = workload.loss  # an epoch's short last batch is not worth compiling for
    if workload.compilable and workload.device.type == "cuda":
        # The model is an argument, so one compiled graph serves every learner.
        compiled = torch.compile(workload.loss, dynamic=False)
        for_full_batches = torch._dynamo.config.patch(suppress_errors=True)(compiled)  # else it runs eagerly

    def run(weights: Weights, batch: Batch, carried: Any) -> Loss:
        loss = workload.loss if len(batch.targets) < workload.task.batch_size else for_full_batches
        with autocast(workload):
            objective, carried = loss(weights.model, batch, carried)
        weights.backward(objective)
        return Loss(objective.detach(), carried)

    return run


def scored_model(workload: Workload, learner: Learner, seed: int) -> nn.Module:
    """The model that stands for a learner: the mean of its iterates once there is one."""
    if learner.mean is None:
        return learner.weights.model
    seed_globals(derive_seed(seed, "mean"), workload.device)
    with autocast(workload):
        return learner.mean.model(workload.batches(_generator(seed)))


def evaluate(workload: Workload, models: Sequence[nn.Module], split: HeldOut) -> list[Evaluation]:
    if not models:
        return []
    seed_globals(0, workload.device)
    with torch.no_grad(), autocast(workload):
        return workload.evaluate([model.eval() for model in models], split)


def _generator(seed: int) -> torch.Generator:
    return torch.Generator().manual_seed(seed)
