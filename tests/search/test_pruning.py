import math
import random
from collections import Counter

import optuna
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from theotune_spaces.plan import grid
from theotune_spaces.resolve import resolve
from theotune_spaces.rungs import PROBE_EPOCHS, rungs
from theotune_workers.search.pruning import Pruner

optuna.logging.set_verbosity(optuna.logging.WARNING)

PRUNERS = ["auto", "asha", "hyperband"]
quick = settings(derandomize=True, deadline=None, max_examples=40)


def spec_for(pruner="auto", epochs=200, top=2):
    return resolve(
        {
            "task": {"name": "cifar10/cnn", "epochs": epochs},
            "optimizers": {"sgd": None},
            "search": {"pruner": pruner},
            "confirm": {"top": top},
        }
    )


def passing(spec, settings, score, direction="maximize"):
    """The settings that pass each rung, best first, when each scores the same at all of them."""
    pruner = Pruner(spec, "sgd", direction, rungs(spec, len(settings)))
    live, passed = range(len(settings)), []
    for rung in pruner.rungs:
        for number in live:
            pruner.enter(rung, number, settings[number], score(settings[number]))
        survivors = pruner.survivors(rung)
        live = [number for group in pruner.ranking(rung) for number in group if number in survivors]
        passed.append([settings[number] for number in live])
    return passed


def search(spec, scores, direction="maximize"):
    """As `passing`, for the score of each rate."""
    passed = passing(spec, [{"lr": rate} for rate in scores], lambda one: scores[one["lr"]], direction)
    return [[one["lr"] for one in live] for live in passed]


@pytest.mark.parametrize(
    ("direction", "order"), [("maximize", list(range(26, -1, -1))), ("minimize", list(range(27)))]
)
def test_asha_passes_the_best_third_at_each_rung_best_first(direction, order):
    passed = search(spec_for("asha", top=1), {n: float(n) for n in range(27)}, direction)
    assert passed == [order[:9], order[:3], order[:1]]


@pytest.mark.parametrize("pruner", PRUNERS)
@quick
@given(st.lists(st.sampled_from([0.0, 0.1, 0.5, 0.7, 0.71, None]), min_size=8, max_size=30), st.data())
def test_shuffling_a_grid_prunes_the_same_settings(pruner, values, data):
    spec, scores = spec_for(pruner), dict(enumerate(values))
    shuffled = dict(data.draw(st.permutations(list(scores.items()))))
    assert list(map(set, search(spec, shuffled))) == list(map(set, search(spec, scores)))


@pytest.mark.parametrize("pruner", PRUNERS)
@quick
@given(st.integers(1, 40).flatmap(lambda n: st.permutations(range(n))), st.integers(1, 6))
def test_the_candidates_for_confirmation_always_survive(pruner, values, top):
    scores = {n: value / 40 for n, value in enumerate(values)}
    best = sorted(scores, key=scores.get, reverse=True)[:top]
    assert all(passed[:top] == best for passed in search(spec_for(pruner, top=top), scores))


@pytest.mark.parametrize("pruner", PRUNERS)
def test_a_probe_without_a_finite_score_is_pruned_and_pruning_goes_on(pruner):
    scores = {0: math.nan, 1: math.inf, 2: -math.inf, 3: None} | {n: n / 30 for n in range(4, 30)}
    first, *_, last = search(spec_for(pruner), scores)
    assert not {0, 1, 2, 3} & set(first)
    assert last[0] == 29
    assert len(last) < 26 / 2


def test_auto_narrows_a_default_space_to_five_and_then_four():
    assert rungs(spec_for(epochs=200), 15) == [20, 60]
    assert search(spec_for(), {n: n / 15 for n in range(15)}) == [[14, 13, 12, 11, 10], [14, 13, 12, 11]]


@quick
@given(st.integers(6, 30).flatmap(lambda n: st.permutations(range(n))))
def test_without_ties_asha_is_optunas_successive_halving(values):
    field = [optuna.create_trial(value=value, system_attrs={"completed_rung_0": value}) for value in values]
    expected = set()
    for number, value in enumerate(values):
        alone = optuna.create_study(direction="maximize", pruner=optuna.pruners.SuccessiveHalvingPruner(1, 3))
        alone.add_trials(field)
        (asked := alone.ask()).report(value, 1)
        if not asked.should_prune():
            expected.add(number)
    assert set(search(spec_for("asha", top=1), dict(enumerate(values)))[0]) == expected


def test_hyperbands_brackets_have_optunas_shares():
    spec = spec_for("hyperband", epochs=9, top=1)
    assert rungs(spec, 3000) == [1, 3]
    oracle = optuna.create_study(study_name="a", pruner=optuna.pruners.HyperbandPruner(1, 9, 3))
    pruned = 0
    for value in range(300):  # each is the worst so far, and is pruned unless its bracket skips the rung
        (asked := oracle.ask()).report(value, 1)
        pruned += asked.should_prune()
    weak = [rate for rate in search(spec, {n: n + 1 for n in range(3000)})[0] if rate < 1500]
    assert len(weak) / 1500 == pytest.approx(1 - pruned / 300, abs=0.06)


