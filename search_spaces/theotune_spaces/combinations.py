"""Fields that are each valid, but that together would be ignored or would crash in mid-search."""

import math

from theotune_spaces import limits
from theotune_spaces.optimizers import split_setting
from theotune_spaces.plan import budget, space_size, trial_counts
from theotune_spaces.problems import Problems, within
from theotune_spaces.schedules import idle_options
from theotune_spaces.spec import Range, Spec, TaskSpec, Training, Value, is_own
from theotune_spaces.tasks import TASKS


def check_combinations(spec: Spec, problems: Problems) -> None:
    """A check is left out where a field that it rests on has been reported already."""
    if "task" not in problems and "task.name" not in problems:
        _check_task(spec, problems)
    for label in spec.optimizers:
        _check_parameters(spec, label, problems)
        if spec.search.sampler == "grid":
            _check_grid(spec, label, problems)
    _check_size(spec, problems)


def _check_task(spec: Spec, problems: Problems) -> None:
    task = spec.task
    cifar = task.name.startswith("cifar") and not is_own(task.name)
    if task.protocol == "paper" and not cifar:
        problems.add("task.protocol", "`paper` is for the CIFAR tasks alone; leave it out")
    if (cifar or task.name == "digits") and task.target is not None and not 0 <= task.target <= 1:
        problems.add("task.target", "is an accuracy, which is a fraction: write 0.95 for 95%")


def _check_parameters(spec: Spec, label: str, problems: Problems) -> None:
    entry, field = spec.optimizers[label], within("optimizers", label)
    own, training = split_setting(entry.use, {}, spec.task)
    unset = own | training.model_dump()

    def values(name: str) -> list[Value]:
        """The choices, or the ends of the range."""
        if name not in entry.space:
            return [unset[name]]
        domain = entry.space[name]
        if isinstance(domain, Range):
            return [domain.min, domain.max]
        return domain if isinstance(domain, list) else [domain]

    def sound(*names: str) -> bool:
        return not any(within(place, name) in problems for name in names for place in (field, "task"))

    def needs(name: str, met: bool, what: str, *rests_on: str) -> None:
        if name in entry.space and values(name) != [unset[name]] and not met and sound(*rests_on):
            problems.add(within(field, name), f"would have no effect without {what}")

    step, plateau = ("step" in values("schedule")), ("plateau" in values("schedule"))
    averaged = values("averaging") != ["none"]
    needs("decay_at", step, "`schedule: step`", "schedule", "name")
    needs("decay_factor", step or plateau, "`schedule: step` or `plateau`", "schedule", "name")
    needs("patience", plateau or averaged, "`schedule: plateau` or `averaging`", "schedule", "averaging")
    if sound("schedule", "decay_at", "epochs", "name"):
        place = field if {"schedule", "decay_at"} & entry.space.keys() else "task"
        for schedule in values("schedule"):
            latest = training.model_copy(update={"schedule": schedule, "decay_at": max(values("decay_at"))})  # type: ignore[type-var]
            _check_schedule(latest, spec.task, within(place, "schedule"), problems)
    if entry.use == "theopoula":
        needs("r", any(values("eta")), "an `eta` above 0", "eta")
    if entry.use == "adamp":
        needs("wd_ratio", any(values("weight_decay")), "a `weight_decay` above 0", "weight_decay", "name")
    if entry.use == "sgd" and any(values("nesterov")) and 0 in values("momentum"):
        problems.add(within(field, "nesterov"), "needs a `momentum` above 0 in every setting")


def _check_schedule(options: Training, task: TaskSpec, field: str, problems: Problems) -> None:
    """A schedule that was asked for must have time to act. That of a built-in task's recipe need not."""
    if options.schedule == "plateau" and task.epochs == 1:
        problems.add(field, "`plateau` has nothing to compare in one epoch; use `cosine` or `step`")
    recipe = TaskSpec(name=task.name, **TASKS[task.name].recipe if task.name in TASKS else {})
    asked_for = (options.schedule, options.decay_at) != (recipe.schedule, recipe.decay_at)
    if options.schedule == "step" and asked_for and "schedule" in idle_options(options, task.epochs):
        problems.add(
            field,
            f"`step` would never drop: {options.decay_at:g} of {task.epochs} epochs rounds to the end of "
            "the last; lower `decay_at`, or train for longer",
        )


def _check_grid(spec: Spec, label: str, problems: Problems) -> None:
    space, field = spec.optimizers[label].space, within("optimizers", label)
    ranges = [name for name, domain in space.items() if isinstance(domain, Range)]
    for name in ranges:
        problems.add(within(field, name), "is a range, which `sampler: grid` cannot cover; list its values")
    if not ranges and (spec.search.trials or math.inf) < space_size(space):
        problems.add(
            "search.trials",
            f"is below the {_count(budget(spec, label))} settings of {field}, which `sampler: grid` "
            "runs in full; raise it, or use `sampler: auto`",
        )


def _check_size(spec: Spec, problems: Problems) -> None:
    total = sum(sum(trial_counts(spec, label)) for label in spec.optimizers)
    if total > limits.TRIALS and "search.trials" not in problems:
        problems.add(
            "optimizers",
            f"would make {_count(total)} trials; the limit is {limits.TRIALS:,}. "
            "List fewer values, use fewer seeds, or set a smaller budget in `search.trials`",
        )


def _count(number: int) -> str:
    return f"{number:,}" if number < 10**15 else f"about 1e{math.floor(math.log10(number))}"
