"""A model whose trainable parameters are views of one vector."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from theotune_workers.tasks.copying import copy_model
from theotune_workers.tasks.seeding import derive_seed, seed_globals
from theotune_workers.tasks.workload import Workload


def initial_model(workload: Workload, seed: int) -> nn.Module:
    seed_globals(derive_seed(seed, "weights"), workload.device)
    model = workload.converted(workload.model())
    if not trainable(model):
        raise ValueError("The task's model has no parameter to train.")
    if names := [name for name, tensor in trainable(model).items() if tensor.is_complex()]:
        raise ValueError(
            f"The parameter {names[0]} is complex. Keep it as real pairs, and use torch.view_as_complex."
        )
    return model


def trainable(model: nn.Module) -> dict[str, nn.Parameter]:
    return {name: tensor for name, tensor in model.named_parameters() if tensor.requires_grad}


def views(vectors: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    """Cut the last dimension into views with the shapes and memory formats of `like`."""
    parts = vectors.split([tensor.numel() for tensor in like], dim=-1)
    return [
        part.as_strided((*part.shape[:-1], *tensor.shape), (*part.stride()[:-1], *tensor.stride()))
        for part, tensor in zip(parts, like, strict=True)
    ]


def copy_to_host(state: dict[str, Any]) -> dict[str, Any]:
    """A model's state, free of the memory that it shares with its pack, which `torch.save` would write."""
    return {
        name: value.to("cpu", copy=True) if isinstance(value, Tensor) else value
        for name, value in state.items()
    }


class Weights:
    """A copy of a model, with its parameters in `vector` and their gradients in `gradient`."""

    def __init__(self, model: nn.Module) -> None:
        self.model = copy_model(model)
        self.parameters = list(trainable(self.model).values())
        self._frozen = {name: p for name, p in self.model.named_parameters() if not p.requires_grad}
        self.unused: frozenset[int] = frozenset()
        """The places, in `parameters`, of those that the last pass did not use. Their gradient is zeros."""
        self.sparse: dict[int, Tensor] = {}
        """By place, the last pass's sparse gradients as they came."""
        size = sum(tensor.numel() for tensor in self.parameters)
        self.move(self.parameters[0].new_empty(size), self.parameters[0].new_zeros(size))

    def move(self, vector: Tensor, gradient: Tensor) -> None:
        """Keep the weights and their gradients in this memory from now on."""
        self.vector, self.gradient = vector, gradient
        self.homes, self.gradients = views(vector, self.parameters), views(gradient, self.parameters)
        reclaim(self.parameters, self.homes)

    def check_frozen(self) -> None:
        if names := [name for name, parameter in self._frozen.items() if parameter.requires_grad]:
            raise ValueError(
                f"Task: the model has unfrozen {names[0]}, which no optimizer holds. Let it begin trainable, "
                "and freeze it in `forward` or detach its output until its time comes."
            )

    def backward(self, objective: Tensor) -> None:
        """Set `gradient`, `unused` and `sparse`."""
        objective.backward()
        self.unused = frozenset(place for place, p in enumerate(self.parameters) if p.grad is None)
        self.sparse = {
            n: p.grad for n, p in enumerate(self.parameters) if p.grad is not None and p.grad.is_sparse
        }
        found = [torch.zeros_like(p) if p.grad is None else p.grad.to_dense() for p in self.parameters]
        torch._foreach_copy_(self.gradients, found)
        for parameter in self.parameters:
            parameter.grad = None
        reclaim(self.parameters, self.homes)  # cuDNN's recurrent layers move their weights


def reclaim(parameters: Sequence[Tensor], homes: Sequence[Tensor]) -> None:
    """Bring each parameter that lies elsewhere to its home, with its values."""
    for parameter, home in zip(parameters, homes, strict=True):
        if parameter.data_ptr() != home.data_ptr():
            parameter.data = home.copy_(parameter.detach())
