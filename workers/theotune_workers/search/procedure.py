"""An experiment from start to end: search in waves, prune at rungs, then confirm on fresh seeds.

The procedure is a generator. It yields trials to train, and goes on once their records are up to date.
A new job walks the same steps, and finds the finished trials already done. For that, a setting's way through
the rungs follows from the probes alone, whatever has become of its trials since.
"""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import mean

from theotune_spaces.messages import FINISHED, Phase, TaskFacts, TrialIdentity, TrialRecord, TrialUpdate
from theotune_spaces.plan import confirm_seeds, search_seeds
from theotune_spaces.rungs import rungs
from theotune_spaces.spec import Spec
from theotune_workers.search.pruning import Pruner
from theotune_workers.search.sampling import Setting, Study
from theotune_workers.search.selection import Contender, Contest


@dataclass(frozen=True)
class Stage:
    """Train these trials to this epoch. Short of the last epoch, probe them there."""

    trials: list[TrialRecord]
    until: int

    def unfinished(self, trials: Iterable[TrialRecord]) -> list[TrialRecord]:
        due = (trial for trial in trials if trial.state not in FINISHED and self.until not in trial.probes)
        return [trial for trial in due if trial.checkpoint_epoch <= self.until]

    @property
    def reached(self) -> bool:
        """Whether any trial has come through it."""
        return any(trial.state == "completed" or self.until in trial.probes for trial in self.trials)


