"""Holding validation and test data out of the training data, the same way every time."""

import math

import torch
from torch import Tensor

SHARE = 0.1
_MOST_FLOAT_CLASSES = 20
_FEW_CLASSES = 10
_COMMON = 5  # examples of a class that a held-out part can expect
_EVEN = 0.7  # the rarest class over the commonest


def hold_out(examples: int, parts: int, classes: Tensor | None) -> list[Tensor]:
    """The rows of each held-out part, and last the rest, in order.

    A random draw stands where classes are even and each part gets about its share of each. Otherwise the
    parts keep the classes' shares, and each has every class with enough examples to go round. With more
    classes than a part has examples, the draw stands too.
    """
    order = torch.randperm(examples, generator=torch.Generator().manual_seed(0))
    size = math.ceil(SHARE * examples)
    if parts * size >= examples:
        raise ValueError(f"Task: {examples} examples are too few to hold out validation and test data.")
    *held, rest = order.split([size] * parts + [examples - parts * size])
    room_for_each = classes is not None and classes.max() < max(size, _FEW_CLASSES)
    if (
        classes is not None
        and room_for_each
        and not all(_represents(classes[rows], classes) for rows in held)
    ):
        *held, rest = _stratified(order, classes, parts, size)
    return [*held, rest.sort().values]


def classes_of(targets: Tensor) -> Tensor | None:
    """A class, numbered from 0, for each example; None if the targets are not classes."""
    if targets.ndim not in (1, 2) or not targets.numel() or targets.is_complex():
        return None
    table = targets.reshape(len(targets), -1).double()
    if table.shape[1] > 1:  # one-hot, or several labels, of which the rarest counts
        if not ((table == 0) | (table == 1)).all():
            return None
        rarity = table / table.sum(0).clamp(min=1)
        table = torch.where(table.any(1), rarity.argmax(1), -1).double()
    values, classes = table.flatten().unique(return_inverse=True)
    most = (
        _MOST_FLOAT_CLASSES if targets.is_floating_point() and targets[0].numel() == 1 else len(targets) / 3
    )
    return classes if 1 < len(values) <= most and (values == values.round()).all() else None


def _represents(part: Tensor, classes: Tensor) -> bool:
    counts = classes.bincount()
    expected, found = SHARE * counts, part.bincount(minlength=len(counts))
    even = counts.min() >= _EVEN * counts.max() and expected.min() >= _COMMON
    return bool(even and ((found - expected).abs() <= expected / 2).all())


def _stratified(order: Tensor, classes: Tensor, parts: int, size: int) -> list[Tensor]:
    counts = classes.bincount()
    exact = counts.double() * size / len(classes)
    most = (counts - 1) // parts  # training keeps one of each class
    quotas = exact.floor().long().clamp(min=1).minimum(most)
    short = (exact - quotas).where(quotas < most, -math.inf)
    spare = min(max(0, size - int(quotas.sum())), int(short.isfinite().sum()))
    quotas[short.argsort(descending=True, stable=True)[:spare]] += 1  # by largest remainder

    by_class = order[classes[order].argsort(stable=True)]
    place = torch.arange(len(order)) - (counts.cumsum(0) - counts).repeat_interleave(counts)
    quota = quotas.repeat_interleave(counts)
    part_of = torch.empty_like(order)
    part_of[by_class] = (place // quota.clamp(min=1)).where(quota > 0, parts).clamp(max=parts)
    return [order[part_of[order] == part] for part in range(parts + 1)]
