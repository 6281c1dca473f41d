"""One optimizer's search, setting by setting: what more budget bought, and which parameters mattered."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import accumulate

from pydantic import BaseModel, Field

from theotune_service.verdict.fairness import Space, searched
from theotune_service.verdict.rows import Entrant
from theotune_spaces.messages import FINISHED, Direction, Score, TrialState
from theotune_spaces.ranking import badness, standing
from theotune_spaces.spec import Params, Range

_BUDGET_POINTS = 100
FEWEST_FOR_IMPORTANCE = 6
_MOST_FOR_IMPORTANCE = 2_000  # more are thinned evenly, from best to worst
_TOP_SETTINGS = 5  # Optuna advises at least this many above PED-ANOVA's quantile


@dataclass(frozen=True)
class Tried:
    """One setting, over its search seeds."""

    params: Params
    state: TrialState
    """`completed` only if every seed was."""
    validation: float | None
    """The mean over seeds, for a completed setting alone."""
    epochs_spent: float
    order: tuple[float, ...]
    """Sorts the best first; of those that were stopped, the pruned come first, the latest leading."""


class BudgetPoint(BaseModel):
    settings: int
    epochs_spent: float
    best: Score = Field(description="The best validation score so far, in the order of asking.")
    typical: Score = Field(description="Its median over all orders of the same settings.")


def tried_settings(entrant: Entrant, direction: Direction) -> list[Tried]:
    """The settings with a finished search trial, in the order of asking."""
    settings = defaultdict(list)
    for trial in entrant.trials:
        if trial.phase == "search" and trial.state in FINISHED:
            settings[trial.setting].append(trial)
    tried = []
    for _, seeds in sorted(settings.items()):
        states = {trial.state for trial in seeds}
        state = next(s for s in reversed(FINISHED) if s in states)
        scores = [trial.validation for trial in seeds if trial.validation is not None]
        lasted = max(trial.epochs_done for trial in seeds) if state == "pruned" else 0
        tried.append(
            Tried(
                seeds[0].params,
                state,
                sum(score / len(scores) for score in scores) if scores and state == "completed" else None,
                sum(trial.epochs_spent for trial in seeds),
                (*standing(seeds, direction), -lasted),
            )
        )
    return tried


def budget_curve(tried: list[Tried], direction: Direction) -> list[BudgetPoint]:
    def worse(score: float | None) -> float:
        return badness(score, direction)

    def better(best: float | None, new: float | None) -> float | None:
        return new if worse(new) < worse(best) else best

    n, scores = len(tried), [setting.validation for setting in tried]
    so_far = list(accumulate(scores, better))
    spent = list(accumulate(setting.epochs_spent for setting in tried))
    ranked = sorted(scores, key=worse)
    sizes = list(range(1, n + 1))
    if n > _BUDGET_POINTS:
        sizes = sorted({round(n ** (i / (_BUDGET_POINTS - 1))) for i in range(_BUDGET_POINTS)})
    return [
        BudgetPoint(settings=k, epochs_spent=spent[k - 1], best=so_far[k - 1], typical=ranked[_median(n, k)])
        for k in sizes
    ]


def _median(n: int, k: int) -> int:
    """The median place, from 0, of the best among k of n things drawn without replacement."""
    place, all_missed = 0, (n - k) / n
    while all_missed > 0.5 + 1e-12:
        place += 1
        all_missed *= (n - place - k) / (n - place)
    return place


def importance(tried: list[Tried], space: Space) -> dict[str, float]:
    """Optuna's PED-ANOVA: each searched parameter's share in what sets the best settings apart.

    It is given the settings' places, not their scores, so that diverged and pruned ones count as bad.
    Empty when there is too little to go on.
    """
    tried = sorted(tried, key=lambda setting: setting.order)[:: 1 + len(tried) // _MOST_FOR_IMPORTANCE]
    names = [name for name in searched(space) if len({str(t.params.get(name)) for t in tried}) > 1]
    if len(names) < 2 or len(tried) < FEWEST_FOR_IMPORTANCE:
        return {}
    orders = [setting.order for setting in tried]
    top = min(max(_TOP_SETTINGS, len(tried) // 10), len(tried) // 2)
    good = [order for order in orders if order <= orders[top - 1] and order < orders[-1]]
    if not good:
        return {}

    import optuna
    from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    ranges = {name: domain for name in names if isinstance(domain := space[name], Range)}
    distributions: dict[str, BaseDistribution] = {
        name: FloatDistribution(ranges[name].min, ranges[name].max, log=ranges[name].log)
        if name in ranges
        else CategoricalDistribution(sorted({str(setting.params[name]) for setting in tried}))
        for name in names
    }
    places = {order: place for place, order in enumerate(orders)}
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler())
    study.add_trials(
        optuna.trial.create_trial(
            params={name: t.params[name] if name in ranges else str(t.params[name]) for name in names},
            distributions=distributions,
            value=places[t.order],
        )
        for t in tried
    )
    evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=(len(good) - 0.5) / len(tried))
    return optuna.importance.get_param_importances(study, evaluator=evaluator)
