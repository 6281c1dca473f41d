"""A trial's optimizer at work on its weights: a built-in one on views of them, or the user's on a copy."""

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from pickle import PicklingError
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import SGD, Optimizer

from theotune_spaces.optimizers import OPTIMIZERS
from theotune_spaces.spec import Params, is_own
from theotune_workers.optimizers.arguments import parts, step_with, takes_closure
from theotune_workers.optimizers.build import build_optimizer
from theotune_workers.optimizers.noise import Noise
from theotune_workers.tasks.seeding import seed_globals
from theotune_workers.training.saving import from_pickle, to_pickle
from theotune_workers.training.weights import Weights, views

Build = Callable[[list[Tensor]], Optimizer]


class Update(ABC):
    optimizer: Optimizer

    @staticmethod
    def of(weights: Weights, use: str, own: Params, weight_decay: float, noise: Noise) -> "Update":
        build = partial(build_optimizer, use, own=own, weight_decay=weight_decay, noise=noise)
        return (
            OwnUpdate(weights, build) if is_own(use) else BuiltIn(weights, build, OPTIMIZERS[use].elementwise)
        )

    @abstractmethod
    def step(self, loss: Tensor, recompute: Callable[[], Tensor], seed: int) -> None:
        """Update the weights from their gradient. `recompute` takes it again, and gives the new loss."""

    @abstractmethod
    def state(self) -> Any:
        """All that the optimizer remembers."""

    @abstractmethod
    def load(self, state: Any) -> None:
        """Go on from a state. The weights are already loaded."""

    def moved(self) -> None:  # noqa: B027
        """The weights lie in other memory now."""

    def set_training(self, training: bool) -> None:  # noqa: B027
        """Switch an optimizer that has weights of its own to evaluate, as schedule-free ones do."""


class BuiltIn(Update):
    """Steps all weights as one vector where shapes play no part, until a step leaves some of them unused."""

    def __init__(self, weights: Weights, build: Build, as_vector: bool) -> None:
        self._weights, self._build = weights, build
        self._start(as_vector)

    def step(self, loss: Tensor, recompute: Callable[[], Tensor], seed: int) -> None:
        if self._weights.unused != self._unused:
            if self._as_vector:
                self._split()
            self.moved()
        self._bare_step(self.optimizer)

    def state(self) -> Any:
        return self.optimizer.state_dict()

    def load(self, state: Any) -> None:
        if len(state["param_groups"][0]["params"]) != len(self._parameters):
            self._start(as_vector=False)
        self.optimizer.load_state_dict(state)

    def moved(self) -> None:
        weights = self._weights
        self._unused = frozenset() if self._as_vector else weights.unused
        for place, (parameter, (home, gradient)) in enumerate(
            zip(self._parameters, self._homes(), strict=True)
        ):
            parameter.data, parameter.grad = home, None if place in self._unused else gradient

    def _start(self, as_vector: bool) -> None:
        self._as_vector = as_vector
        self._parameters: list[Tensor] = [nn.Parameter(home) for home, _ in self._homes()]
        self.moved()
        self.optimizer = self._build(self._parameters)
        # The hooks and profiler marks around `step` cost as much as SGD does on a small model.
        self._bare_step = inspect.unwrap(type(self.optimizer).step)

    def _homes(self) -> list[tuple[Tensor, Tensor]]:
        weights = self._weights
        if self._as_vector:
            return [(weights.vector, weights.gradient)]
        return list(zip(weights.homes, weights.gradients, strict=True))

    def _split(self) -> None:
        """Go on tensor by tensor, each with its part of the vector's state."""
        saved, tensors = self.state(), self._weights.parameters
        states: dict[int, dict[str, Any]] = {}
        for name, value in saved["state"].get(0, {}).items():
            spread = isinstance(value, Tensor) and value.shape == self._weights.vector.shape
            for place, part in enumerate(views(value, tensors) if spread else [value] * len(tensors)):
                states.setdefault(place, {})[name] = (
                    part.clone() if torch.is_tensor(part) else copy.copy(part)
                )
        group = saved["param_groups"][0] | {"params": list(range(len(tensors)))}
        if isinstance(self.optimizer, SGD):
            group["fused"] = False  # that kernel needs momentum for all tensors or for none
        self._start(as_vector=False)
        self.optimizer.load_state_dict({"state": states, "param_groups": [group]})


