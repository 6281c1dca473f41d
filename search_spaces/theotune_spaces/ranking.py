"""The one rule that orders an optimizer's settings, for confirmation and the leaderboard alike."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TypeVar

from theotune_spaces.messages import FINISHED, Direction, TrialRecord

T = TypeVar("T", bound=TrialRecord)


def badness(score: float | None, direction: Direction) -> float:
    """A score turned so that lower is better, with a missing one last."""
    if score is None:
        return math.inf
    return -score if direction == "maximize" else score


def standing(seeds: Sequence[TrialRecord], direction: Direction) -> tuple[float, float, float]:
    """A sort key for one setting's trials: share not completed, mean validation score, mean loss."""
    done = [trial for trial in seeds if trial.state == "completed"]
    if not done:
        return 1.0, math.inf, math.inf
    # Rounded so that the order of summing cannot break a tie that the loss should decide.
    score = float(f"{sum(badness(trial.validation, direction) / len(done) for trial in done):.12g}")
    loss = sum(badness(trial.validation_loss, "minimize") / len(done) for trial in done)
    return 1 - len(done) / len(seeds), score, loss


def rank_settings(trials: Iterable[T], direction: Direction) -> list[list[T]]:
    """One optimizer's finished trials of one phase, grouped by setting, best first.

    Only validation data counts. A setting with a seed that diverged, failed or was pruned ranks below
    every setting without one, and a setting with no completed seed is left out.
    """
    settings: dict[int, list[T]] = defaultdict(list)
    for trial in trials:
        if trial.state in FINISHED:
            settings[trial.setting].append(trial)
    scored = [seeds for seeds in settings.values() if any(trial.state == "completed" for trial in seeds)]
    return sorted(scored, key=lambda seeds: (standing(seeds, direction), str(seeds[0].params)))
