"""One batched forward and backward pass for several copies of a small model."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from theotune_workers.tasks.digests import Digest
from theotune_workers.tasks.modes import for_training
from theotune_workers.tasks.seeding import seed_globals
from theotune_workers.tasks.workload import Batch, Workload
from theotune_workers.training.attributes import attributes
from theotune_workers.training.memory import footprint
from theotune_workers.training.precision import autocast, precision
from theotune_workers.training.replay import Replayed, as_tape
from theotune_workers.training.weights import Weights, initial_model, views

# Weights and activations of one trial. Past this, arithmetic outweighs the overhead that stacking saves.
_SMALL_BYTES = {"cpu": 2**19, "cuda": 2**24}
_ALIGNMENT = 16  # elements; BLAS rounds differently by alignment, so every row starts on a cache line
_verdicts: WeakKeyDictionary[Workload, bool] = WeakKeyDictionary()


class Stack:
    """Weights, gradients and buffers with one row for each member. Members then move into their `rows`."""

    def __init__(self, workload: Workload, members: Sequence[Weights]) -> None:
        first = members[0]
        size = len(first.vector)
        vectors, gradients = first.vector.new_zeros(2, len(members), size + -size % _ALIGNMENT)[..., :size]
        self.rows = list(zip(vectors, gradients, strict=True))
        self._workload, self._members, self._model = workload, members, first.model
        self._leaves = [view.detach().requires_grad_() for view in views(vectors, first.parameters)]
        self._gradients = views(gradients, first.parameters)
        taped = workload.replayable and workload.device.type == "cpu"
        self._replayed = Replayed(as_tape) if taped else None
        self._buffers = []
        for buffers in zip(*(member.model.buffers() for member in members), strict=True):
            self._buffers.append(torch.stack(buffers))
            for buffer, row in zip(buffers, self._buffers[-1], strict=True):
                buffer.data = row
        self._vectors, self._saved = vectors, [buffer.clone() for buffer in self._buffers]
        self._originals = [*first.parameters, *first.model.buffers()]
        positions = {id(tensor): position for position, tensor in enumerate(self._originals)}
        self._slots: list[tuple[dict[str, Any], str, int]] = [
            (table, name, positions[id(tensor)])
            for module in first.model.modules()
            for table in (module._parameters, module._buffers)
            for name, tensor in table.items()
            if id(tensor) in positions
        ]

    def backward(self, batch: Batch) -> Tensor:
        """Set every member's gradient, and return their losses."""
        run = partial(self._replayed, self._backward) if self._replayed else self._backward
        losses, unused = run(batch.inputs, batch.targets)
        for member in self._members:
            member.unused = unused
        return losses

    def save_buffers(self) -> None:
        """For `restore_buffers`, should the next pass raise when it has changed only some of them."""
        if self._buffers:
            torch._foreach_copy_(self._saved, self._buffers)

    def restore_buffers(self) -> None:
        if self._buffers:
            torch._foreach_copy_(self._buffers, self._saved)

    def overwrite(self, rows: list[int], source: int) -> None:
        """Give some members the weights and buffers of another."""
        for tensor in (self._vectors, *self._buffers):
            tensor[rows] = tensor[source].clone()

    def _backward(self, inputs: Tensor, targets: Tensor) -> tuple[Tensor, frozenset[int]]:
        def loss(inputs: Tensor, *tensors: Tensor) -> Tensor:
            self._install(tensors)
            with _Stackable():
                return self._workload.loss(self._model, Batch(inputs, targets), None).objective

        # Shared inputs would merge the members' products into one, whose rounding depends on their number.
        inputs = inputs.expand(len(self.rows), *inputs.shape)
        try:
            with autocast(self._workload):
                losses = torch.vmap(loss, randomness="same")(inputs, *self._leaves, *self._buffers)
        finally:
            self._install(self._originals)
        found = torch.autograd.grad(losses.sum(), self._leaves, allow_unused=True)
        pairs = zip(found, self._leaves, strict=True)
        torch._foreach_copy_(
            self._gradients, [torch.zeros_like(leaf) if one is None else one for one, leaf in pairs]
        )
        return losses.detach(), frozenset(place for place, one in enumerate(found) if one is None)

    def _install(self, tensors: Sequence[Tensor]) -> None:
        """What `functional_call` does, without its walk through the model at every step."""
        for table, name, position in self._slots:
            table[name] = tensors[position]


class _Stackable(TorchFunctionMode):
    """Other forms of the layers that vmap gets wrong or runs slowly."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is nn.functional.linear and len(args) == 3 and args[0].ndim == args[1].ndim == 2:
            inputs, weight, bias = args
            product = torch.mm(weight, inputs.T)  # so that W's gradient arrives in W's layout, not transposed
            return (product if bias is None else product.add_(bias[:, None])).T
        if func is nn.functional.embedding and kwargs.get("padding_idx") is not None:
            tokens, table = args  # vmap would keep the gradient from the first member's padding row alone
            found = func(tokens, table, **kwargs | {"padding_idx": None})
            return torch.where(tokens[..., None] == kwargs["padding_idx"] % len(table), found.detach(), found)
        return func(*args, **kwargs)


def can_stack(workload: Workload) -> bool:
    """Whether the model is small, and a stack of it does just what it does alone. No timing decides it."""
    if workload not in _verdicts:
        _verdicts[workload] = workload.stackable and _stacks_faithfully(workload)
    return _verdicts[workload]


def _stacks_faithfully(workload: Workload) -> bool:
    weights, activations, _ = footprint(workload)
    if weights + activations > _SMALL_BYTES[workload.device.type]:
        return False
    model = for_training(initial_model(workload, 0))
    # A stack runs the first, records the second and replays the third.
    batches = [next(workload.batches(torch.Generator().manual_seed(seed))) for seed in range(3)]
    alone, members = Weights(model), [Weights(model), Weights(model)]
    before = _python_state(alone.model)
    expected: list[Tensor] = []
    found: list[Tensor] = []
    for seed, batch in enumerate(batches):
        seed_globals(seed, workload.device)
        with autocast(workload):
            objective = workload.loss(alone.model, batch, None).objective
        alone.backward(objective)
        expected += _left_by_a_pass(alone)
    if _python_state(alone.model) != before:
        return False  # a stack would run the first member's code alone
    if alone.sparse:
        return False
    try:
        stack = Stack(workload, members)
        for member, row in zip(members, stack.rows, strict=True):
            member.move(*row)
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "There is a performance drop")  # vmap would loop
            for seed, batch in enumerate(batches):
                seed_globals(seed, workload.device)
                stack.backward(batch)
                found += _left_by_a_pass(members[1])
    except Exception:  # the model runs alone, so this is one of vmap's many ways to refuse
        return False
    tolerance = 0.05 if precision(workload) == "bfloat16" else 1e-3
    return all((a - b).norm() <= tolerance * a.norm() for a, b in zip(expected, found, strict=True))


def _left_by_a_pass(weights: Weights) -> list[Tensor]:
    return [tensor.to(torch.float64, copy=True) for tensor in (weights.gradient, *weights.model.buffers())]


def _python_state(model: nn.Module) -> str:
    buffers = {
        tuple(name.rpartition(".")[::2]) for name, _ in model.named_buffers()
    }  # a stack has rows of those
    return Digest({key: value for key, value in attributes(model).items() if key not in buffers}).text