class OwnUpdate(Update):
    """Gives the user's class what a plain loop would: contiguous tensors, new gradients and a closure."""

    def __init__(self, weights: Weights, build: Build) -> None:
        self._weights, self._build = weights, build
        self._parameters: list[Tensor] = [
            nn.Parameter(home.clone(memory_format=torch.contiguous_format)) for home in weights.homes
        ]
        for parameter, original in zip(self._parameters, weights.parameters, strict=True):
            vars(parameter).update(vars(original))  # marks such as `_no_weight_decay`
        self._refuses_closure: bool | None = None
        """Known after the first step."""
        self.optimizer = build(self._parameters)
        self._give_weights()

    def step(self, loss: Tensor, recompute: Callable[[], Tensor], seed: int) -> None:
        calls = 0

        def closure() -> Tensor:
            """The first call, at the weights that the step began with, needs no pass of its own."""
            nonlocal calls
            calls += 1
            if calls == 1 and all(map(torch.equal, self._parameters, self._weights.homes)):
                # What the optimizer has made of the gradients stays, unless it has cleared them.
                if not any(one.grad is not None and one.grad.to_dense().any() for one in self._parameters):
                    self._take_gradients()
                return loss
            self._give_weights()
            found = recompute()
            self._take_gradients()
            return found

        seed_globals(seed, self._weights.vector.device)
        self._take_weights()  # a forward pass may change them, as an embedding's `max_norm` does
        self._take_gradients()
        try:
            step_with(None if self._refuses_closure else closure, self.optimizer)
        except (AssertionError, NotImplementedError):
            if calls or self._refuses_closure is not None or not takes_closure(self.optimizer):
                raise
            self._refuses_closure = True  # as by `assert closure is None`
            self.optimizer.step()
        self._refuses_closure = bool(self._refuses_closure)
        self._give_weights()

    def state(self) -> Any:
        """The whole object, since many keep counts and buffers where `state_dict` does not look."""
        try:
            return to_pickle((self.optimizer, self._parameters, list(map(id, self._parameters))))
        except (TypeError, PicklingError) as error:
            raise TypeError(f"{type(self.optimizer).__name__} cannot be resumed: {error}.") from error

    def load(self, state: Any) -> None:
        if isinstance(state, dict):  # format 1
            self._take_weights()
            self.optimizer.load_state_dict(state)
        else:
            self.optimizer, self._parameters, ids = from_pickle(state)
            _renumber(self.optimizer, dict(zip(ids, map(id, self._parameters), strict=True)))

    def set_training(self, training: bool) -> None:
        if callable(switch := getattr(self.optimizer, "train" if training else "eval", None)):
            self._take_weights()
            switch()
            self._give_weights()

    def _take_weights(self) -> None:
        torch._foreach_copy_([parameter.data for parameter in self._parameters], self._weights.homes)

    def _give_weights(self) -> None:
        torch._foreach_copy_(self._weights.homes, [parameter.data for parameter in self._parameters])

    def _take_gradients(self) -> None:
        weights = self._weights
        for place, (parameter, gradient) in enumerate(zip(self._parameters, weights.gradients, strict=True)):
            if place in weights.unused:
                parameter.grad = None
            elif place in weights.sparse and self._takes_sparse:
                parameter.grad = gradient.sparse_mask(weights.sparse[place].coalesce())
            else:
                parameter.grad = gradient.clone(memory_format=torch.contiguous_format)

    @cached_property
    def _takes_sparse(self) -> bool:
        """A class that refuses sparse gradients gets them dense."""
        table = nn.Parameter(self._weights.vector.new_ones(4, 2))
        table.grad = torch.ones_like(table).to_sparse(1)
        try:
            self._build([table]).step()
        except Exception:
            return False
        return True


def _renumber(optimizer: Optimizer, ids: dict[int, int]) -> None:
    """Brings up to date the dictionaries and sets in which an optimizer files parameters by their `id`."""
    for held in (value for part in parts(optimizer) for value in vars(part).values()):
        if isinstance(held, dict | set) and any(type(key) is int and key in ids for key in held):
            keys = [ids.get(key, key) for key in held]
            renumbered: Any = list(zip(keys, held.values(), strict=True)) if isinstance(held, dict) else keys
            held.clear()
            held.update(renumbered)
