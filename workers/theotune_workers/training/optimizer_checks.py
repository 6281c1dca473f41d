"""Trying the user's optimizer before the search, so that what a row shows is what runs."""

import re
from functools import partial

from torch import nn

from theotune_spaces.optimizers import split_setting
from theotune_spaces.schedules import idle_options
from theotune_spaces.spec import Domain, OptimizerSpec, Params, Range, Value
from theotune_workers.optimizers.arguments import check_kinds, check_whole_ends
from theotune_workers.optimizers.build import as_arguments, optimizer_class
from theotune_workers.optimizers.noise import Noise
from theotune_workers.tasks.digests import Digest
from theotune_workers.tasks.workload import Workload
from theotune_workers.training import mishaps
from theotune_workers.training.learner import Learner
from theotune_workers.training.rehearsal import Rehearsal

_HOW_BUILT = (
    "An optimizer is built as Class(parameters, **setting), with all trainable tensors in one list. If it "
    "needs groups, as Muon does for what is no matrix, or a model or an optimizer, name a subclass that "
    "makes those."
)


def check_optimizer(workload: Workload, model: nn.Module, entry: OptimizerSpec, first: int = 0) -> None:
    """Raises what is wrong with an entry. An error that only some settings meet is left to their trials."""
    kind, values = optimizer_class(entry.use), {name: values_of(one) for name, one in entry.space.items()}
    for name, choices in values.items():
        for value in choices:
            check_kinds(entry.use, kind, as_arguments({name: value}))
        if isinstance(span := entry.space[name], Range) and isinstance(span.min, int) and not span.integer:
            check_whole_ends(entry.use, kind, name)
    settings = some_settings(entry, first)
    try:
        if rehearsal := _begun(workload, model, entry.use, settings):
            _check_rehearsal(workload, entry, rehearsal)
    except SystemExit as leaving:
        if first + 1 >= len(settings) or hasattr(leaving, "ray_terminate_msg"):
            raise
        check_optimizer(workload, model, entry, first + 1)


def _check_rehearsal(workload: Workload, entry: OptimizerSpec, rehearsal: Rehearsal) -> None:
    kind = optimizer_class(entry.use)
    if not rehearsal.resumes() and not (Digest(kind).random or workload.draws_by_itself):
        raise TypeError(
            f"{entry.use} cannot be resumed: a copy of it takes other steps than it does. Keep its state on "
            "the optimizer itself, not in its class or a global."
        )
    schedules = ({"schedule": one} for one in values_of(entry.space.get("schedule", workload.task.schedule)))
    options = [split_setting(entry.use, schedule, workload.task)[1] for schedule in schedules]
    epochs = workload.task.epochs
    acting = [
        o.schedule for o in options if o.schedule != "constant" and "schedule" not in idle_options(o, epochs)
    ]
    if acting and not rehearsal.follows_its_rate():
        raise ValueError(
            f"{entry.use} takes the same steps whatever the `lr` of its groups, so the schedule "
            f"`{acting[0]}` would do nothing. Set `schedule: constant` for this optimizer, or give it the "
            "arguments that make it use its rate."
        )


def some_settings(entry: OptimizerSpec, first: int) -> list[Params]:
    """An entry's first setting, its last, and one between them, beginning at the place `first`."""
    values = {name: values_of(domain) for name, domain in entry.space.items()}
    settings = [
        {name: one[int(share * (len(one) - 1))] for name, one in values.items()} for share in (0, 1, 0.5)
    ]
    distinct = [setting for place, setting in enumerate(settings) if setting not in settings[:place]]
    return distinct[first % len(distinct) :] + distinct[: first % len(distinct)]


def values_of(domain: Domain) -> list[Value]:
    """The choices, or a range's ends and a point inside it."""
    if not isinstance(domain, Range):
        return domain if isinstance(domain, list) else [domain]
    values = domain.min, domain.min + (domain.max - domain.min) / 3.1, domain.max
    return [int(value) if domain.integer else value for value in values]


def _begun(workload: Workload, model: nn.Module, use: str, settings: list[Params]) -> Rehearsal | None:
    """That of the first setting that takes its first steps; None if all that could be built blew up."""
    errors = []
    for setting in settings:
        try:
            new_learner = partial(Learner, model, use, *split_setting(use, setting, workload.task), Noise(0))
            rehearsal = Rehearsal(workload, new_learner)
        except Exception as error:
            mishaps.spare_the_trial(error)
            if {*setting, "weight_decay", "rate"}.isdisjoint(re.findall(r"\w+", str(error))):
                error.add_note(_HOW_BUILT)
            errors.append(error)
            continue
        if (mishap := rehearsal.begin()) is None:
            return rehearsal
        errors += [] if mishap.diverged else [mishap.error]
    if len(errors) < len(settings):
        return None
    if "does not require grad" in str(errors[0]):
        raise TypeError(
            f"{use} differentiates the gradient or the loss itself. Optimizers that need second derivatives "
            "are not supported: gradients and the closure's loss come without a graph."
        ) from errors[0]
    raise errors[0]
