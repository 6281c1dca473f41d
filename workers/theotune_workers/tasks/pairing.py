"""How a loss pairs outputs with targets, read from its gradient, so that a metric can do the same."""

from typing import NamedTuple

import torch
from torch import Tensor

from theotune_workers.tasks.criterion import Criterion


class Pairing(NamedTuple):
    axis: int | None
    """That of the classes, if the loss raises the output of each target's class."""
    counted: Tensor
    """For each target, whether the loss looks at it. It does not look at padding."""


def pairing(criterion: Criterion, like: Tensor, targets: Tensor) -> Pairing:
    """`like` has the shape of the outputs. Its values play no part."""
    first, second = (_gradient(criterion, like, targets, seed) for seed in range(2))
    for axis in dict.fromkeys([1, *range(like.ndim - 1, 0, -1)] if like.ndim > 1 else []):
        if like.shape[axis] > 1 and like.numel() == targets.numel() * like.shape[axis]:
            counted, again = (one.ne(0).any(axis).reshape(targets.shape) for one in (first, second))
            raised = first.argmin(axis).reshape(targets.shape)
            if (raised == targets)[counted].all():
                steady = torch.equal(counted, again)  # not so where a loss picks its hardest examples
                return Pairing(axis, counted if steady else targets != criterion.ignore_index)
    if like.numel() == targets.numel():
        counted = (first.ne(0) | second.ne(0)).reshape(targets.shape)
        padding = targets[~counted].double().nan_to_num().unique()
        if len(padding) == 1 and not (targets[counted] == padding).any() and not _is_binary(targets):
            return Pairing(None, counted)
    return Pairing(None, torch.ones_like(targets, dtype=torch.bool))


def made_up(like: Tensor, seed: int) -> Tensor:
    """Outputs that favour no class, and that pass for logits, probabilities and values alike."""
    noise = torch.rand(like.shape, generator=torch.Generator().manual_seed(seed))
    return (0.495 + 0.01 * noise).to(like)


def _gradient(criterion: Criterion, like: Tensor, targets: Tensor, seed: int) -> Tensor:
    with torch.enable_grad(), torch.autocast(like.device.type, enabled=False):
        outputs = made_up(like, seed).requires_grad_()
        (gradient,) = torch.autograd.grad(criterion(outputs, targets), outputs)
    return gradient.nan_to_num()


def _is_binary(targets: Tensor) -> bool:
    return bool(((targets == 0) | (targets == 1)).all())
