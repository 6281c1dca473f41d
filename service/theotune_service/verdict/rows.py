"""One optimizer's row: the setting that validation chose, its scores, and what the search cost."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, Field

from theotune_service.records import Trial
from theotune_service.verdict import fairness, notation, twins
from theotune_service.verdict.significance import Difference, Summary, summarize
from theotune_spaces.messages import FINISHED, Direction, Phase, TrialState
from theotune_spaces.optimizers import split_setting
from theotune_spaces.published import Published
from theotune_spaces.ranking import rank_settings
from theotune_spaces.schedules import idle_options
from theotune_spaces.spec import Domain, Params, TaskSpec, Value

Split = Literal["test", "validation"]
_ENOUGH_SEEDS = 3  # the paper's


@dataclass(frozen=True)
class Entrant:
    """An optimizer with all its trials, from one experiment or pooled from several."""

    label: str
    use: str
    space: dict[str, Domain]
    trials: list[Trial]
    published: Published | None = None
    fault: str | None = None
    """Why its results are known to be wrong."""


class Scores(BaseModel):
    """A setting's scores over seeds. `test` is empty unless the setting was confirmed."""

    params: Params | None = None
    validation: Summary = Summary()
    test: Summary = Summary()


class DefaultScores(Scores):
    state: TrialState = Field(description="`completed`, or what stopped it.")


class Row(Scores):
    rank: int = 0
    optimizer: str = Field(description="Its name in the spec.")
    title: str = Field(description="Its name for print.")
    use: str
    tied_with_best: bool = Field(False, description="The leader, and all that the seeds cannot tell from it.")
    difference: Difference | None = Field(None, description="From the leader, on the ranked score.")
    no_effect: dict[str, list[Value]] = Field(
        {}, description="Parameters with other values that gave this very result, and all those values."
    )
    runner_up: Scores | None = Field(description="Its second-best setting.")
    default: DefaultScores | None = Field(description="The paper's or library's setting, if it was run.")
    published: Published | None = Field(description="The paper's figure, where data and protocol match.")
    space: dict[str, Domain]
    settings: int = Field(description="Distinct settings tried: the tuning budget.")
    trials: int = Field(description="Search trials finished.")
    confirm_trials: int
    diverged: int
    pruned: int
    failed: int
    reused: int
    epochs_spent: float = Field(description="With probes, confirmation and reused trials.")
    device_seconds: float
    flags: list[str]
    trial_ids: list[str] = Field(description="The runs of the chosen setting, one for each seed.")
    experiment_ids: list[str] = Field(description="The experiments that its trials belong to.")


def make_row(entrant: Entrant, task: TaskSpec, direction: Direction, phase: Phase) -> tuple[Row, list[Trial]]:
    """An unranked row, and the runs of its setting, which is chosen among the trials of `phase`."""
    finished = [trial for trial in entrant.trials if trial.state in FINISHED]
    search = [trial for trial in finished if trial.phase == "search"]
    confirm = [trial for trial in finished if trial.phase == "confirm"]
    confirmed = _well_founded_first(rank_settings(confirm, direction)) if phase == "confirm" else []
    # A setting that failed confirmation outright must not return with its search score.
    seen = {trial.setting for trial in confirm} if confirmed else set()
    order = confirmed + [seeds for seeds in rank_settings(search, direction) if seeds[0].setting not in seen]
    chosen = order[0] if order else []
    same = twins.twins_of(chosen[0].setting, finished) if chosen else {}
    no_effect = twins.differences([chosen[0].params, *same.values()]) if same else {}
    second = next((seeds for seeds in order[1:] if seeds[0].setting not in same), None)
    states = Counter(trial.state for trial in finished)
    row = Row(
        **dict(_scores(chosen)),
        optimizer=entrant.label,
        title=notation.title(entrant.label, entrant.use),
        use=entrant.use,
        no_effect=no_effect,
        runner_up=_scores(second) if second else None,
        default=_default(entrant, task, order, search),
        published=entrant.published,
        space=entrant.space,
        settings=len({trial.setting for trial in search}),
        trials=len(search),
        confirm_trials=len(confirm),
        diverged=states["diverged"],
        pruned=states["pruned"],
        failed=states["failed"],
        reused=sum(trial.reused_from is not None for trial in finished),
        epochs_spent=sum(trial.epochs_spent for trial in entrant.trials),
        device_seconds=sum(trial.device_seconds for trial in entrant.trials),
        flags=_flags(entrant, chosen, finished, phase)
        + _doubts(entrant, task, chosen, no_effect, 1 + len(same)),
        trial_ids=[trial.id for trial in chosen],
        experiment_ids=list(dict.fromkeys(trial.experiment_id for trial in entrant.trials)),
    )
    return row, chosen


