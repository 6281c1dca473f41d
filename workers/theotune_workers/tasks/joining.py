"""Joining a split's batches into one, also where each was padded to a length of its own."""

import math
from collections.abc import Sequence
from contextlib import suppress

import torch
from torch import Tensor
from torch.nn import functional

from theotune_workers.tasks.criterion import Criterion, gradient, made_up

_CANDIDATES = 3


class Batches:
    """The outputs or the targets of a split, batch by batch."""

    def __init__(self, parts: Sequence[Tensor], examples: Sequence[int]) -> None:
        self.parts = parts
        by_axis = list(zip(*(part.shape for part in parts), strict=True))
        stack_up = all(len(set(sizes)) == 1 for sizes in by_axis[1:])
        matching = (axis for axis, sizes in enumerate(by_axis) if list(sizes) == list(examples))
        self.axis = 0 if stack_up else next(matching, 0)
        """That of the examples: not the first where time comes before them."""
        self._largest = list(map(max, by_axis))
        self.even = not any(any(self._missing(part)) for part in parts)

    def padded(self, part: Tensor, fill: float) -> Tensor:
        missing = self._missing(part)
        ends = [end for count in reversed(missing) for end in (0, count)]
        return functional.pad(part, ends, value=fill) if any(missing) else part

    def joined(self, fill: float) -> Tensor:
        return torch.cat([self.padded(part, fill) for part in self.parts], self.axis)

    def _missing(self, part: Tensor) -> list[int]:
        sizes = enumerate(zip(self._largest, part.shape, strict=True))
        return [0 if axis == self.axis else most - size for axis, (most, size) in sizes]


FILLER = 0.5
"""Stands for the outputs at padding that joining adds."""


def ignored_target(criterion: Criterion, outputs: Batches, targets: Batches) -> float | None:
    """A target to pad with that leaves the loss as it is, if there is one."""
    if targets.even:  # the loss itself reduces the outputs' uneven axis
        return None
    pairs = zip(outputs.parts, targets.parts, strict=True)
    like, truth = min(pairs, key=lambda pair: pair[1].numel() / pair[1].shape[targets.axis])
    guesses = made_up(like, 0)
    plain = criterion(guesses, truth)
    # No made-up target is tried: on a GPU, a loss that refused one would take the process with it.
    known = [criterion.ignore_index] if criterion.cross_entropy else []
    for fill in (*_commonest_ends(targets), *known):
        longer = outputs.padded(guesses, FILLER), targets.padded(truth, fill)
        with suppress(RuntimeError, ValueError):  # outputs that the model has flattened no longer fit
            beyond = gradient(criterion, longer[0].clone(), longer[1])
            beyond[tuple(map(slice, guesses.shape))] = 0
            if not beyond.any() and torch.isclose(criterion(*longer), plain, rtol=1e-5):
                return fill
    return None


def _commonest_ends(targets: Batches) -> list[float]:
    """The values that sequences most often begin or end with, of which one is the collate's padding."""
    rows = (part.movedim(targets.axis, 0).flatten(1) for part in targets.parts)
    ends = torch.cat([row[:, [0, -1]].flatten() for row in rows])
    values, counts = ends[~ends.isnan()].unique(return_counts=True)
    commonest = values[counts.argsort(descending=True, stable=True)[:_CANDIDATES]].tolist()
    return [math.nan] * bool(ends.isnan().any()) + commonest
