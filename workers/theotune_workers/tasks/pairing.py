"""How a loss pairs outputs with targets, read from its gradient, so that a metric can do the same."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from theotune_workers.tasks.criterion import Criterion, gradient, made_up
from theotune_workers.tasks.links import Link, chance_of, shares_out

_SUSPECTS = 3  # the commonest targets that a picking loss passed over; padding that matters is among them


class Pairing(NamedTuple):
    counted: Tensor
    """For each target, whether the loss looks at it. It does not look at padding."""
    axis: int | None = None
    """That of the classes, if the loss raises the output of each target's class."""
    chance: Link | None = None
    """If the loss is binary, what turns an output into the probability of 1."""
    softmax: bool = False
    """Whether each example's targets are a distribution over classes, and its outputs the logits of one."""


def pairing(criterion: Criterion, like: Tensor, targets: Tensor) -> Pairing:
    """`like` has the shape of the outputs. Its values play no part."""
    # What is hardest among the first outputs is easiest among the second.
    first, second = (gradient(criterion, one, targets) for one in (made_up(like, 0), 1 - made_up(like, 0)))
    if (axis := _class_axis(criterion, first, targets)) is not None:
        counted, again = (one.lt(0).any(axis).reshape(targets.shape) for one in (first, second))
        if not torch.equal(counted, again):
            counted = _eligible(criterion, like, targets, counted | again, axis)
        return Pairing(counted, axis)
    everything = torch.ones_like(targets, dtype=torch.bool)
    if like.numel() != targets.numel():
        return Pairing(everything)
    if shares_out(first, targets):
        return Pairing(everything, softmax=True)
    counted = (first.ne(0) | second.ne(0)).reshape(targets.shape)
    counted = counted if _rest_is_padding(criterion, first, targets, counted) else everything
    return Pairing(counted, chance=chance_of(criterion, like, targets, counted))


def _class_axis(criterion: Criterion, slopes: Tensor, targets: Tensor) -> int | None:
    axes = [
        axis
        for axis in dict.fromkeys([1, *range(slopes.ndim - 1, 0, -1)] if slopes.ndim > 1 else [])
        if slopes.shape[axis] > 1 and slopes.numel() == targets.numel() * slopes.shape[axis]
    ]
    if criterion.cross_entropy:
        return next(iter(axes), None)
    signs = _raises_its_class, _raises_it_more_than_others_do, _vanishes_when_sure
    return next((axis for sign in signs for axis in axes if sign(criterion, slopes, targets, axis)), None)


def _raises_its_class(criterion: Criterion, slopes: Tensor, targets: Tensor, axis: int) -> bool:
    counted = slopes.lt(0).any(axis).reshape(targets.shape)
    return bool((slopes.argmin(axis).reshape(targets.shape) == targets)[counted].all())


def _raises_it_more_than_others_do(criterion: Criterion, slopes: Tensor, targets: Tensor, axis: int) -> bool:
    """With smoothed labels, a class of great weight is raised most by every target."""
    counted = slopes.lt(0).any(axis)
    rows, classes = slopes.movedim(axis, -1)[counted], torch.arange(slopes.shape[axis], device=slopes.device)
    own = targets.reshape(counted.shape)[counted][:, None] == classes
    weakest, rivals = rows.where(own, -math.inf).amax(0), rows.where(~own, math.inf).amin(0)
    return bool(own.any(1).all() and (weakest < rivals).all())


def _vanishes_when_sure(criterion: Criterion, slopes: Tensor, targets: Tensor, axis: int) -> bool:
    """An ordinal loss raises a target's neighbours too, but only its own class brings it to nothing."""
    classes = torch.arange(slopes.shape[axis], device=slopes.device)
    own = targets.reshape(slopes.select(axis, 0).shape)[..., None] == classes
    if not slopes.sum(axis).abs().max() < 1e-3 * slopes.abs().max():  # it takes no logits
        return False
    sure = criterion(30 * own.movedim(-1, axis).contiguous().to(slopes), targets)
    return bool(sure.abs() < 1e-4 * criterion(made_up(slopes, 0), targets))


def _eligible(criterion: Criterion, like: Tensor, targets: Tensor, picked: Tensor, axis: int) -> Tensor:
    """The targets among which a loss picks its hardest examples."""
    eligible = (targets >= 0) & (targets < like.shape[axis])
    values, counts = targets[eligible & ~torch.isin(targets, targets[picked])].unique(return_counts=True)
    for value in values[counts.argsort(descending=True, stable=True)[:_SUSPECTS]]:
        try:
            ignored = not gradient(criterion, made_up(like, 0), value.expand_as(targets).clone()).lt(0).any()
        except (RuntimeError, IndexError):  # nothing was left to pick from
            ignored = True
        eligible &= (targets != value) | (not ignored)
    return eligible


def _rest_is_padding(criterion: Criterion, slopes: Tensor, targets: Tensor, counted: Tensor) -> bool:
    """Whether the targets without a slope are one value that the loss masks."""
    rest = targets[~counted].double().nan_to_num(-math.pi).unique()
    if len(rest) != 1 or (targets[counted] == rest).any() or ((targets == 0) | (targets == 1)).all():
        return False
    if not counted.any():
        return True

    def steepest(outputs: Tensor, truth: Tensor) -> Tensor:
        return gradient(criterion, outputs, truth).reshape(targets.shape)[~counted].abs().max()

    if steepest(torch.full_like(slopes, float(targets[counted].max())), targets):
        return False  # the loss only forgives small errors
    if rest != 0:
        return True
    # A weight that grows with the target fades out towards 0, where a mask cuts off.
    nearer, near = (
        steepest(made_up(slopes, 0), targets.to(slopes.dtype).masked_fill(~counted, small))
        for small in (1e-6, 1e-5)
    )
    return not 0 < nearer < near / 2
