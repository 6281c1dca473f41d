"""What one trial trains: its weights, its optimizer and the mean of its iterates."""

import copy
import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from theotune_spaces.optimizers import OPTIMIZERS
from theotune_spaces.spec import Params, Training, is_own
from theotune_workers.optimizers.build import build_optimizer
from theotune_workers.optimizers.noise import Noise
from theotune_workers.tasks.seeding import seed_globals
from theotune_workers.training.averaging import Mean
from theotune_workers.training.weights import Weights, copy_to_host, reclaim


class Learner:
    def __init__(self, model: nn.Module, use: str, own: Params, options: Training, noise: Noise) -> None:
        self.options = options
        self.weights = Weights(model)
        self.mean: Mean | None = None
        self.rate_factor = 1.0
        """The schedule's multiplier of the initial rate."""
        self.error: Exception | None = None
        """What the optimizer raised. It takes no step after that."""
        self._setting = use, own, options, noise
        self._foreign = is_own(use)
        self._flat = not self._foreign and OPTIMIZERS[use].elementwise
        self._parameters: list[Tensor] = [nn.Parameter(home) for home in self._homes()]
        self._attach_gradients()
        self.optimizer = build_optimizer(use, self._parameters, own, options.weight_decay, noise)
        # The hooks and profiler marks around `step` cost as much as SGD does on a small model.
        self._bare_step = inspect.unwrap(type(self.optimizer).step)
        self._initial_rates = [group.get("lr") for group in self.optimizer.param_groups]
        self._applied_factor = 1.0

    @property
    def rate(self) -> float:
        """The scheduled learning rate, or 0 for an optimizer that has none."""
        return float(self._initial_rates[0] or 0.0) * self.rate_factor

    def move(self, vector: Tensor, gradient: Tensor) -> None:
        """Take up a row of a stack."""
        self.weights.move(vector, gradient)
        for parameter, home in zip(self._parameters, self._homes(), strict=True):
            parameter.data = home
        self._attach_gradients()

    def step(self, rate_scale: float, seed: int, recompute: Callable[["Learner"], Tensor]) -> None:
        """Clip the gradient, then let the optimizer decay and update the weights. Call it in `no_grad`."""
        self._set_rate(self.rate_factor * rate_scale)
        self._clip()
        if self._foreign:
            self._foreign_step(seed, recompute)
        else:
            self._bare_step(self.optimizer)
        if self.mean:
            self.mean.add()

    def set_training(self, training: bool) -> None:
        """Switch the model, and an optimizer that has weights of its own to evaluate (schedule-free ones)."""
        self.weights.model.train(training)
        if self._foreign and callable(
            switch := getattr(self.optimizer, "train" if training else "eval", None)
        ):
            switch()
            reclaim(self._parameters, self.weights.homes)

    def start_averaging(self) -> None:
        self.mean = self.mean or Mean(self.weights)

    def state(self) -> dict[str, Any]:
        return {
            "model": copy_to_host(self.weights.model.state_dict()),
            "optimizer": self.optimizer.state_dict(),
            "applied_factor": self._applied_factor,
            "mean": self.mean and (self.mean.weights.vector, self.mean.count),
        }

    def load(self, state: dict[str, Any]) -> None:
        self.weights.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])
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

    def _homes(self) -> list[Tensor]:
        return [self.weights.vector] if self._flat else self.weights.homes

    def _attach_gradients(self) -> None:
        gradients = [self.weights.gradient] if self._flat else self.weights.gradients
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            # Users' optimizers may keep a gradient for later, as they safely could in a plain loop.
            parameter.grad = gradient.clone() if self._foreign else gradient

    def _set_rate(self, factor: float) -> None:
        if factor != self._applied_factor:
            self._applied_factor = factor
            for group, rate in zip(self.optimizer.param_groups, self._initial_rates, strict=True):
                if rate is not None:
                    group["lr"] = rate * factor

    def _clip(self) -> None:
        if self.options.clip is not None:
            gradient = self.weights.gradient
            gradient.mul_((self.options.clip / (torch.linalg.vector_norm(gradient) + 1e-6)).clamp(max=1))

    def _foreign_step(self, seed: int, recompute: Callable[["Learner"], Tensor]) -> None:
        """A user's optimizer may draw random numbers, assign to `.data`, or need a closure."""

        def closure() -> Tensor:
            reclaim(self._parameters, self.weights.homes)
            with torch.enable_grad():
                objective = recompute(self)
            self._clip()
            self._attach_gradients()
            return objective

        seed_globals(seed, self.weights.vector.device)
        self._attach_gradients()
        if self._needs_closure:
            self.optimizer.step(closure)  # type: ignore[arg-type]
        else:
            self.optimizer.step()
        reclaim(self._parameters, self.weights.homes)

    @functools.cached_property
    def _needs_closure(self) -> bool:
        closure = inspect.signature(self.optimizer.step).parameters.get("closure")
        return closure is not None and closure.default is closure.empty
