"""Which settings go on after a rung: Optuna's pruners, fitted to trials that arrive together."""

import copy
import json
import math
import zlib
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Mapping

import optuna
from optuna.pruners import BasePruner, HyperbandPruner, NopPruner, SuccessiveHalvingPruner
from optuna.trial import FrozenTrial

from theotune_spaces.rungs import REDUCTION, fewest_survivors, rungs
from theotune_spaces.spec import Spec


def make_pruner(spec: Spec, settings: int) -> BasePruner:
    """The pruner for the study of one optimizer that tries `settings` settings."""
    epochs = rungs(spec, settings)
    if not epochs:
        return NopPruner()
    rule: BasePruner = SuccessiveHalvingPruner(min_resource=1, reduction_factor=REDUCTION)
    if spec.search.pruner == "hyperband":
        # The extra step keeps Optuna's floating-point logarithm from losing a bracket.
        rule = _HyperbandBySetting(1, REDUCTION ** len(epochs) + 1, REDUCTION)
    return _AtRungs(rule, epochs, fewest_survivors(spec))


def survivors(
    study: optuna.Study, rung: int, scores: Mapping[optuna.Trial, float | None]
) -> list[optuna.Trial]:
    """Report the probe scores at epoch `rung`, and return the trials that go on, best first.

    The order of `scores` does not matter. Scores from earlier calls for this rung compete too. A trial
    without a finite score never goes on.
    """
    scored = {trial: score for trial, score in scores.items() if score is not None and math.isfinite(score)}
    for trial, score in scored.items():
        trial.report(score, rung)
    reported = {trial.number: trial for trial in study.get_trials(deepcopy=False)}
    field = {trial: copy.deepcopy(reported[trial.number]) for trial in scored}
    best_first = sorted(field, key=lambda trial: _sign(study) * _score(field[trial], rung))

    # Optuna compares a trial only with those that it was asked about before, so in one round of
    # questions the order would decide. The first round enters the field; the second, on the same
    # snapshots, judges each trial against all of it.
    alone, leagues = _showing(study, []), defaultdict(list)
    for trial in best_first:
        study.pruner.prune(alone, field[trial])
        leagues[_league(study, field[trial])].append(trial)
    # Each question reads the whole field, so only those are asked that find where a league's passes end.
    passed = set()
    for league in leagues.values():
        passed.update(league[: bisect_left(league, True, key=lambda t: study.pruner.prune(study, field[t]))])
    return [trial for trial in best_first if trial in passed]


def _showing(study: optuna.Study, trials: list[FrozenTrial]) -> optuna.Study:
    """The same study, in which a pruner finds these rivals alone."""
    view = copy.copy(study)
    view.get_trials = lambda *_, **__: trials  # type: ignore[method-assign]
    return view


def _league(study: optuna.Study, trial: FrozenTrial) -> Hashable:
    """Equal for trials that face the same rivals: those of one bracket that were judged at the same rungs."""
    rule = getattr(study.pruner, "rule", None)
    bracket = rule._get_bracket_id(study, trial) if isinstance(rule, _HyperbandBySetting) else 0
    return bracket, frozenset(trial.intermediate_values)


class _AtRungs(BasePruner):
    """Applies a rule at our rungs, and overrules it for the best few."""

    def __init__(self, rule: BasePruner, epochs: list[int], fewest: int) -> None:
        self.rule = rule
        self._steps = {epoch: REDUCTION**index for index, epoch in enumerate(epochs)}
        self._fewest = fewest

    def prune(self, study: optuna.Study, trial: FrozenTrial) -> bool:
        rung = trial.last_step
        if rung is None or rung not in self._steps:
            return False
        score = _score(trial, rung)
        # Optuna's rungs are exact powers; ours are rounded to whole epochs.
        as_power = copy.copy(trial)
        as_power.intermediate_values = {self._steps[rung]: score}
        if not self.rule.prune(study, as_power):
            return False
        sign = _sign(study)
        ahead = 0
        for rival in study.get_trials(deepcopy=False):
            ahead += rung in rival.intermediate_values and sign * _score(rival, rung) < sign * score
            if ahead >= self._fewest:
                return True
        return False


class _HyperbandBySetting(HyperbandPruner):
    """Optuna draws a bracket from the study's name and the trial's number, which a shuffle changes."""

    def _get_bracket_id(self, study: optuna.Study, trial: FrozenTrial) -> int:
        draw = _checksum(trial) % self._total_trial_allocation_budget
        for bracket, share in enumerate(self._trial_allocation_budgets):
            draw -= share
            if draw < 0:
                return bracket
        raise AssertionError("the brackets' shares add up to the total")

    def _create_bracket_study(self, study: optuna.Study, bracket_id: int) -> optuna.Study:
        trials = study.get_trials(deepcopy=False)
        return _showing(
            study, [trial for trial in trials if self._get_bracket_id(study, trial) == bracket_id]
        )


def _sign(study: optuna.Study) -> int:
    """The factor that makes lower scores better."""
    return -1 if study.direction == optuna.study.StudyDirection.MAXIMIZE else 1


def _score(trial: FrozenTrial, rung: int) -> float:
    """The probe's score, moved in its last digits by the setting, because Optuna lets all ties pass."""
    score = trial.intermediate_values[rung]
    # The last digit of zero is a denormal, which a process that has trained flushes away.
    return score + math.ulp(score or 1e-100) * (_checksum(trial) % 2**20)


def _checksum(trial: FrozenTrial) -> int:
    setting = trial.user_attrs.get("params", trial.params)
    return zlib.crc32(json.dumps(setting, sort_keys=True).encode())
