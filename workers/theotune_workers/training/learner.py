"""What one trial trains: its weights, its optimizer and the mean of its iterates."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from theotune_spaces.spec import Params, Training, is_own
from theotune_workers.optimizers.noise import Noise
from theotune_workers.tasks.workload import Workload
from theotune_workers.training.attributes import changed, restore
from theotune_workers.training.averaging import Mean
from theotune_workers.training.mishaps import Mishap
from theotune_workers.training.saving import from_pickle, to_pickle
from theotune_workers.training.updates import Update
from theotune_workers.training.weights import Weights, copy_to_host


class Learner:
    """Takes one trial's steps: it schedules the rate, clips the gradient, updates and averages."""

    def __init__(self, model: nn.Module, use: str, own: Params, options: Training, noise: Noise) -> None:
        self.options = options
        self.weights = Weights(model)
        self.update = Update.of(self.weights, use, own, options.weight_decay, noise)
        self.mean: Mean | None = None
        self.rate_factor = 1.0
        """The schedule's multiplier of the initial rate."""
        self.mishap: Mishap | None = None
        """What its code raised. It takes no step after that."""
        self.seconds = 0.0
        """The time of its updates, which is its own, while a pack shares that of its passes."""
        self._origin = model
        self._setting = use, own, options, noise
        self._initial_rates = [_plain(group.get("lr")) for group in self.update.optimizer.param_groups]
        self._applied_factor = 1.0

    @property
    def rate(self) -> float:
        """The scheduled learning rate, or 0 for an optimizer that has none."""
        return float(self._unscheduled_rates()[0] or 0.0) * self.rate_factor

    @property
    def scored(self) -> Weights:
        """The weights that stand for the trial: the mean of its iterates once there is one."""
        return self.mean.weights if self.mean else self.weights

    def move(self, vector: Tensor, gradient: Tensor) -> None:
        """Take up a row of a stack."""
        self.weights.move(vector, gradient)
        self.update.moved()

    def step(
        self, rate_scale: float, seed: int, loss: Tensor, backward: Callable[["Learner"], Tensor]
    ) -> None:
        """Clip the gradient, then let the optimizer decay and update the weights. Call it in `no_grad`."""

        def recompute() -> Tensor:
            with torch.enable_grad():
                objective = backward(self)
            self._clip()
            return objective

        self._set_rate(self.rate_factor * rate_scale)
        self._clip()
        self.update.step(loss, recompute, seed)
        if self.mean:
            self.mean.add()

    def set_training(self, training: bool) -> None:
        self.weights.check_frozen()
        self.weights.model.train(training)
        self.update.set_training(training)

    def start_averaging(self) -> None:
        self.mean = self.mean or Mean(self.weights)

    def state(self) -> dict[str, Any]:
        return {
            "model": copy_to_host(self.weights.model.state_dict()),
            "optimizer": self.update.state(),
            "applied_factor": self._applied_factor,
            "mean": self.mean and (self.mean.weights.vector, self.mean.count),
        }

    def checkpoint(self, workload: Workload) -> dict[str, Any]:
        """The state, with what a user's model keeps outside its `state_dict`."""
        if not is_own(workload.task.name):
            return self.state()
        return self.state() | {"attributes": to_pickle(changed(self.weights.model, self._origin))}

    def load(self, state: dict[str, Any]) -> None:
        if "attributes" in state:
            restore(self.weights.model, from_pickle(state["attributes"]))
        self.weights.model.load_state_dict(state["model"])
        self.update.load(state["optimizer"])
        self._applied_factor = state["applied_factor"]
        if state["mean"]:
            self.mean = Mean(self.weights)
            vector, self.mean.count = state["mean"]
            self.mean.weights.vector.copy_(vector)

    def fork(self) -> "Learner":
        """An independent learner at the same point."""
        twin = Learner(self.weights.model, *self._setting)
        twin.load(copy.deepcopy(self.state()))
        return twin

    def _unscheduled_rates(self) -> list[float | None]:
        """Each group's rate without the schedule: as it began, unless the optimizer has changed it since."""
        groups = self.update.optimizer.param_groups
        rates = zip(self._initial_rates, (_plain(group.get("lr")) for group in groups), strict=False)
        factor = self._applied_factor
        return [
            first if first is None or now is None or not factor or now == first * factor else now / factor
            for first, now in rates
        ]

    def _set_rate(self, factor: float) -> None:
        if factor != self._applied_factor:
            for group, rate in zip(
                self.update.optimizer.param_groups, self._unscheduled_rates(), strict=False
            ):
                if rate is not None:
                    group["lr"] = rate * factor
            self._applied_factor = factor

    def _clip(self) -> None:
        if self.options.clip is not None:
            gradient = self.weights.gradient
            gradient.mul_((self.options.clip / (torch.linalg.vector_norm(gradient) + 1e-6)).clamp(max=1))


def _plain(rate: Any) -> float | None:
    return None if rate is None else float(rate)