@pytest.mark.parametrize("pruner", PRUNERS)
@quick
@given(st.lists(st.integers(0, 12), min_size=8, max_size=40))
def test_settings_with_equal_scores_share_their_fate(pruner, values):
    for passed in search(spec_for(pruner), dict(enumerate(values))):
        scores = {values[number] for number in passed}
        assert set(passed) == {number for number, value in enumerate(values) if value in scores}
        assert max(values) in scores


def test_scores_that_differ_by_rounding_are_tied():
    assert len(search(spec_for("asha"), {n: 0.5 + n * 1e-7 for n in range(15)})[-1]) == 15


def test_a_group_of_twins_takes_one_place():
    settings = list(grid({"lr": list(range(12)), "nesterov_from_epoch": list(range(100, 112))}))
    first = passing(spec_for("asha", top=1), settings, lambda one: min(one["lr"], 9))[0]
    assert {one["lr"] for one in first} == {7, 8, 9, 10, 11}  # the best three of ten scores


@pytest.mark.parametrize("pruner", PRUNERS)
@pytest.mark.parametrize(
    "late",
    [
        {"schedule": "step", "decay_at": [0.3, 0.5, 0.9], "decay_factor": [0.1, 0.5]},
        {"schedule": "plateau", "patience": [2, 5, 10], "decay_factor": [0.1, 0.5]},
        {"schedule": ["constant", "step"], "averaging": ["none", "patience", "nonmonotone"]},
    ],
)
def test_settings_that_differ_only_later_are_not_judged_by_a_devices_noise(pruner, late):
    noise = random.Random(0)
    settings = list(grid({"lr": list(range(40))} | late))
    last = passing(spec_for(pruner), settings, lambda one: one["lr"] + noise.random() / 2)[-1]
    kept = Counter(one["lr"] for one in last)
    assert set(kept.values()) == {6}
    assert kept[39] and (pruner == "hyperband" or len(kept) <= 4)


def test_a_drop_that_has_happened_is_judged():
    settings = list(
        grid({"schedule": "step", "decay_at": 0.01, "decay_factor": [n / 20 for n in range(1, 16)]})
    )
    assert len(passing(spec_for(), settings, lambda one: one["decay_factor"])[0]) == 5


def test_a_wave_competes_with_the_waves_before_it():
    pruner = Pruner(spec_for("asha", top=1), "sgd", "maximize", [20])

    def wave(scores):
        for score in scores:
            pruner.enter(20, score, {"lr": score}, score)
        return pruner.survivors(20) & set(scores)

    assert wave([20, 22, 24, 26, 28, 30]) == {28, 30}
    assert wave([1, 2, 3, 4, 5, 6]) == set()
    assert wave([7, 8, 9, 25, 40, 41]) == {25, 40, 41}  # the best 6 of 18 end at 25


def test_hyperband_spares_some_weak_settings_at_the_first_rung():
    scores = {n: n / 60 for n in range(60)}
    first = search(spec_for("hyperband"), scores)[0]
    assert min(first) < 20
    assert len(first) < 60


@pytest.mark.parametrize(
    ("spec", "count", "cheap"),
    [
        (spec_for("none"), 15, False),
        (spec_for(), 15, True),
        (spec_for(epochs=3), 15, False),
        (spec_for(), 2, False),
        (spec_for(top=14), 15, False),
        (spec_for("asha", top=15), 15, False),
    ],
)
def test_no_rungs_where_pruning_cannot_pay(spec, count, cheap):
    assert rungs(spec, count, cheap) == []


def test_a_pruner_that_was_asked_for_prunes_a_cheap_task():
    assert rungs(spec_for("asha", epochs=30), 15, cheap=True)


@pytest.mark.parametrize("pruner", PRUNERS)
@quick
@given(st.integers(1, 1000), st.integers(1, 5000))
def test_rungs_are_distinct_epochs_before_the_last(pruner, epochs, count):
    found = rungs(spec_for(pruner, epochs), count)
    assert found == sorted(set(found))
    assert all(1 <= rung < epochs for rung in found)


def spent_share(spec, count):
    ladder = rungs(spec, count)
    sizes = [count, *map(len, search(spec, {n: n / count for n in range(count)}))]
    stages = zip(sizes, [0, *ladder], [*ladder, spec.task.epochs], strict=True)
    epochs = sum(size * (end - start) for size, start, end in stages) + PROBE_EPOCHS * sum(sizes[:-1])
    return epochs / (count * spec.task.epochs)


@pytest.mark.parametrize("epochs", [20, 200, 750])
@pytest.mark.parametrize("count", [15, 45, 200])
def test_auto_spends_at_most_two_fifths_of_the_epochs(epochs, count):
    assert spent_share(spec_for(epochs=epochs), count) <= 0.4


@quick
@given(st.integers(1, 60), st.integers(1, 40), st.integers(0, 8))
def test_auto_saves_a_quarter_whenever_it_prunes(epochs, count, top):
    share = spent_share(spec_for(epochs=epochs, top=top), count)
    assert share == 1 or share <= 0.75
