"""Which targets a loss masks, as against those that it only passes over for some outputs."""

import torch
from torch import Tensor

from theotune_workers.tasks.criterion import Criterion, gradient, made_up

_SUSPECTS = 3  # the commonest classes that were passed over; padding that matters is among them


def eligible_classes(
    criterion: Criterion, like: Tensor, targets: Tensor, picked: Tensor, axis: int
) -> Tensor:
    """The targets among which a loss picks its hardest examples."""
    eligible = (targets >= 0) & (targets < like.shape[axis])
    values, counts = targets[eligible & ~torch.isin(targets, targets[picked])].unique(return_counts=True)
    for value in values[counts.argsort(descending=True, stable=True)[:_SUSPECTS]]:
        if not _slopes_for(criterion, like, targets, value).lt(0).any():
            eligible &= targets != value
    return eligible


def unmasked_values(criterion: Criterion, like: Tensor, targets: Tensor, sloped: Tensor) -> Tensor:
    """`sloped` marks the targets that have a slope at middling outputs."""
    everything = torch.ones_like(sloped)
    if sloped.all() or ((targets == 0) | (targets == 1)).all():
        return everything
    if not sloped.any():
        return sloped if targets.nan_to_num().unique().numel() == 1 else everything
    low, high = map(float, targets[sloped].aminmax())
    reach = high - low + 1
    # Far outputs show the errors that a loss forgives while they are small, or drops while they are large.
    for far in (0.001, 0.999) if 0 <= low <= high <= 1 else (low - reach, high + reach):
        sloped = sloped | gradient(criterion, torch.full_like(like, far), targets).ne(0).reshape(sloped.shape)
    low, high = map(float, targets[sloped].aminmax())
    inside = (targets >= low) & (targets <= high)
    gaps = targets[inside & ~sloped].unique()
    masked = ~inside | torch.isin(targets, gaps if len(gaps) == 1 else gaps[:0])
    if (targets[masked] == 0).any() and _fades_out(criterion, like, targets):
        masked &= targets != 0
    if masked.any() and not _slopes_for(criterion, like, targets, targets[masked]).any():
        return ~masked
    return everything  # the loss goes by place, not by value


def _fades_out(criterion: Criterion, like: Tensor, targets: Tensor) -> bool:
    """Whether the loss weighs by the target. That fades out towards 0, where a mask cuts off."""
    zero = targets == 0
    nearer, near = (
        gradient(criterion, made_up(like, 0), targets.to(like.dtype).masked_fill(zero, small))
        .reshape(zero.shape)[zero]
        .abs()
        .sum()
        for small in (1e-6, 1e-5)
    )
    return bool(0 < nearer < near / 2)


def _slopes_for(criterion: Criterion, like: Tensor, targets: Tensor, values: Tensor) -> Tensor:
    """The gradient when these values take the place of all targets."""
    places = torch.arange(targets.numel(), device=targets.device) % values.numel()
    try:
        return gradient(criterion, made_up(like, 0), values.flatten()[places].reshape(targets.shape))
    except (RuntimeError, IndexError):  # the mask has left nothing
        return torch.zeros_like(like)