def by_seed(seeds: Sequence[Trial], split: Split) -> dict[int, float]:
    scores = {trial.seed: getattr(trial, split) for trial in seeds if trial.state == "completed"}
    return {seed: score for seed, score in scores.items() if score is not None}


def _well_founded_first(ranked: list[list[Trial]]) -> list[list[Trial]]:
    """Pooled experiments differ in their seeds, and one or two lucky ones must not displace five."""
    enough = min(_ENOUGH_SEEDS, max(map(len, ranked), default=0))
    return sorted(ranked, key=lambda seeds: (any(t.state != "completed" for t in seeds), len(seeds) < enough))


def _scores(seeds: Sequence[Trial]) -> Scores:
    return Scores(
        params=seeds[0].params if seeds else None,
        validation=summarize(list(by_seed(seeds, "validation").values())),
        test=summarize(list(by_seed(seeds, "test").values())),
    )


def _default(
    entrant: Entrant, task: TaskSpec, order: list[list[Trial]], search: list[Trial]
) -> DefaultScores | None:
    firsts: dict[int, Trial] = {}
    for trial in search:
        firsts.setdefault(trial.setting, trial)
    defaults = (t for t in firsts.values() if fairness.is_default(entrant.use, entrant.space, t.params, task))
    first = next(defaults, None)
    if first is None:
        return None
    seeds = next((seeds for seeds in order if seeds[0].setting == first.setting), None)
    return DefaultScores(**dict(_scores(seeds or [first])), state="completed" if seeds else first.state)


def _flags(entrant: Entrant, chosen: list[Trial], finished: list[Trial], phase: Phase) -> list[str]:
    if not finished:
        return ["no result"]
    if not chosen:
        return [f"all trials {_endings(finished)}"]
    flags = []
    if lost := [trial for trial in chosen if trial.state != "completed"]:
        flags.append(f"{len(lost)} of {len(chosen)} seeds {_endings(lost)}")
    if chosen[0].phase != phase:
        runs = [trial for trial in finished if trial.phase == "confirm"]
        flags.append(f"all confirmation runs {_endings(runs)}" if runs else "not confirmed")
    if failed := sum(trial.state == "failed" for trial in finished):
        flags.append(f"{notation.count(failed, 'trial')} failed")
    if unscored := sum(t.phase == "confirm" and t.state == "completed" and t.test is None for t in chosen):
        flags.append(f"{unscored} of {len(chosen)} seeds gave no finite test score")
    return flags


def _doubts(
    entrant: Entrant, task: TaskSpec, chosen: list[Trial], no_effect: dict[str, list[Value]], equal: int
) -> list[str]:
    """Where the chosen setting says less than it seems to."""
    flags = [f"wrong, so run it again: {entrant.fault}"] if entrant.fault else []
    if not chosen:
        return flags
    params = chosen[0].params
    if no_effect:
        names = notation.listing(list(no_effect))
        flags.append(f"{names} made no difference: {equal:,} settings gave identical results")
    for name in idle_options(split_setting(entrant.use, params, task)[1], task.epochs):
        flags.append(f"{name} cannot act in {notation.count(task.epochs, 'epoch')}")
    by_run = twins.results(chosen)
    if len(by_run) > 1 and len(set(by_run.values())) == 1:
        flags.append("all seeds gave identical results")
    effective = {name: domain for name, domain in entrant.space.items() if name not in no_effect}
    return flags + fairness.edges(effective, params)


def _endings(trials: list[Trial]) -> str:
    return " or ".join(sorted({trial.state for trial in trials}))
