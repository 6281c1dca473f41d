"""What a reader should know before trusting a row: edges, defaults, and trials that went wrong."""

import math
from collections.abc import Mapping

from theotune_spaces.optimizers import OPTIMIZERS
from theotune_spaces.spec import INFINITY, Domain, Params, Range, TaskSpec

Space = Mapping[str, Domain]

_EDGE = 0.05  # the share of a continuous range, at each end, that counts as its edge


def searched(space: Space) -> list[str]:
    """The parameters that take more than one value."""
    return [
        name
        for name, domain in space.items()
        if isinstance(domain, Range) or (isinstance(domain, list) and len(domain) > 1)
    ]


def number(value: object) -> float | None:
    """A parameter's value as a number, if it is one."""
    if value == INFINITY:
        return math.inf
    return float(value) if isinstance(value, int | float) and not isinstance(value, bool) else None


def edges(space: Space, params: Params) -> list[str]:
    """A flag for each parameter whose best value may lie beyond the range that was searched."""
    sides = {name: _side(space[name], number(params.get(name))) for name in searched(space)}
    return [f"{name} at {side} edge" for name, side in sides.items() if side]


def is_default(use: str, space: Space, params: Params, task: TaskSpec) -> bool:
    """Whether a setting is the paper's or the library's, with the task's own training options."""
    known = OPTIMIZERS.get(use)
    if known is None:
        return False
    reference = known.reference | known.training
    varied = searched(space)
    return all(
        value == reference[name] if name in reference else name not in varied or value == getattr(task, name)
        for name, value in params.items()
    )


def _side(domain: Domain, value: float | None) -> str | None:
    if value is None or value in (0, math.inf):  # nothing lies beyond these
        return None
    if isinstance(domain, Range):
        scale = math.log if domain.log else float
        width = scale(domain.max) - scale(domain.min)
        place = (scale(value) - scale(domain.min)) / width if width else 0.5
        return "lower" if place <= _EDGE else "upper" if place >= 1 - _EDGE else None
    choices = {n for n in map(number, domain) if n is not None} if isinstance(domain, list) else set()
    if len(choices) < 3:  # of two values, both are edges
        return None
    return "lower" if value == min(choices) else "upper" if value == max(choices) else None
