"""An experiment from start to end: search in waves, prune at rungs, then confirm on fresh seeds.

The procedure is a generator. It yields trials to train, and goes on once their records are up to date.
It has no code for resuming: a new job walks the same steps, and finds the finished trials already done.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from statistics import mean

from theotune_spaces.messages import FINISHED, Phase, TaskFacts, TrialIdentity, TrialRecord, TrialUpdate
from theotune_spaces.plan import confirm_seeds, search_seeds
from theotune_spaces.ranking import rank_settings
from theotune_spaces.rungs import rungs
from theotune_spaces.spec import Spec
from theotune_workers.search.pruning import survivors
from theotune_workers.search.sampling import Setting, Study


@dataclass(frozen=True)
class Stage:
    """Train these trials to this epoch. Short of the last epoch, probe them there."""

    trials: list[TrialRecord]
    until: int

    def unfinished(self, trials: Iterable[TrialRecord]) -> list[TrialRecord]:
        return [trial for trial in trials if trial.state not in FINISHED and self.until not in trial.probes]


@dataclass
class Procedure:
    spec: Spec
    facts: TaskFacts
    declare: Callable[[list[TrialIdentity]], list[TrialRecord]]
    """Gives the stored record of each trial, making or reusing the new ones."""
    report: Callable[[list[TrialUpdate]], None]
    error: str | None = None
    """Set when the search has ended with errors and no result."""

    def stages(self) -> Iterator[Stage]:
        studies = {label: Study(self.spec, label, self.facts.direction) for label in self.spec.optimizers}
        searched: list[TrialRecord] = []
        while wave := [setting for study in studies.values() for setting in study.ask_wave()]:
            trials: dict[Setting, list[TrialRecord]] = {setting: [] for setting in wave}
            yield from self._search(studies, trials)
            for label, study in studies.items():
                study.tell([_result(s, seeds) for s, seeds in trials.items() if s.optimizer == label])
            searched += [trial for seeds in trials.values() for trial in seeds]
        self.error = _sole_error(searched)
        yield self._confirm(searched)

    def _search(self, studies: dict[str, Study], trials: dict[Setting, list[TrialRecord]]) -> Iterator[Stage]:
        """Prunes a wave on the first seed, and trains what is left on every seed."""
        first_seed, *other_seeds = search_seeds(self.spec)
        self._add(trials, list(trials), [first_seed])
        ladders = {
            label: rungs(self.spec, study.budget, self.facts.cheap) for label, study in studies.items()
        }
        going_on = list(trials)
        for rung in sorted({rung for ladder in ladders.values() for rung in ladder}):
            judged = {s: trials[s][0] for s in going_on if rung in ladders[s.optimizer]}
            yield Stage(list(judged.values()), rung)
            stopped: set[Setting] = set()
            for label, study in studies.items():
                stopped |= self._prune(study, rung, {s: t for s, t in judged.items() if s.optimizer == label})
            going_on = [setting for setting in going_on if setting not in stopped]
        self._add(trials, going_on, other_seeds)
        yield Stage([trial for setting in going_on for trial in trials[setting]], self.spec.task.epochs)

    def _prune(self, study: Study, rung: int, judged: dict[Setting, TrialRecord]) -> set[Setting]:
        """The settings that stop at this rung."""
        scores = {setting.asked: trial.probes.get(rung) for setting, trial in judged.items()}
        passed = set(survivors(study.optuna, rung, scores))
        stopped = set()
        for setting, trial in judged.items():
            if trial.state == "completed":
                continue  # reused, so it has a result, which must then stand on as many seeds as its rivals'
            if setting.asked not in passed or (trial.state == "pruned" and max(trial.probes) <= rung):
                stopped.add(setting)
                if trial.state not in FINISHED:
                    trial.state = "pruned"
                    self.report([TrialUpdate(**vars(trial))])
        return stopped

    def _confirm(self, searched: list[TrialRecord]) -> Stage:
        best = [
            seeds[0]
            for label in self.spec.optimizers
            for seeds in rank_settings(
                (trial for trial in searched if trial.optimizer == label), self.facts.direction
            )[: self.spec.confirm.top]
        ]
        wanted = [_on_seed(trial, seed, "confirm") for seed in confirm_seeds(self.spec) for trial in best]
        return Stage(self.declare(wanted), self.spec.task.epochs)

    def _add(
        self, trials: dict[Setting, list[TrialRecord]], settings: list[Setting], seeds: list[int]
    ) -> None:
        pairs = [(setting, seed) for seed in seeds for setting in settings]
        wanted = [
            # Once a setting is stored, its stored parameters count, whatever a sampler now says.
            _on_seed(trials[s][0], seed, "search")
            if trials[s]
            else TrialIdentity(
                optimizer=s.optimizer, setting=s.number, params=s.params, seed=seed, phase="search"
            )
            for s, seed in pairs
        ]
        for (setting, _), record in zip(pairs, self.declare(wanted), strict=True):
            trials[setting].append(record)


def _sole_error(trials: list[TrialRecord]) -> str | None:
    if any(trial.state == "completed" for trial in trials):
        return None
    return next((f"No trial completed. The first error:\n{t.error}" for t in trials if t.error), None)


def _on_seed(trial: TrialRecord, seed: int, phase: Phase) -> TrialIdentity:
    return TrialIdentity(
        optimizer=trial.optimizer, setting=trial.setting, params=trial.params, seed=seed, phase=phase
    )


def _result(setting: Setting, seeds: list[TrialRecord]) -> tuple[Setting, float | None, bool]:
    """What the sampler learns: the mean over the seeds, unless one of them did not complete."""
    scores = [
        trial.validation for trial in seeds if trial.state == "completed" and trial.validation is not None
    ]
    return setting, mean(scores) if len(scores) == len(seeds) else None, seeds[0].state == "pruned"
