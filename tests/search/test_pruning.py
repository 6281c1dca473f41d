import math

import optuna
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from theotune_spaces.resolve import resolve
from theotune_spaces.rungs import PROBE_EPOCHS, rungs
from theotune_workers.search.pruning import make_pruner, survivors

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


def ask(study, rates):
    trials = [study.ask() for _ in rates]
    for trial, rate in zip(trials, rates, strict=True):
        trial.set_user_attr("params", {"lr": rate})
    return trials


def rate(trial):
    return trial.user_attrs["params"]["lr"]


def search(spec, scores, direction="maximize"):
    """The settings that pass each rung, when each scores the same at all of them."""
    study = optuna.create_study(direction=direction, pruner=make_pruner(spec, len(scores)))
    live, passed = ask(study, list(scores)), []
    for rung in rungs(spec, len(scores)):
        live = survivors(study, rung, {trial: scores[rate(trial)] for trial in live})
        passed.append([rate(trial) for trial in live])
    return passed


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
    assert search(spec, shuffled) == search(spec, scores)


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


def test_equal_scores_do_not_all_pass():
    assert len(search(spec_for("asha"), dict.fromkeys(range(15), 0.1))[0]) == 5


def test_a_wave_competes_with_the_waves_before_it():
    spec = spec_for("asha", top=1)
    study = optuna.create_study(direction="maximize", pruner=make_pruner(spec, 18))
    rung = rungs(spec, 18)[0]

    def wave(scores):
        return [rate(one) for one in survivors(study, rung, {one: rate(one) for one in ask(study, scores)})]

    assert wave([10, 11, 12, 13, 14, 15]) == [15, 14]
    assert wave([1, 2, 3, 4, 5, 6]) == []
    assert wave([7, 8, 9, 12.5, 20, 21]) == [21, 20, 12.5]  # the best 6 of 18 end at 12.5


def test_hyperband_spares_some_weak_settings_at_the_first_rung():
    scores = {n: n / 60 for n in range(60)}
    first = search(spec_for("hyperband"), scores)[0]
    assert min(first) < 20
    assert len(first) < 60


@pytest.mark.parametrize("pruner", PRUNERS)
def test_tpe_learns_from_a_study_that_prunes(pruner):
    spec = spec_for(pruner)
    sampler = optuna.samplers.TPESampler(seed=0)
    study = optuna.create_study(direction="minimize", sampler=sampler, pruner=make_pruner(spec, 45))
    for _ in range(9):
        scores = {
            trial: abs(trial.suggest_float("x", -10, 10) - 3) for trial in (study.ask() for _ in range(5))
        }
        live = list(scores)
        for rung in rungs(spec, 45):
            live = survivors(study, rung, {trial: scores[trial] for trial in live})
        for trial, score in scores.items():
            study.tell(trial, *([score] if trial in live else [None, optuna.trial.TrialState.PRUNED]))
    distances = sorted(abs(trial.params["x"] - 3) for trial in study.trials[-15:])
    assert distances[7] < 2.5  # uniform draws have a median distance of 5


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
