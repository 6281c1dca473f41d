"""What a loss makes of an output before it compares it with a target: a probability, or the value itself."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from theotune_workers.tasks.criterion import Criterion, gradient

Link = Callable[[Tensor], Tensor]

_LOW, _HIGH = 0.25, 0.75
_BY_SLOPES: dict[float, Link] = {  # a binary cross-entropy's at those two outputs, for a target of 0
    (1 + math.exp(-_HIGH)) / (1 + math.exp(-_LOW)): torch.sigmoid,
    (1 - _HIGH) / (1 - _LOW): torch.positive,
}
_BY_CALL: dict[str, Link] = {
    **dict.fromkeys(["sigmoid", "expit", "log_sigmoid", "binary_cross_entropy_with_logits"], torch.sigmoid),
    "binary_cross_entropy": torch.positive,
}
_SQUASHERS = {"sigmoid", "expit", "tanh"}
_TRANSFORMS = {"exp", "softplus", "kl_div"}


def chance_of(criterion: Criterion, like: Tensor, targets: Tensor, counted: Tensor) -> Link | None:
    """What turns an output into the probability of 1, if the loss is binary."""
    zeros = torch.zeros_like(targets)
    try:
        with _Readers() as readers:
            low = gradient(criterion, torch.full_like(like, _LOW), zeros).sum()
        high = gradient(criterion, torch.full_like(like, _HIGH), zeros).sum()
    except (RuntimeError, IndexError):  # it masks zeros, and has nothing left
        return None
    labels = ((targets == 0) | (targets == 1))[counted].all()
    found = [link for ratio, link in _BY_SLOPES.items() if abs(low / high - ratio) < 1e-3]
    found += [_BY_CALL[name] for name in readers.names if labels and name in _BY_CALL]
    return next(iter(found), None)


def predicts_values(criterion: Criterion, like: Tensor, targets: Tensor, counted: Tensor) -> bool:
    """False if the loss prefers other outputs to the targets themselves, as one that takes `exp` does."""
    values = targets.to(like.dtype)[counted]
    if values.unique().numel() < 2:
        return True

    def loss(guesses: Tensor) -> float:
        outputs = torch.full_like(counted, 0.5, dtype=like.dtype).masked_scatter(counted, guesses)
        return float(criterion(outputs.reshape(like.shape), targets))

    # Blends of two examples stay on a simplex, and gain nothing from a term that rewards their order.
    rows = values.view(len(targets) if counted.all() else len(values), -1)
    others = [rows.lerp(end, 0.25) for end in rows[rows.sum(1).argsort()[[0, -1]]]]
    with _Readers() as readers:
        gradient(criterion, torch.full_like(like, _LOW), targets)
    if _TRANSFORMS.intersection(readers.names):
        return False
    if _SQUASHERS.intersection(readers.names):
        others.append(values.lerp(values.mean(), -0.25).clamp(values.min(), values.max()))
    exact = loss(values)
    return exact != math.inf and not any(loss(other) < exact - 1e-4 * abs(exact) - 1e-7 for other in others)


class _Readers(TorchFunctionMode):
    """Lists the functions that get outputs of `_LOW` as they are, such as the sigmoid in a focal loss."""

    def __init__(self) -> None:
        super().__init__()
        self.names: list[str] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "").removeprefix("special_")
        first = args[0] if args else (kwargs or {}).get("input")
        if (
            name in (*_BY_CALL, *_SQUASHERS, *_TRANSFORMS)
            and first is not None
            and first.requires_grad
            and (first == _LOW).all()
        ):
            self.names.append(name)
        return func(*args, **kwargs or {})
