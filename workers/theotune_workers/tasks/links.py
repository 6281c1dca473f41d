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
    **dict.fromkeys(["sigmoid", "log_sigmoid", "binary_cross_entropy_with_logits"], torch.sigmoid),
    "binary_cross_entropy": torch.positive,
}


def chance_of(criterion: Criterion, like: Tensor, targets: Tensor, counted: Tensor) -> Link | None:
    """What turns an output into the probability of 1, if the loss is binary."""
    zeros = torch.zeros_like(targets)
    with _FirstReading() as reading:
        low = gradient(criterion, torch.full_like(like, _LOW), zeros).sum()
    high = gradient(criterion, torch.full_like(like, _HIGH), zeros).sum()
    labels = ((targets == 0) | (targets == 1))[counted].all()
    found = (link for ratio, link in _BY_SLOPES.items() if abs(low / high - ratio) < 1e-3)
    return next(found, reading.link if labels else None)


def shares_out(slopes: Tensor, targets: Tensor) -> bool:
    """Whether each example's targets are a distribution, which the loss sets against a softmax."""
    if slopes.shape != targets.shape or targets.ndim != 2 or targets.shape[1] < 2:
        return False
    whole = (targets >= 0).all() and ((targets.sum(1) - 1).abs() < 1e-3).all()
    # Of two columns, a binary loss's slopes also nearly cancel, but only nearly.
    return bool(whole and slopes.sum(1).abs().max() < 1e-4 * slopes.abs().max())


def predicts_values(criterion: Criterion, like: Tensor, targets: Tensor, counted: Tensor) -> bool:
    """False if the loss prefers other outputs to the targets themselves, as one that takes `exp` does."""
    values = targets.to(like.dtype)[counted]
    if values.unique().numel() < 2:
        return True

    def loss(guesses: Tensor) -> float:
        inside = guesses.clamp(values.min(), values.max())  # the loss may refuse what lies beyond
        outputs = torch.full_like(counted, 0.5, dtype=like.dtype).masked_scatter(counted, inside)
        return float(criterion(outputs.reshape(like.shape), targets))

    exact, step = loss(values), values.std() / 4
    others = values - step, values + step, values + (values - values.mean()) / 4
    return not any(loss(guesses) < exact - 1e-4 * abs(exact) - 1e-7 for guesses in others)


class _FirstReading(TorchFunctionMode):
    """Notices the first binary function that gets the outputs as they are, as in a focal or a Dice loss."""

    link: Link | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        link = _BY_CALL.get(getattr(func, "__name__", ""))
        if link and not self.link and args and args[0].requires_grad and (args[0] == _LOW).all():
            self.link = link
        return func(*args, **kwargs or {})
