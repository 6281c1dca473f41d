"""Means over seeds, and whether two of them differ."""

import math
from collections.abc import Mapping, Sequence
from statistics import mean, stdev
from typing import Literal

from pydantic import BaseModel, Field

from theotune_spaces.messages import Score

ALPHA = 0.05
# Differences that vary by less than this share of the scores' own spread vary by rounding alone.
_ROUNDING = 1e-4

BySeed = Mapping[int, float]
Method = Literal["paired t", "welch t", "sign", "none"]


class Summary(BaseModel):
    mean: Score = None
    std: Score = Field(None, description="The sample deviation; null with fewer than two seeds.")
    n: int = Field(0, description="Seeds that gave a score.")
    ci95: tuple[Score, Score] | None = Field(None, description="Student's 95% interval for the mean.")


class Difference(BaseModel):
    """A row's score minus the leader's."""

    mean: Score
    ci95: tuple[Score, Score] | None = Field(None, description="Not corrected for multiple comparisons.")
    n: int
    method: Method = Field(description="`none` when there are too few seeds for any test.")
    p: float | None = Field(None, description="Two-sided.")
    p_holm: float | None = Field(None, description="After Holm's correction over all the other rows.")


def summarize(scores: Sequence[float]) -> Summary:
    n = len(scores)
    if n < 2:
        return Summary(mean=scores[0] if scores else None, n=n)
    centre, spread = mean(scores), _spread(scores)
    return Summary(mean=centre, std=spread, n=n, ci95=_interval(centre, spread / math.sqrt(n), n - 1))


def difference(scores: BySeed, leader: BySeed) -> Difference:
    """Pairs the scores by seed. Runs of separate experiments may share none; they get Welch's test."""
    seeds = sorted(scores.keys() & leader.keys())
    if len(seeds) < 2:
        return _unpaired(list(scores.values()), list(leader.values()))
    ours, theirs = [scores[seed] for seed in seeds], [leader[seed] for seed in seeds]
    gaps = [a - b for a, b in zip(ours, theirs, strict=True)]
    n, gap = len(gaps), mean(gaps)
    if _spread(gaps) <= _ROUNDING * max(_spread(ours), _spread(theirs)):
        # A t test would call two seeds that agree by luck a certainty. Only their signs are evidence.
        one_sided = all(g > 0 for g in gaps) or all(g < 0 for g in gaps)
        return Difference(mean=gap, n=n, method="sign", p=2 * 0.5**n if one_sided else 1.0)
    return _t_test("paired t", gap, _spread(gaps) / math.sqrt(n), n - 1, n)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down adjusted p-values, in the order given."""
    adjusted = [1.0] * len(p_values)
    floor = 0.0
    for done, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        floor = adjusted[index] = min(1.0, max(floor, (len(p_values) - done) * p_values[index]))
    return adjusted


def _unpaired(ours: list[float], theirs: list[float]) -> Difference:
    gap, n = mean(ours) - mean(theirs), min(len(ours), len(theirs))
    errors = [_spread(side) / math.sqrt(len(side)) for side in (ours, theirs)] if n >= 2 else []
    error = math.hypot(*errors)
    if not 0 < error < math.inf:
        return Difference(mean=gap, n=n, method="none")
    shares = ((e / error) ** 4 / (len(side) - 1) for e, side in zip(errors, (ours, theirs), strict=True))
    return _t_test("welch t", gap, error, 1 / sum(shares), n)


def _t_test(method: Method, gap: float, error: float, freedom: float, n: int) -> Difference:
    from scipy.special import stdtr  # scipy.stats takes several times as long to import

    t = abs(gap / error) if 0 < error < math.inf else 0.0
    p = float(2 * stdtr(freedom, -t))
    return Difference(mean=gap, ci95=_interval(gap, error, freedom), n=n, method=method, p=p)


def _interval(centre: float, error: float, freedom: float) -> tuple[float, float]:
    from scipy.special import stdtrit

    half = float(stdtrit(freedom, 1 - ALPHA / 2)) * error
    return centre - half, centre + half


def _spread(scores: Sequence[float]) -> float:
    """The sample deviation, infinite for scores on the brink of overflow."""
    try:
        return stdev(scores) if all(map(math.isfinite, scores)) else math.inf
    except OverflowError:
        return math.inf
