"""The search's decisions, with a formula standing in for training."""

import json
import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.search.formula import RATES, Killed, search
from theotune_spaces.messages import TrialRecord
from theotune_workers.search.packing import form_packs


def settings(trials, phase="search"):
    return [json.dumps(trial.params) for trial in trials if trial.phase == phase]


@pytest.mark.parametrize("sampler", ["auto", "grid", "tpe", "random", "qmc"])
def test_a_budget_above_the_grid_tries_each_point_once(sampler):
    space = {"lr": [0.1, 0.01], "eps": [1e-8, 1e-3]}
    tried = settings(search({"adam": space}, search={"sampler": sampler, "trials": 8, "pruner": "none"}))
    assert sorted(tried) == sorted(
        json.dumps({"lr": lr, "eps": e}) for lr in space["lr"] for e in space["eps"]
    )


@pytest.mark.parametrize("sampler", ["tpe", "random", "qmc", "gp"])
def test_killed_at_the_fifth_of_twelve_it_ends_as_if_undisturbed(sampler):
    spec = {
        "optimizers": {"adam": {"lr": {"min": 1e-5, "max": 10, "log": True}}},
        "search": {"sampler": sampler, "trials": 12, "pruner": "none"},
    }
    stored = {}
    with pytest.raises(Killed):
        search(stored=stored, lives=5, **spec)
    resumed = settings(search(stored=stored, **spec))
    assert len(set(resumed)) == len(resumed) == 12
    assert resumed == settings(search(**spec))


def test_tpe_learns_from_its_earlier_waves():
    space = {"adam": {"lr": {"min": 1e-9, "max": 1e3, "log": True}}}
    trials = search(space, search={"trials": 60, "pruner": "none"}, confirm=0)
    near = [abs(math.log10(trial.params["lr"]) + 2) < 1.5 for trial in trials]
    assert sum(near[40:]) > sum(near[:20])


@pytest.mark.parametrize("pruner", ["auto", "asha", "hyperband"])
def test_tpe_learns_from_a_study_that_prunes(pruner):
    space = {"adam": {"lr": {"min": 1e-12, "max": 0.9, "log": True}}}
    trials = search(space, epochs=200, search={"trials": 45, "pruner": pruner}, confirm=0)
    distances = sorted(abs(math.log10(trial.params["lr"]) + 2) for trial in trials[-15:])
    assert distances[7] < 2  # uniform draws have a median distance of 4


def test_gp_learns_though_most_settings_are_pruned():
    space = {"adam": {"lr": {"min": 1e-15, "max": 1e3, "log": True}}}
    trials = search(space, epochs=30, search={"sampler": "gp", "trials": 45}, confirm=0)
    near = [abs(math.log10(trial.params["lr"]) + 2) < 1.5 for trial in trials]
    assert [trial.state for trial in trials[:15]].count("pruned") > 7
    assert sum(near[15:]) > 15  # a sixth of the range is near, so random search would give 5 ± 2


@given(st.integers(0, 30), st.sampled_from(["auto", "asha", "hyperband"]))
def test_pruning_survives_a_kill_at_any_point(lives, pruner):
    spec = {"optimizers": {"adam": {"lr": RATES}}, "epochs": 30, "search": {"pruner": pruner, "seeds": 2}}
    stored = {}
    try:
        search(stored=stored, lives=lives, **spec)
    except Killed:
        search(stored=stored, **spec)
    assert list(stored.values()) == search(**spec)


def test_survivors_alone_run_on_other_seeds_and_the_best_are_confirmed_on_fresh_ones():
    trials = search({"adam": {"lr": RATES}}, epochs=30, search={"seeds": 2}, confirm={"top": 1, "seeds": 3})
    first = [trial for trial in trials if trial.seed == 0]
    assert [trial.state for trial in first].count("pruned") > 7
    assert first[0].state == "diverged"
    assert {t.setting for t in trials if t.seed == 1} == {t.setting for t in first if t.state == "completed"}
    confirmed = [(trial.params["lr"], trial.seed) for trial in trials if trial.phase == "confirm"]
    assert confirmed == [(pytest.approx(0.01), seed) for seed in (1000, 1001, 1002)]


@given(st.integers(0, 1000))
def test_shuffling_a_grid_prunes_the_same_settings(seed):
    def pruned(rates):
        return {t.params["lr"] for t in search({"adam": {"lr": rates}}, epochs=30) if t.state == "pruned"}

    assert pruned(random.Random(seed).sample(RATES, len(RATES))) == pruned(RATES) != set()


def test_an_optimizer_that_always_diverges_is_not_confirmed():
    trials = search({"sgd": {"lr": [1, 10]}, "adam": {"lr": 0.1}})
    assert {trial.optimizer for trial in trials if trial.phase == "confirm"} == {"adam"}


@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(0, 1)), max_size=60),
    st.integers(1, 9),
    st.integers(1, 9),
)
def test_packs_hold_every_trial_once_and_fill_the_slots(starts, largest, slots):
    trials = [
        TrialRecord(
            id=str(n), optimizer="a", setting=n, params={}, phase="search", seed=seed, checkpoint_epoch=at
        )
        for n, (seed, at) in enumerate(starts)
    ]
    packs = form_packs(trials, largest, slots)
    assert sorted(trial.setting for pack in packs for trial in pack) == list(range(len(trials)))
    assert all(
        len({(t.seed, t.checkpoint_epoch) for t in pack}) == 1 and len(pack) <= largest for pack in packs
    )
    assert len(packs) % slots == 0 or len(packs) == len(trials)


def test_each_round_shares_out_the_next_trials_evenly():
    trials = [
        TrialRecord(id=f"{label}{n}", optimizer=label, setting=n, params={}, seed=0, phase="search")
        for label in "abcd"
        for n in range(4)
    ]
    packs = ["".join(trial.optimizer for trial in pack) for pack in form_packs(trials, largest=4, slots=2)]
    assert packs == ["aabb", "aabb", "ccdd", "ccdd"]
