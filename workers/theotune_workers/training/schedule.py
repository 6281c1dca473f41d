"""The best epoch, the rate and the start of averaging, as pure functions of a trial's curve."""

import math
from collections.abc import Sequence

from theotune_spaces.messages import Direction, Epoch
from theotune_spaces.ranking import badness
from theotune_spaces.schedules import planned_factor
from theotune_spaces.spec import Training


def beats(epoch: Epoch, best: Epoch, direction: Direction) -> bool:
    """Whether an epoch has the better validation score, or an equal one and the lower loss."""

    def standing(one: Epoch) -> tuple[float, float]:
        return badness(one.validation, direction), badness(one.validation_loss, "minimize")

    return standing(epoch) < standing(best)


def rate_factor(options: Training, curve: Sequence[Epoch], epochs: int, direction: Direction) -> float:
    """What multiplies the initial rate in the epoch that follows the curve."""
    if options.schedule == "plateau":
        return options.decay_factor ** _plateaus(curve, options.patience, direction)
    return planned_factor(options, len(curve), epochs)


def starts_averaging(options: Training, curve: Sequence[Epoch], direction: Direction) -> bool:
    """Whether the trigger fires at the curve's last epoch, given that it has not fired before."""
    match options.averaging:
        case "none":
            return False
        case "patience":
            return _plateaus(curve, options.patience, direction) > 0
        case "nonmonotone":
            *earlier, current = (badness(epoch.validation_loss, "minimize") for epoch in curve)
            return len(earlier) > options.patience and current > min(earlier[: -options.patience])


def _plateaus(curve: Sequence[Epoch], patience: int, direction: Direction) -> int:
    """How often `patience` epochs have passed without a new best score. Each time starts the count anew."""
    best, waited, plateaus = math.inf, 0, 0
    for epoch in curve:
        score = badness(epoch.validation, direction)
        waited = 0 if score < best else waited + 1
        best = min(best, score)
        if waited == patience:
            waited, plateaus = 0, plateaus + 1
    return plateaus
