"""What a spec will cost, and which settings and seeds it stands for. Grids are counted, not built."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Literal

from pydantic import BaseModel, ConfigDict

from theotune_spaces.rungs import PROBE_EPOCHS, rungs
from theotune_spaces.spec import Domain, Params, Range, Spec, Value

Sampler = Literal["grid", "tpe", "random", "qmc", "gp"]

DEFAULT_BUDGET = 15
_CONFIRM_OFFSET = 1000  # above the most search seeds, so that confirmation never meets one


class OptimizerPlan(BaseModel):
    model_config = ConfigDict(defer_build=True)

    sampler: Sampler
    settings: int
    trials: int
    confirm_trials: int
    rungs: list[int]
    """The epochs at which settings may be pruned."""


class Plan(BaseModel):
    model_config = ConfigDict(defer_build=True)

    trials: int
    """Search trials: settings times search seeds, if none is pruned."""
    confirm_trials: int
    epochs_per_trial: int
    epochs: int
    """Of all trials together, if each trains to the end."""
    max_epochs: int
    """`epochs`, and a probe of every setting at every rung. Only replacing fallen settings costs more."""
    optimizers: dict[str, OptimizerPlan]


def space_size(space: Mapping[str, Domain]) -> float:
    """The number of distinct settings: exact, or infinite with a continuous range."""
    size = 1
    for domain in space.values():
        if not isinstance(domain, Range):
            size *= len(_choices(domain))
        elif domain.integer:
            size *= int(domain.max) - int(domain.min) + 1
        else:
            return math.inf
    return size


def sampler_for(spec: Spec, label: str) -> Sampler:
    if spec.search.sampler != "auto":
        return spec.search.sampler
    space = spec.optimizers[label].space
    listed = not any(isinstance(domain, Range) for domain in space.values())
    return "grid" if listed and space_size(space) <= (spec.search.trials or math.inf) else "tpe"


def budget(spec: Spec, label: str) -> int:
    """How many distinct settings to try: never more than the space has."""
    size = space_size(spec.optimizers[label].space)
    if sampler_for(spec, label) == "grid" and size != math.inf:
        return int(size)
    return int(min(size, spec.search.trials or DEFAULT_BUDGET))


def grid(space: Mapping[str, Domain]) -> Iterator[Params]:
    """Every setting of a finite space, once, with the last parameter changing fastest."""
    for values in itertools.product(*map(_choices, space.values())):
        yield dict(zip(space, values, strict=True))


def _choices(domain: Domain) -> list[Value]:
    if not isinstance(domain, Range):
        return domain if isinstance(domain, list) else [domain]
    if not domain.integer:
        raise ValueError("a continuous range has no grid")
    return list(range(int(domain.min), int(domain.max) + 1))


def search_seeds(spec: Spec) -> list[int]:
    return list(range(spec.seed, spec.seed + spec.search.seeds))


def confirm_seeds(spec: Spec) -> list[int]:
    """Seeds that the search never saw; none when confirmation is off."""
    first = spec.seed + _CONFIRM_OFFSET
    return list(range(first, first + spec.confirm.seeds)) if spec.confirm.top else []


def plan(spec: Spec) -> Plan:
    parts = {label: _optimizer_plan(spec, label) for label in spec.optimizers}
    trials = sum(part.trials for part in parts.values())
    confirm_trials = sum(part.confirm_trials for part in parts.values())
    epochs = (trials + confirm_trials) * spec.task.epochs
    probes = sum(part.settings * len(part.rungs) for part in parts.values())
    return Plan(
        trials=trials,
        confirm_trials=confirm_trials,
        epochs_per_trial=spec.task.epochs,
        epochs=epochs,
        max_epochs=epochs + math.ceil(probes * PROBE_EPOCHS),
        optimizers=parts,
    )


def trial_counts(spec: Spec, label: str) -> tuple[int, int]:
    """One optimizer's search trials if none is pruned, and its confirmation trials if none is replaced."""
    settings = budget(spec, label)
    return settings * spec.search.seeds, min(settings, spec.confirm.top) * spec.confirm.seeds


def _optimizer_plan(spec: Spec, label: str) -> OptimizerPlan:
    settings = budget(spec, label)
    trials, confirm_trials = trial_counts(spec, label)
    return OptimizerPlan(
        sampler=sampler_for(spec, label),
        settings=settings,
        trials=trials,
        confirm_trials=confirm_trials,
        rungs=rungs(spec, settings),
    )
