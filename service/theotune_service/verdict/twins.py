"""Settings that differ on paper but gave one result, so that none of them can be called the best."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from theotune_service.records import Trial
from theotune_spaces.spec import Params, Value

Results = dict[tuple[str, int], tuple[int | None, float | None, float]]
"""By phase and seed: the best epoch, its score and its loss, whose digits no two models share by chance."""


def results(trials: Iterable[Trial]) -> Results:
    return {
        (trial.phase, trial.seed): (trial.best_epoch, trial.validation, trial.validation_loss)
        for trial in trials
        if trial.state == "completed" and trial.validation_loss is not None
    }


def identical(one: Results, other: Results) -> bool:
    """Whether they ran on a seed in common, and agree on every such seed."""
    shared = one.keys() & other.keys()
    return bool(shared) and all(one[run] == other[run] for run in shared)


def twins_of(setting: int, trials: Sequence[Trial]) -> dict[int, Params]:
    """The other settings among one optimizer's trials that gave this one's results."""
    own = results(trial for trial in trials if trial.setting == setting)
    losses = {loss for *_, loss in own.values()}
    suspects = {trial.setting for trial in trials if trial.validation_loss in losses} - {setting}
    runs = defaultdict(list)
    for trial in trials if suspects else ():
        if trial.setting in suspects:
            runs[trial.setting].append(trial)
    return {number: seeds[0].params for number, seeds in runs.items() if identical(own, results(seeds))}


def differences(settings: Sequence[Params]) -> dict[str, list[Value]]:
    """The parameters in which settings differ, each with its values."""
    values = {
        name: list({str(params[name]): params[name] for params in settings if name in params}.values())
        for name in dict.fromkeys(name for params in settings for name in params)
    }
    return {name: found for name, found in values.items() if len(found) > 1}
