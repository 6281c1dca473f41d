"""The one training loop: learners of one seed take each step together, on one shared batch."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from theotune_spaces.schedules import planned_factor
from theotune_workers.tasks.heartbeat import beat
from theotune_workers.tasks.seeding import derive_seed, seed_globals
from theotune_workers.tasks.workload import Batch, Loss, Workload
from theotune_workers.training import mishaps
from theotune_workers.training.lanes import Lanes, Pass
from theotune_workers.training.learner import Learner
from theotune_workers.training.memory import footprint
from theotune_workers.training.precision import autocast
from theotune_workers.training.stack import Stack, can_stack
from theotune_workers.training.stopwatch import Stopwatch
from theotune_workers.training.weights import Weights


class Lockstep:
    """Trains learners side by side. One whose code raises gets a `mishap`, and the others go on."""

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
        return self.train_on(islice(self.workload.batches(torch.Generator().manual_seed(seed)), steps), seed)

    def train_on(self, batches: Iterable[Batch], seed: int) -> list[float]:
        torch.set_flush_denormal(True)  # decaying weights and moments would otherwise slow a CPU manyfold
        self._each(lambda learner: learner.set_training(True))
        self._carried = {}
        watch = Stopwatch[Learner](self.workload.device)
        losses = []
        for step, batch in enumerate(batches):
            if self.workload.task.epochs == 1:  # no epoch follows in which a schedule could act
                for learner in self.learners:
                    learner.rate_factor = planned_factor(learner.options, step, self.workload.steps_per_epoch)
            losses.append(self._step(batch, derive_seed(seed, step), watch))
            beat()
            if all(learner.mishap for learner in self.learners):
                break
        self._each(lambda learner: learner.set_training(False))
        means = torch.stack(losses, dim=1).double().mean(dim=1)
        extremes = torch.stack([learner.weights.vector.abs().max() for learner in self.learners])
        found = means.where(extremes.isfinite(), torch.nan).tolist()  # the epoch's only wait for the device
        for learner in self.learners:
            learner.seconds += watch.seconds(learner)
        return found

    def _step(self, batch: Batch, seed: int, watch: Stopwatch[Learner]) -> Tensor:
        backward = partial(self._backward, batch, seed, self._carried)
        self._carried = {}
        losses = self._stacked_losses(batch, seed, backward) if self._stack else self._losses(backward)
        own, update_seed = (
            dict(zip(self.learners, losses.unbind(), strict=True)),
            derive_seed(seed, "optimizer"),
        )

        def again(learner: Learner) -> Tensor:
            with self._passes() as run:
                return backward(run, learner)

        def update(learner: Learner) -> None:
            learner.step(batch.rate_scale, update_seed, own[learner], again)
            watch.mark(learner)

        watch.mark(None)
        with torch.no_grad():
            self._each(update)
        return losses

    def _stacked_losses(self, batch: Batch, seed: int, backward: Callable[[Pass, Learner], Tensor]) -> Tensor:
        assert self._stack
        seed_globals(seed, self.workload.device)
        self._stack.save_buffers()
        try:
            return self._stack.backward(batch)
        except Exception as error:
            mishaps.spare_the_trial(error)
        # Passes one by one show who raises. With a sound member's values in their rows, the stack goes on.
        losses = self._losses(backward)
        self._stack.restore_buffers()
        sound = [row for row, learner in enumerate(self.learners) if not learner.mishap]
        if not sound:
            return losses
        self._stack.overwrite([row for row in range(len(self.learners)) if row not in sound], sound[0])
        seed_globals(seed, self.workload.device)
        return self._stack.backward(batch)

    def _losses(self, backward: Callable[[Pass, Learner], Tensor]) -> Tensor:
        losses = {}
        with self._passes() as run:
            for learner in self.learners:
                try:
                    if not learner.mishap:
                        losses[learner] = backward(run, learner)
                except Exception as error:
                    again = partial(backward, self._pass, learner)
                    learner.mishap = mishaps.of_model(error, self.workload, learner.weights, again)
        return torch.stack(
            [
                losses[one] if one in losses else one.weights.vector.new_full((), torch.nan)
                for one in self.learners
            ]
        )

    def _passes(self) -> Any:
        return self._lanes.forked() if self._lanes else nullcontext(self._pass)

    def _backward(
        self, batch: Batch, seed: int, carried: dict[Learner, Any], run: Pass, learner: Learner
    ) -> Tensor:
        seed_globals(seed, self.workload.device)
        objective, self._carried[learner] = run(learner.weights, batch, carried.get(learner))
        beat()
        return objective

    def _each(self, work: Callable[[Learner], None]) -> None:
        """Has the optimizer of each sound learner do something."""
        for learner in self.learners:
            try:
                if not learner.mishap:
                    work(learner)
            except Exception as error:
                learner.mishap = mishaps.of_update(error, learner.weights)


def _pass(workload: Workload) -> Pass:
    torch.backends.cudnn.benchmark = workload.compilable or workload.replayable  # where shapes are few
    for_full_batches = workload.loss  # an epoch's short last batch is not worth compiling for
    if workload.compilable and workload.device.type == "cuda":
        # The model is an argument, so one compiled graph serves every learner.
        compiled = torch.compile(workload.loss, dynamic=False)
        for_full_batches = torch._dynamo.config.patch(suppress_errors=True)(compiled)  # else it runs eagerly

    def run(weights: Weights, batch: Batch, carried: Any) -> Loss:
        short = batch.targets is not None and len(batch.targets) < workload.task.batch_size
        with autocast(workload):
            objective, carried = (workload.loss if short else for_full_batches)(weights.model, batch, carried)
        weights.backward(objective)
        return Loss(objective.detach(), carried)

    return run
