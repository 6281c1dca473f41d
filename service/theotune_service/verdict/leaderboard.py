"""Optimizers in order, which of them the seeds can tell apart, and the verdict in one sentence."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from pydantic import BaseModel, Field

from theotune_service.records import Experiment, Trial
from theotune_service.verdict import sentences, twins
from theotune_service.verdict.rows import Entrant, Row, Split, by_seed, make_row
from theotune_service.verdict.significance import ALPHA, BySeed, difference, holm
from theotune_service.verdict.superseded import known_fault
from theotune_spaces.messages import FINISHED, Direction, Phase, TaskFacts
from theotune_spaces.published import published
from theotune_spaces.ranking import badness
from theotune_spaces.spec import TaskSpec


class Leaderboard(BaseModel):
    name: str
    task: str
    metric: str | None = Field(description="Null until a worker has loaded the task.")
    direction: Direction | None
    ranked_on: Split = Field(description="`validation` until every optimizer has confirmation runs.")
    provisional: bool = Field(description="Whether the search is unfinished.")
    verdict: str
    notes: list[str]
    rows: list[Row]


def leaderboard(experiment: Experiment, trials: Iterable[Trial]) -> Leaderboard:
    """The leaderboard of one experiment."""
    entrants = entrants_of(experiment, trials)
    return rank(experiment.name, experiment.spec.task, experiment.facts, entrants, experiment.state)


def entrants_of(experiment: Experiment, trials: Iterable[Trial]) -> list[Entrant]:
    spec, facts = experiment.spec, experiment.facts
    own = defaultdict(list)
    for trial in trials:
        own[trial.optimizer].append(trial)
    return [
        Entrant(
            label,
            entry.use,
            entry.space,
            own[label],
            published(spec, facts, label) if facts else None,
            known_fault(experiment, label),
        )
        for label, entry in spec.optimizers.items()
    ]


def rank(
    name: str,
    task: TaskSpec,
    facts: TaskFacts | None,
    entrants: Sequence[Entrant],
    state: str = "succeeded",
    phase: Phase | None = None,
) -> Leaderboard:
    """Ranks optimizers on the runs of `phase`: by default confirmation, once all have reached it."""
    direction = facts.direction if facts else "maximize"
    provisional = state != "succeeded"
    phase = phase or _phase(entrants)
    made = [make_row(entrant, task, direction, phase) for entrant in entrants]
    split: Split = "test" if any(row.test.n for row, _ in made) else "validation"
    scores = {row.optimizer: by_seed([t for t in seeds if t.phase == phase], split) for row, seeds in made}

    def place(row: Row, seeds: list[Trial]) -> tuple[float, float, float, float]:
        # The mean of the seeds that survived flatters an optimizer, so lost seeds count first.
        lost = 1 - len(scores[row.optimizer]) / len(seeds) if seeds else 2 if row.trials == 0 else 3
        mean = badness(getattr(row, split).mean, direction)
        return lost, float(f"{mean:.12g}"), badness(row.validation.mean, direction), -row.trials

    rows = [row for row, _ in sorted(made, key=lambda pair: place(*pair))]
    for number, row in enumerate(rows, start=1):
        row.rank = number
    _compare([row for row in rows if scores[row.optimizer]], scores, direction)
    copies = _copies_of_the_leader(rows, {row.optimizer: twins.results(seeds) for row, seeds in made})
    if not provisional:
        _flag_budgets(rows)
    metric = facts.metric if facts else None
    return Leaderboard(
        name=name,
        task=task.name,
        metric=metric,
        direction=facts.direction if facts else None,
        ranked_on=split,
        provisional=provisional,
        verdict=sentences.verdict(rows, copies, metric, split, state),
        notes=sentences.notes(rows, task, facts, state, phase),
        rows=rows,
    )


def _phase(entrants: Sequence[Entrant]) -> Phase:
    """Search and confirmation scores are never ranked against each other."""
    alive = [e.trials for e in entrants if any(trial.state == "completed" for trial in e.trials)]
    confirmed = (any(t.phase == "confirm" and t.state in FINISHED for t in trials) for trials in alive)
    return "confirm" if alive and all(confirmed) else "search"


def _compare(rows: list[Row], scores: Mapping[str, BySeed], direction: Direction) -> None:
    """Sets each row's difference from the first, and whether the two are tied."""
    if not rows:
        return
    leader, *others = rows
    leader.tied_with_best = True
    gaps = [difference(scores[row.optimizer], scores[leader.optimizer]) for row in others]
    adjusted = holm([1.0 if gap.p is None else gap.p for gap in gaps])
    for row, gap, p in zip(others, gaps, adjusted, strict=True):
        gap.p_holm = None if gap.p is None else p
        row.difference = gap
        row.tied_with_best = p >= ALPHA or badness(gap.mean, direction) <= 0
        if gap.method == "sign" and gap.mean:
            row.flags.append("same gap on every seed")
        if gap.method == "welch t":
            row.flags.append("seeds not paired with the leader's")


def _copies_of_the_leader(rows: list[Row], results: Mapping[str, twins.Results]) -> list[Row]:
    """Flags the other rows whose results are the leader's to the last digit, and gives them."""
    copies = [row for row in rows[1:] if twins.identical(results[row.optimizer], results[rows[0].optimizer])]
    for row in copies:
        row.flags.append(f"identical results to {rows[0].title}")
    return copies


def _flag_budgets(rows: list[Row]) -> None:
    most = max((row.settings for row in rows), default=0)
    for row in rows:
        if row.settings < most:
            row.flags.append(f"smaller budget: {row.settings:,} of {most:,} settings")
