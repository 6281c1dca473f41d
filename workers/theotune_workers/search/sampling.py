"""One optimizer's Optuna study: which settings to try, wave by wave, each of them once."""

import json
import math
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler, GPSampler, QMCSampler, RandomSampler, TPESampler
from optuna.trial import TrialState

from theotune_spaces.messages import Direction
from theotune_spaces.plan import budget, grid, sampler_for, space_size
from theotune_spaces.spec import Domain, Params, Range, Spec, Value

_REPEATS = 10
"""Repeated suggestions after which the next untried setting is taken instead."""

optuna.logging.set_verbosity(optuna.logging.WARNING)
warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)


@dataclass(frozen=True, eq=False)
class Setting:
    optimizer: str
    number: int
    params: Params
    asked: optuna.Trial


class Study:
    """Seeded, so that a job that starts again and replays the stored results is asked the same settings."""

    def __init__(self, spec: Spec, label: str, direction: Direction, stored: Mapping[int, Params]) -> None:
        """`stored` holds the settings that earlier jobs were given, by their numbers."""
        self.budget = budget(spec, label)
        self._stored = stored
        self._label = label
        self._space = spec.optimizers[label].space
        self._sampler = sampler_for(spec, label)
        adaptive = self._sampler in ("tpe", "gp")
        self._wave = max(1, self.budget // 3) if adaptive else self.budget
        self._distributions = {
            name: _distribution(domain)
            for name, domain in self._space.items()
            if isinstance(domain, Range | list)
        }
        self._untried: Iterator[Params] = grid(self._space)
        self._tried: set[str] = set()
        self._asked = 0
        self._scores: list[float] = []
        self.optuna = optuna.create_study(
            study_name=label,
            direction=direction,
            sampler=_sampler(self._sampler, spec.seed, self._wave),
        )

    def ask_wave(self) -> list[Setting]:
        """The next settings; none when the budget is spent."""
        return [self._ask() for _ in range(min(self._wave, self.budget - self._asked))]

    def tell(self, results: list[tuple[Setting, float | None, bool]]) -> None:
        """Ends a wave. Each setting comes with its score, if it has one, and whether it was pruned."""
        self._scores += [score for _, score, _ in results if score is not None]
        maximize = self.optuna.direction == optuna.study.StudyDirection.MAXIMIZE
        # Optuna ignores failed trials, and would keep returning to where training diverges.
        # Its Gaussian process ignores pruned ones too, and may never see enough others to start.
        worst = (min if maximize else max)(self._scores, default=None)
        for setting, score, pruned in results:
            if pruned and self._sampler != "gp":
                self.optuna.tell(setting.asked, state=TrialState.PRUNED)
            elif score is not None:
                self.optuna.tell(setting.asked, score)
            elif worst is not None:
                self.optuna.tell(setting.asked, math.nextafter(worst, -math.inf if maximize else math.inf))
            else:
                self.optuna.tell(setting.asked, state=TrialState.FAIL)

    def _ask(self) -> Setting:
        asked, params = self._suggest()
        if (stored := self._stored.get(self._asked, params)) != params:
            # A retried trial has changed what the sampler knows. The setting that was run is what counts.
            self.optuna.tell(asked, state=TrialState.FAIL)
            asked, params = self._impose(stored), stored
            if self._sampler != "grid":
                self._untried = grid(self._space)
        self._tried.add(_key(params))
        self._asked += 1
        return Setting(self._label, self._asked - 1, params, asked)

    def _suggest(self) -> tuple[optuna.Trial, Params]:
        if self._sampler == "grid":  # Optuna's own grid samplers repeat points when trials overlap
            return self.optuna.ask(), next(self._untried)
        repeats = 0
        while repeats < _REPEATS or space_size(self._space) == math.inf:
            asked = self.optuna.ask(self._distributions)
            params = {name: _value(domain, asked.params.get(name)) for name, domain in self._space.items()}
            if _key(params) not in self._tried or repeats >= _REPEATS:  # a range too narrow to hold another
                return asked, params
            self.optuna.tell(asked, state=TrialState.FAIL)
            repeats += 1
        params = next(params for params in self._untried if _key(params) not in self._tried)
        return self._impose(params), params

    def _impose(self, params: Params) -> optuna.Trial:
        self.optuna.enqueue_trial(
            {name: _choice(self._space[name], params[name]) for name in self._distributions}
        )
        return self.optuna.ask(self._distributions)


def _sampler(name: str, seed: int, wave: int) -> BaseSampler:
    """Adaptive samplers start to learn after their first wave, not after Optuna's ten trials."""
    match name:
        case "tpe":
            return TPESampler(seed=seed, n_startup_trials=wave)
        case "gp":
            return GPSampler(seed=seed, n_startup_trials=wave)
        case "qmc":
            return QMCSampler(seed=seed, scramble=True, warn_independent_sampling=False)
    return RandomSampler(seed=seed)


def _distribution(domain: Range | list[Value]) -> BaseDistribution:
    """Optuna chooses among the positions of a list, since it cannot hold every kind of value."""
    if isinstance(domain, list):
        return CategoricalDistribution(range(len(domain)))
    if domain.integer:
        return IntDistribution(int(domain.min), int(domain.max), log=domain.log)
    return FloatDistribution(domain.min, domain.max, log=domain.log)


def _value(domain: Domain, choice: Any) -> Value:
    if isinstance(domain, list):
        return domain[choice]
    return choice if isinstance(domain, Range) else domain


def _choice(domain: Domain, value: Value) -> Value:
    return domain.index(value) if isinstance(domain, list) else value


def _key(params: Params) -> str:
    return json.dumps(params)
