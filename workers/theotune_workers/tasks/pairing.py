"""How a loss pairs outputs with targets, read from its gradient, so that a metric can do the same."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from theotune_workers.tasks.criterion import Criterion, gradient, made_up
from theotune_workers.tasks.links import Link, chance_of
from theotune_workers.tasks.masks import eligible_classes, unmasked_values


class Pairing(NamedTuple):
    counted: Tensor
    """For each target, whether the loss looks at it. It does not look at padding."""
    axis: int | None = None
    """That of the classes, if the loss raises the output of each target's class."""
    chance: Link | None = None
    """If the loss is binary, what turns an output into the probability of 1."""
    one_hot: bool = False
    """Whether the targets have that axis too, as a distribution over the classes. `counted` lacks it."""


def pairing(criterion: Criterion, like: Tensor, targets: Tensor) -> Pairing:
    """`like` has the shape of the outputs. Its values play no part."""
    # What is hardest among the first outputs is easiest among the second.
    first, second = (gradient(criterion, one, targets) for one in (made_up(like, 0), 1 - made_up(like, 0)))
    if (axis := _class_axis(criterion, first, targets)) is not None:
        counted, again = (one.lt(0).any(axis).reshape(targets.shape) for one in (first, second))
        if not torch.equal(counted, again):
            counted = eligible_classes(criterion, like, targets, counted | again, axis)
        return Pairing(counted, axis)
    if like.numel() != targets.numel():
        return Pairing(torch.ones_like(targets, dtype=torch.bool))
    if (axis := _one_hot_axis(first, second, targets)) is not None:
        return Pairing(first.ne(0).any(axis) & targets.ne(0).any(axis), axis, one_hot=True)
    sloped = (first.ne(0) | second.ne(0)).reshape(targets.shape)
    counted = unmasked_values(criterion, like, targets, sloped)
    return Pairing(counted, chance=chance_of(criterion, like, targets, counted))


def _axes(outputs: Tensor) -> list[int]:
    """Those that may hold classes, the likeliest first."""
    axes = dict.fromkeys([1, *range(outputs.ndim - 1, 0, -1)] if outputs.ndim > 1 else [])
    return [axis for axis in axes if outputs.shape[axis] > 1]


def _one_hot_axis(first: Tensor, second: Tensor, targets: Tensor) -> int | None:
    """The axis along which the targets are distributions, if the loss sets them against a softmax."""
    if first.shape != targets.shape or (targets < 0).any():
        return None
    if torch.allclose(first.abs(), second.abs(), rtol=1e-4, atol=0):  # an absolute error's cancel too
        return None
    for axis in _axes(first):
        totals = targets.sum(axis)
        whole = (((totals - 1).abs() < 1e-3) | (totals == 0)).all()
        if whole and first.sum(axis).abs().max() < 1e-4 * first.abs().max():
            return axis
    return None


def _class_axis(criterion: Criterion, slopes: Tensor, targets: Tensor) -> int | None:
    axes = [axis for axis in _axes(slopes) if slopes.numel() == targets.numel() * slopes.shape[axis]]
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
