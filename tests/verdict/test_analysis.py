import itertools
import math
import random
from statistics import median_low

import pytest

from tests.verdict.synthetic import confirmed, experiment, trial
from theotune_service.verdict.analysis import analyse
from theotune_service.verdict.leaderboard import entrants_of, leaderboard
from theotune_service.verdict.rows import Entrant
from theotune_service.verdict.searches import budget_curve, importance, tried_settings
from theotune_spaces.messages import Epoch
from theotune_spaces.spec import Range


def tried(results, direction="maximize"):
    trials = [trial("sgd", score, setting=i, params=params) for i, (params, score) in enumerate(results)]
    return tried_settings(Entrant("sgd", "sgd", {}, trials), direction)


def test_the_budget_curve_follows_the_order_and_its_median_matches_enumeration():
    scores = [None, 3.0, 5.0, None, 1.0, 4.0, 2.0, None]
    curve = budget_curve(tried((({}, score) for score in scores), "minimize"), "minimize")
    assert [point.best for point in curve] == [None, 3, 3, 3, 1, 1, 1, 1]
    assert [point.epochs_spent for point in curve] == [30 * k for k in range(1, 9)]
    for point in curve:
        subsets = itertools.combinations([score or math.inf for score in scores], point.settings)
        assert point.typical == median_low(map(min, subsets))


def test_a_long_budget_curve_is_thinned_and_keeps_its_end():
    curve = budget_curve(tried(({}, i / 5000) for i in range(5000)), "maximize")
    assert len(curve) <= 100
    assert (curve[-1].settings, curve[-1].best, curve[-1].typical) == (5000, 0.9998, 0.9998)


def test_importance_finds_the_parameter_that_makes_a_grid_diverge():
    space = {"lr": [1, 0.5, 0.1, 0.05, 0.01], "eps": [1, 0.1, "inf"], "beta": 1e12}
    points = [{"lr": lr, "eps": eps} for lr in space["lr"] for eps in space["eps"]]
    shares = importance(tried((p, 0.9 if p["eps"] == 1 else None) for p in points), space)
    assert shares == pytest.approx({"eps": 1, "lr": 0}, abs=0.05)


def test_importance_finds_the_range_that_matters():
    chance, space = (
        random.Random(0),
        {"lr": Range(min=1e-4, max=1, log=True), "momentum": Range(min=0, max=1)},
    )
    points = [{"lr": 10 ** chance.uniform(-4, 0), "momentum": chance.random()} for _ in range(200)]
    assert importance(tried((p, -abs(math.log10(p["lr"]) + 2)) for p in points), space)["lr"] > 0.8


def test_equal_scores_give_no_importance():
    space = {"a": [1, 2, 3], "b": [1, 2, 3]}
    assert importance(tried(({"a": a, "b": b}, 0.5) for a in space["a"] for b in space["b"]), space) == {}


def analysed(**task):
    record = experiment({"sgd": {"lr": 0.1}, "adam": {"lr": 0.1}}, task={"name": "digits", **task})
    trials = confirmed("sgd", [0.9, 0.91]) + confirmed("adam", [0.5, 0.6])
    scores = [[], [0.5, 0.8, 0.9], [0.7, 0.6, 0.8], [], [0.1, 0.2, 0.3], [0.1, 0.85, None]]
    curves = {
        t.id: [
            Epoch(epoch=epoch, train_loss=1, validation=score, validation_loss=1, lr=0.1)
            for epoch, score in enumerate(curve, start=1)
        ]
        for t, curve in zip(trials, scores, strict=True)
    }
    settings = {entrant.label: tried_settings(entrant, "maximize") for entrant in entrants_of(record, trials)}
    return analyse(record, leaderboard(record, trials), settings, curves)


def test_epochs_to_the_specs_target():
    analysis = analysed(target=0.7)
    assert (analysis.target, analysis.target_from) == (0.7, "spec")
    reached = [(o.epochs_to_target.mean, o.epochs_to_target.n, o.seeds) for o in analysis.optimizers]
    assert reached == [(1.5, 2, 2), (2, 1, 2)]


def test_without_a_target_it_is_what_every_run_of_the_better_half_reached():
    analysis = analysed()
    assert (analysis.target, analysis.optimizers[0].epochs_to_target.mean) == (0.8, 2.5)


def test_a_band_spans_the_seeds_that_are_finite():
    sgd, adam = analysed().optimizers
    assert sgd.validation[0].model_dump() == {"epoch": 1, "mean": 0.6, "low": 0.5, "high": 0.7}
    assert adam.validation[2].model_dump() == {"epoch": 3, "mean": 0.3, "low": 0.3, "high": 0.3}
