"""One leaderboard from the pooled trials of experiments that are comparable."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from pydantic import BaseModel, Field

from theotune_service.records import Experiment, Trial
from theotune_service.verdict import fairness, notation
from theotune_service.verdict.leaderboard import Leaderboard, entrants_of, rank
from theotune_service.verdict.rows import Entrant
from theotune_service.verdict.superseded import reasons_to_leave_out
from theotune_spaces.messages import FINISHED, Phase, TaskFacts
from theotune_spaces.optimizers import split_setting
from theotune_spaces.spec import Domain, Params, Range, TaskSpec, is_own

Part = tuple[Experiment, Entrant]


class Source(BaseModel):
    id: str
    name: str


class Comparison(BaseModel):
    """What comparable experiments have in common."""

    key: str
    task: TaskSpec
    facts: TaskFacts | None
    experiments: list[Source] = Field(description="Those that succeeded, oldest first.")


class PooledLeaderboard(Leaderboard):
    key: str
    experiments: list[Source] = Field(description="Those whose trials were pooled, oldest first.")


def describe(key: str, experiments: Sequence[Experiment]) -> Comparison:
    sources = [Source(id=e.id, name=e.name) for e in experiments if e.state == "succeeded"]
    return Comparison(
        key=key, task=experiments[-1].spec.task, facts=experiments[-1].facts, experiments=sources
    )


def pool(key: str, experiments: Sequence[Experiment], trials: Mapping[str, list[Trial]]) -> PooledLeaderboard:
    """Ranks the trials of those `experiments` that succeeded.

    The others are left out because a setting confirmed on one lucky seed could displace a sound one.
    """
    common = describe(key, experiments)
    parts: dict[tuple[str, str], list[Part]] = defaultdict(list)
    succeeded = [experiment for experiment in experiments if experiment.state == "succeeded"]
    left_out = reasons_to_leave_out(succeeded)
    for experiment in succeeded:
        for entrant in entrants_of(experiment, trials[experiment.id]):
            if (experiment.id, entrant.label) not in left_out:
                parts[entrant.label, _meaning(experiment, entrant)].append((experiment, entrant))
    meanings = Counter(label for label, _ in parts)
    entrants = [
        replace(_merge(same), label=f"{label} ({meaning})" if meanings[label] > 1 and meaning else label)
        for (label, meaning), same in parts.items()
    ]
    confirmed = any(trial.phase == "confirm" for entrant in entrants for trial in entrant.trials)
    phase: Phase = "confirm" if confirmed else "search"
    state = "succeeded" if entrants else experiments[0].state
    board = rank(common.task.name, common.task, common.facts, entrants, state, phase)
    pooled = notation.count(len(common.experiments), "experiment")
    board.notes.append(
        f"Pooled from {pooled} that succeeded; of a trial that several hold, the newest counts."
    )
    for reason in dict.fromkeys(left_out.values()):
        ids, labels = zip(*(entry for entry, why in left_out.items() if why == reason), strict=True)
        entries = (
            f"{notation.listing([*dict.fromkeys(labels)])} of {notation.count(len(set(ids)), 'experiment')}"
        )
        board.notes.append(f"Left out: {entries}, because {reason}.")
    return PooledLeaderboard(**dict(board), key=key, experiments=common.experiments)


def _meaning(experiment: Experiment, entrant: Entrant) -> str:
    """What must agree for two entries of one name to be one optimizer. A built-in name needs nothing."""
    if entrant.label == entrant.use and not is_own(entrant.use):
        return ""
    varied = fairness.searched(entrant.space)
    fixed = [f"{n}={notation.domain(d)}" for n, d in sorted(entrant.space.items()) if n not in varied]
    code = [f"code {_code(experiment, entrant.label)[:10]}"] if is_own(entrant.use) else []
    return ", ".join([entrant.use, *code, *fixed])


def _code(experiment: Experiment, label: str) -> str:
    """What stands for the class of an entry. One that nobody can vouch for is that experiment's alone."""
    if experiment.facts and experiment.facts.method > 1:
        return experiment.facts.optimizers.get(label) or experiment.id
    return experiment.code or experiment.id


def _merge(parts: list[Part]) -> Entrant:
    """Numbers the settings anew, and keeps one trial for each setting, seed and phase."""
    numbers: dict[Hashable, int] = {}
    kept: dict[tuple[int, int, str], Trial] = {}
    for experiment, entrant in parts:
        renumbered: dict[int, int] = {}
        for trial in (trial for trial in entrant.trials if trial.state in FINISHED):
            if trial.setting not in renumbered:
                in_full = _in_full(entrant.use, trial.params, experiment.spec.task)
                renumbered[trial.setting] = numbers.setdefault(in_full, len(numbers))
            slot = renumbered[trial.setting], trial.seed, trial.phase
            if slot not in kept or _shortfall(trial) <= _shortfall(kept[slot]):
                same = trial.setting == slot[0]
                kept[slot] = trial if same else trial.model_copy(update={"setting": slot[0]})
    entrants = [entrant for _, entrant in parts]
    names = dict.fromkeys(name for entrant in entrants for name in entrant.space)
    space = {name: _union([e.space[name] for e in entrants if name in e.space]) for name in names}
    published = next((entrant.published for entrant in entrants if entrant.published), None)
    return replace(entrants[0], space=space, trials=list(kept.values()), published=published)


def _in_full(use: str, params: Params, task: TaskSpec) -> Hashable:
    """Equal for a setting that spells a default out and one that leaves it unsaid."""
    own, training = split_setting(use, params, task)
    return frozenset((name, tuple(v) if isinstance(v, list) else v) for name, v in own.items()), training


def _shortfall(trial: Trial) -> tuple[bool, bool, bool]:
    """Of two runs of one trial, that which ran to its end stands, then the original, then the newer."""
    return trial.state == "failed", trial.state == "pruned", trial.reused_from is not None


def _union(domains: list[Domain]) -> Domain:
    if all(domain == domains[0] for domain in domains):
        return domains[0]
    ranges = [domain for domain in domains if isinstance(domain, Range)]
    lists = [d if isinstance(d, list) else [d] for d in domains if not isinstance(d, Range)]
    values = [value for choices in lists for value in choices]
    if not ranges:
        return [value for i, value in enumerate(values) if value not in values[:i]]
    ends = [end for r in ranges for end in (r.min, r.max)] + [v for v in values if isinstance(v, int | float)]
    return Range(min=min(ends), max=max(ends), log=all(r.log for r in ranges) and min(ends) > 0)
