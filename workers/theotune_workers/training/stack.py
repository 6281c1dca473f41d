"""One batched forward and backward pass for several copies of a small model."""

import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from theotune_workers.tasks.seeding import seed_globals
from theotune_workers.tasks.workload import Batch, Workload
from theotune_workers.training.precision import autocast, precision
from theotune_workers.training.weights import Weights, initial_model, trainable, views

MOST_PARAMETERS = 500_000  # past this, arithmetic outweighs the overhead that stacking saves
_ALIGNMENT = 16  # elements; BLAS rounds differently by alignment, so every row starts on a cache line
_verdicts: WeakKeyDictionary[Workload, bool] = WeakKeyDictionary()


class Stack:
    """Weights, gradients and buffers with one row for each member. Members then move into their `rows`."""

    def __init__(self, workload: Workload, members: Sequence[Weights]) -> None:
        first = members[0]
        size = len(first.vector)
        vectors, gradients = first.vector.new_zeros(2, len(members), size + -size % _ALIGNMENT)[..., :size]
        self.rows = list(zip(vectors, gradients, strict=True))
        self._workload = workload
        self._objective = _Objective(workload, first.model)
        self._leaves = [view.detach().requires_grad_() for view in views(vectors, first.parameters)]
        self._gradients = views(gradients, first.parameters)
        self._tensors = dict(zip(trainable(self._objective), self._leaves, strict=True))
        for name, *buffers in zip(
            dict(self._objective.named_buffers()), *(one.model.buffers() for one in members), strict=True
        ):
            self._tensors[name] = torch.stack(buffers)
            for buffer, row in zip(buffers, self._tensors[name], strict=True):
                buffer.data = row

    def backward(self, batch: Batch) -> Tensor:
        """Set every member's gradient, and return their losses."""

        def loss(tensors: dict[str, Tensor], inputs: Tensor) -> Tensor:
            with _WeightFirst():
                return torch.func.functional_call(self._objective, tensors, (inputs, batch.targets))

        # Shared inputs would merge the members' products into one, whose rounding depends on their number.
        inputs = batch.inputs.expand(len(self.rows), *batch.inputs.shape)
        with autocast(self._workload):
            losses = torch.vmap(loss, randomness="same")(self._tensors, inputs)
        found = torch.autograd.grad(losses.sum(), self._leaves, materialize_grads=True)
        torch._foreach_copy_(self._gradients, found)
        return losses.detach()


class _Objective(nn.Module):
    def __init__(self, workload: Workload, model: nn.Module) -> None:
        super().__init__()
        self.workload, self.model = workload, model

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        return self.workload.loss(self.model, Batch(inputs, targets), None).objective


class _WeightFirst(TorchFunctionMode):
    """Computes linear layers as (W·xᵀ)ᵀ, so that W's gradient arrives in W's layout, not transposed."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is nn.functional.linear and len(args) == 3 and args[0].ndim == args[1].ndim == 2:
            inputs, weight, bias = args
            product = torch.mm(weight, inputs.T)
            return (product if bias is None else product.add_(bias[:, None])).T
        return func(*args, **(kwargs or {}))


def can_stack(workload: Workload) -> bool:
    """Whether the model is small, and a stack of it does just what it does alone. No timing decides it."""
    if workload not in _verdicts:
        _verdicts[workload] = workload.stackable and _stacks_faithfully(workload)
    return _verdicts[workload]


def _stacks_faithfully(workload: Workload) -> bool:
    model = initial_model(workload, 0).train()
    if sum(tensor.numel() for tensor in model.parameters()) > MOST_PARAMETERS:
        return False
    batch = next(workload.batches(torch.Generator().manual_seed(0)))
    alone, members = Weights(model), [Weights(model), Weights(model)]
    before = _attributes(alone.model)
    seed_globals(0, workload.device)
    with autocast(workload):
        objective = workload.loss(alone.model, batch, None).objective
    alone.backward(objective)
    after = _attributes(alone.model)
    if len(before) != len(after) or any(map(operator.is_not, before, after)):
        return False  # it keeps state in Python, where a stack would run the first member's code alone
    try:
        stack = Stack(workload, members)
        for member, row in zip(members, stack.rows, strict=True):
            member.move(*row)
        seed_globals(0, workload.device)
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "There is a performance drop")  # vmap would loop
            stack.backward(batch)
    except Exception:  # the model runs alone, so this is one of vmap's many ways to refuse
        return False
    expected, found = ([one.gradient, *one.model.buffers()] for one in (alone, members[1]))
    tolerance = 0.05 if precision(workload) == "bfloat16" else 1e-3
    return all(
        (a.double() - b.double()).norm() <= tolerance * a.double().norm()
        for a, b in zip(expected, found, strict=True)
    )


def _attributes(model: nn.Module) -> list[Any]:
    return [value for module in model.modules() for value in vars(module).values()]
