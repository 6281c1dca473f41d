"""How a loss pairs outputs with targets, read from its gradient, so that a metric can do the same."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from theotune_workers.tasks.criterion import Criterion

_LOW, _HIGH = 0.2, 0.8
_CHANCES = {  # by the ratio of a binary cross-entropy's slopes at those two outputs, for a target of 0
    (1 + math.exp(-_HIGH)) / (1 + math.exp(-_LOW)): torch.sigmoid,
    (1 - _HIGH) / (1 - _LOW): torch.positive,
}


class Pairing(NamedTuple):
    counted: Tensor
    """For each target, whether the loss looks at it. It does not look at padding."""
    axis: int | None = None
    """That of the classes, if the loss raises the output of each target's class."""
    chance: Callable[[Tensor], Tensor] | None = None
    """If the loss is a binary cross-entropy, what turns an output into the probability of 1."""


def pairing(criterion: Criterion, like: Tensor, targets: Tensor) -> Pairing:
    """`like` has the shape of the outputs. Its values play no part."""
    first, second = (gradient(criterion, made_up(like, seed), targets) for seed in range(2))
    for axis in dict.fromkeys([1, *range(like.ndim - 1, 0, -1)] if like.ndim > 1 else []):
        if like.shape[axis] > 1 and like.numel() == targets.numel() * like.shape[axis]:
            counted, again = (one.lt(0).any(axis).reshape(targets.shape) for one in (first, second))
            raised = first.argmin(axis).reshape(targets.shape)
            if criterion.cross_entropy or (raised == targets)[counted].all():
                steady = torch.equal(counted, again)  # not so where a loss picks its hardest examples
                return Pairing(counted if steady else targets != criterion.ignore_index, axis)
    everything = torch.ones_like(targets, dtype=torch.bool)
    if like.numel() != targets.numel():
        return Pairing(everything)
    counted = (first.ne(0) | second.ne(0)).reshape(targets.shape)
    padding = targets[~counted].double().nan_to_num(-math.pi).unique()
    binary = ((targets == 0) | (targets == 1)).all()
    padded = len(padding) == 1 and not (targets[counted] == padding).any() and not binary
    return Pairing(counted if padded else everything, chance=_chance(criterion, like, targets))


def made_up(like: Tensor, seed: int) -> Tensor:
    """Outputs that favour no class, and that pass for logits, probabilities and values alike."""
    noise = torch.rand(like.shape, generator=torch.Generator().manual_seed(seed))
    return (0.495 + 0.01 * noise).to(like)


def gradient(criterion: Criterion, outputs: Tensor, targets: Tensor) -> Tensor:
    """That of the loss by the outputs, with 0 for NaN."""
    with torch.enable_grad(), torch.autocast(outputs.device.type, enabled=False):
        (found,) = torch.autograd.grad(criterion(outputs.requires_grad_(), targets), outputs)
    return found.nan_to_num()


def _chance(criterion: Criterion, like: Tensor, targets: Tensor) -> Callable[[Tensor], Tensor] | None:
    zeros = torch.zeros_like(targets)
    low, high = (gradient(criterion, torch.full_like(like, at), zeros).sum() for at in (_LOW, _HIGH))
    return next((chance for ratio, chance in _CHANCES.items() if abs(low / high - ratio) < 1e-3), None)