@dataclass
class Procedure:
    """Decides which trials an experiment trains, and how far."""

    spec: Spec
    facts: TaskFacts
    declare: Callable[[list[TrialIdentity]], list[TrialRecord]]
    """Gives the stored record of each trial, making or reusing the new ones."""
    report: Callable[[list[TrialUpdate]], None]
    reopen: Callable[[list[TrialRecord]], None]
    """Queues pruned trials again, in storage and in these records."""
    earlier: Sequence[TrialIdentity] = ()
    """The trials that earlier jobs declared."""
    error: str | None = field(default=None, init=False)
    """Set when the search has ended with errors and no result."""

    def __post_init__(self) -> None:
        self._earlier_seeds: dict[tuple[str, int, Phase], set[int]] = defaultdict(set)
        for trial in self.earlier:
            self._earlier_seeds[trial.optimizer, trial.setting, trial.phase].add(trial.seed)
        self._studies: dict[str, Study] = {}
        self._contests: dict[str, Contest] = {}
        direction = self.facts.direction
        for label in self.spec.optimizers:
            asked = {trial.setting: trial.params for trial in self.earlier if trial.optimizer == label}
            study = self._studies[label] = Study(self.spec, label, direction, asked)
            pruner = Pruner(self.spec, label, direction, rungs(self.spec, study.budget, self.facts.cheap))
            self._contests[label] = Contest(pruner, direction)

    def stages(self) -> Iterator[Stage]:
        while wave := [Contender(one) for study in self._studies.values() for one in study.ask_wave()]:
            yield from self._search(wave)
            for label, study in self._studies.items():
                study.tell([_result(one) for one in wave if one.setting.optimizer == label])
        top = self.spec.confirm.top if confirm_seeds(self.spec) else 0
        yield from self._promote(list(self._contests.values()), max(1, top))
        replaced = yield from self._confirm(top)
        yield from self._tie_up(top, replaced)
        self.error = _sole_error([t for one in self._everyone() for t in one.trials["search"].values()])

    def _search(self, wave: list[Contender]) -> Iterator[Stage]:
        """Prunes a wave on the first seed, and trains what is left on every seed."""
        self._add("search", [(one, self.spec.seed) for one in wave])
        for one in wave:
            self._contests[one.setting.optimizer].contenders.append(one)
        for rung in sorted({rung for contest in self._contests.values() for rung in contest.pruner.rungs}):
            judged = {
                label: [one for one in wave if one.setting.optimizer == label and one.stopped_at is None]
                for label, contest in self._contests.items()
                if rung in contest.pruner.rungs
            }
            yield self._stage([one.first for ones in judged.values() for one in ones], rung)
            for label, ones in judged.items():
                self._prune(self._contests[label].pruner, rung, ones)
        going_on = [one for one in wave if one.stopped_at is None]
        yield self._to_the_end("search", [(one, n) for n in search_seeds(self.spec) for one in going_on])

    def _prune(self, pruner: Pruner, rung: int, judged: list[Contender]) -> None:
        for one in judged:
            if rung in one.first.probes:
                pruner.enter(rung, one.setting.number, one.setting.params, score := one.first.probes[rung])
                if score is not None:
                    one.setting.asked.report(score, rung)  # by which TPE orders the pruned
        passed = pruner.survivors(rung)
        for one in judged:
            trial = one.first
            # Reused, or promoted by an earlier job.
            beyond = trial.state == "completed" or (
                trial.state not in FINISHED and trial.checkpoint_epoch > rung
            )
            if one.setting.number in passed or (beyond and rung not in trial.probes):
                continue
            one.stopped_at = rung
            if trial.state not in FINISHED and not beyond:
                trial.state = "pruned"
                self.report([TrialUpdate(**vars(trial))])

    def _promote(self, contests: list[Contest], wanted: int) -> Iterator[Stage]:
        """Trains the best pruned settings after all, until each optimizer has `wanted` to confirm."""
        while promoted := [one for contest in contests for one in contest.promote(wanted)]:
            yield from self._warily("search", {one: {self.spec.seed} for one in promoted})

    def _confirm(self, top: int) -> Generator[Stage, None, list[Contest]]:
        """Confirms each optimizer's best settings, and the next while none has held on every seed.

        Returns the optimizers for which that was necessary.
        """
        contests = list(self._contests.values())
        best = [one for contest in contests for one in contest.unconfirmed()[:top]]
        yield self._to_the_end("confirm", [(one, n) for n in confirm_seeds(self.spec) for one in best])
        replaced = needy = [contest for contest in contests if contest.needs_another]
        while needy:
            yield from self._promote(needy, 1)
            # The seed that the others lost goes first, so that a hopeless setting costs one trial.
            following = {
                one: {contest.hardest_seed} for contest in needy for one in contest.unconfirmed()[:1]
            }
            yield from self._warily("confirm", following)
            needy = [contest for contest in needy if contest.needs_another and contest.has_more]
        return replaced

    def _tie_up(self, top: int, replaced: list[Contest]) -> Iterator[Stage]:
        """Puts settings that were passed over, but have results, on as many seeds as their rivals.

        Those results were reused, or date from before failed trials were retried.
        """
        begun = [
            one
            for one in self._everyone()
            if one.stopped_at is not None
            and (one.first.state not in ("pruned", "diverged", "failed") or len(self._had(one, "search")) > 1)
        ]
        yield from self._warily("search", {one: {self.spec.seed} for one in begun})
        due = [one for one in self._everyone() if self._had(one, "confirm")]
        due += [one for c in self._contests.values() if c not in replaced for one in c.ranked()[:top]]
        yield from self._warily("confirm", {one: set() for one in due if not one.trials["confirm"]})

    def _warily(self, phase: Phase, first: dict[Contender, set[int]]) -> Iterator[Stage]:
        """Trains settings on some seeds, and those that complete them on all the others."""
        if not first:
            return
        tried = [(one, n) for one, seeds in first.items() for n in sorted(seeds | self._had(one, phase))]
        yield self._to_the_end(phase, tried)
        seeds = search_seeds(self.spec) if phase == "search" else confirm_seeds(self.spec)
        yield self._to_the_end(phase, [(one, n) for n in seeds for one in first if not one.lost(phase)])

    def _to_the_end(self, phase: Phase, runs: list[tuple[Contender, int]]) -> Stage:
        self._add(phase, [(one, seed) for one, seed in runs if seed not in one.trials[phase]])
        return self._stage([one.trials[phase][seed] for one, seed in runs], self.spec.task.epochs)

    def _stage(self, trials: list[TrialRecord], until: int) -> Stage:
        if pruned := [trial for trial in trials if trial.state == "pruned" and until not in trial.probes]:
            self.reopen(pruned)
        return Stage(trials, until)

    def _add(self, phase: Phase, runs: list[tuple[Contender, int]]) -> None:
        wanted = [
            TrialIdentity(optimizer=s.optimizer, setting=s.number, params=s.params, seed=seed, phase=phase)
            for s, seed in ((one.setting, seed) for one, seed in runs)
        ]
        for (one, seed), record in zip(runs, self.declare(wanted) if wanted else [], strict=True):
            one.trials[phase][seed] = record

    def _had(self, one: Contender, phase: Phase) -> set[int]:
        """The seeds on which earlier jobs declared a setting."""
        return self._earlier_seeds.get((one.setting.optimizer, one.setting.number, phase), set())

    def _everyone(self) -> list[Contender]:
        return [one for contest in self._contests.values() for one in contest.contenders]


def _sole_error(trials: list[TrialRecord]) -> str | None:
    if any(trial.state == "completed" for trial in trials):
        return None
    errors = (trial.error for trial in trials if trial.state == "failed")
    return next((f"No trial completed. The first error:\n{error}" for error in errors), None)


def _result(one: Contender) -> tuple[Setting, float | None, bool]:
    """What the sampler learns: the mean over the seeds, unless it was pruned or lost one of them."""
    if one.stopped_at is not None or one.lost("search"):
        return one.setting, None, one.pruned
    scores = [trial.validation for trial in one.trials["search"].values() if trial.validation is not None]
    return one.setting, mean(scores), False
