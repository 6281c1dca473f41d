"""Stored results that a later method has shown to be wrong, or has replaced."""

import re
from collections.abc import Sequence

from theotune_service.records import Experiment
from theotune_spaces.spec import is_own

# scikit-learn's metrics that take raw outputs, and whose two arguments cannot be exchanged.
_ASYMMETRIC = re.compile(
    r"(r2|explained_variance|d2_\w+|n?dcg)_score|mean_(absolute_percentage|pinball|\w+_deviance)\w*"
)


def known_fault(experiment: Experiment, label: str) -> str | None:
    """Why an entry's results are wrong, if what is stored shows that they are."""
    spec, facts = experiment.spec, experiment.facts
    if facts is None or facts.method > 1:
        return None
    entry = spec.optimizers[label]
    if is_own(spec.task.name) and _ASYMMETRIC.fullmatch(facts.metric):
        return f"{facts.metric} had its arguments swapped"
    if entry.use == "adamp":
        return "ε was added before the bias correction"
    schedules = entry.space.get("schedule", spec.task.schedule)
    planned = any(
        one in ("step", "cosine") for one in (schedules if isinstance(schedules, list) else [schedules])
    )
    return "the schedule did nothing in one epoch" if planned and spec.task.epochs == 1 else None


def reasons_to_leave_out(experiments: Sequence[Experiment]) -> dict[tuple[str, str], str]:
    """By experiment and label, the entries that do not count in a pool of these, and why.

    What users' own code did under the first method cannot be told from what is stored, so such a result
    stands only until there is a later one to which it would be compared, or which replaces it.
    """
    later = [one for one in experiments if one.facts and one.facts.method > 1]
    rerun = {(label, entry.use) for one in later for label, entry in one.spec.optimizers.items()}
    reasons = {}
    for experiment in experiments:
        early = experiment.facts is not None and experiment.facts.method == 1
        for label, entry in experiment.spec.optimizers.items():
            if fault := known_fault(experiment, label):
                reasons[experiment.id, label] = fault
            elif early and later and is_own(experiment.spec.task.name):
                reasons[experiment.id, label] = (
                    "an earlier release trained and scored this task by other rules"
                )
            elif early and is_own(entry.use) and (label, entry.use) in rerun:
                reasons[experiment.id, label] = "a later release has run it again"
    return reasons
