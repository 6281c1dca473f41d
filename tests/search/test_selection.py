"""Promotion, replacement and retries: an optimizer gets its candidates whatever falls on the way."""

import random
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.search.formula import Killed, reopen, search
from theotune_workers.search.selection import MOST_FAILURES

# With 30 epochs the rungs are 3 and 9. The rates 11 to 15 pass the first, and 12 to 15 the second.
GRID = {"optimizers": {"adam": {"lr": list(range(1, 16))}}, "epochs": 30}


def falling(falls, state="diverged"):
    """The higher the rate, the better the score, unless the trial falls."""
    return lambda trial, epoch: (
        state if falls(trial.params["lr"], trial, epoch) else trial.params["lr"] / 1000
    )


def rates(trials, phase, state="completed"):
    return sorted({t.params["lr"] for t in trials if (t.phase, t.state) == (phase, state)})


def results(trials):
    return {(t.optimizer, str(t.params), t.seed, t.phase): (t.state, t.validation) for t in trials}


@pytest.mark.parametrize("state", ["diverged", "failed"])
def test_when_the_survivors_fall_late_the_best_pruned_settings_are_promoted(state):
    trials = search(**GRID, train=falling(lambda lr, _, epoch: lr >= 11 and epoch > 9, state))
    assert rates(trials, "search", state) == [11, 12, 13, 14, 15]
    assert rates(trials, "search") == rates(trials, "confirm") == [9, 10]
    assert rates(trials, "search", "pruned") == list(range(1, 9))


def test_survivors_that_fall_on_another_seed_are_replaced():
    trials = search(**GRID, search={"seeds": 2}, train=falling(lambda lr, t, _: lr >= 13 and t.seed == 1))
    assert rates(trials, "confirm") == [11, 12]


def test_when_all_candidates_fall_in_confirmation_the_next_are_tried_on_the_lost_seed_first():
    trials = search(**GRID, train=falling(lambda lr, t, _: lr >= 10 and t.seed == 1003))
    seeds = {
        lr: [t.seed for t in trials if (t.phase, t.params["lr"]) == ("confirm", lr)] for lr in range(8, 16)
    }
    assert {lr: len(found) for lr, found in seeds.items()} == {15: 5, 14: 5, 9: 5, 8: 0} | dict.fromkeys(
        range(10, 14), 1
    )
    assert rates(trials, "confirm") == [9, 14, 15]


def test_one_candidate_that_holds_is_enough():
    trials = search(**GRID, train=falling(lambda lr, t, _: lr == 15 and t.phase == "confirm"))
    assert sum(trial.phase == "confirm" for trial in trials) == 10


def test_twins_are_promoted_together():
    space = {"adam": {"lr": list(range(1, 16)), "schedule": "step", "decay_factor": [0.1, 0.2, 0.3]}}
    trials = search(space, epochs=30, confirm={"top": 1}, train=falling(lambda lr, _, e: lr > 5 and e == 30))
    assert [t.params["lr"] for t in trials if (t.phase, t.state) == ("search", "completed")] == [5, 5, 5]


def test_an_error_that_every_setting_meets_does_not_train_the_whole_grid():
    space = {"adam": {"lr": list(range(1, 101))}}
    late = search(space, epochs=30, train=falling(lambda lr, _, epoch: epoch == 30, "failed"))
    assert len(rates(late, "search", "pruned")) > 70
    confirming = search(space, epochs=30, train=falling(lambda lr, t, _: t.phase == "confirm", "failed"))
    assert len(rates(confirming, "confirm", "failed")) == MOST_FAILURES


def test_a_reused_result_that_beats_the_survivors_is_confirmed_too():
    def train(trial, epoch):
        return 1.0 if (trial.params["lr"], epoch) == (4, 30) else trial.params["lr"] / 1000

    narrow = search({"adam": {"lr": [n / 4 for n in range(1, 17)]}}, epochs=30, train=train)
    assert narrow[15].probes == {3: 0.004, 9: 0.004}
    assert rates(search(**GRID, train=train, reused=narrow), "confirm") == [4, 14, 15]


def world(seed, state="diverged"):
    """Coarse scores, and trials that fall at random: early, late, on other seeds and in confirmation."""
    risk = random.Random(seed).choice([0.1, 0.3, 0.6])

    def train(trial, epoch):
        draw = random.Random(f"{seed} {trial.optimizer} {trial.params} {trial.seed}")
        falls_at = draw.choice([2, 5, 20, 20, 20]) if draw.random() < risk else 99
        return state if epoch >= falls_at else random.Random(f"{draw.random()} {epoch}").randrange(20) / 20

    return train


searches = st.fixed_dictionaries(
    {
        "optimizers": st.just({label: {"lr": list(range(1, 19))} for label in ("adam", "sgd")}),
        "epochs": st.just(30),
        "confirm": st.fixed_dictionaries({"top": st.integers(0, 3), "seeds": st.just(2)}),
        "search": st.fixed_dictionaries(
            {
                "pruner": st.sampled_from(["auto", "asha", "hyperband"]),
                "seeds": st.integers(1, 2),
                "sampler": st.sampled_from(["grid", "grid", "grid", "tpe"]),
                "trials": st.just(18),
            }
        ),
    }
)
seeds = st.integers(0, 10**6)


@given(searches, seeds, st.integers(0, 90))
def test_neither_a_kill_nor_reuse_changes_anything(spec, seed, lives):
    fresh, stored = search(**spec, train=world(seed)), {}
    with suppress(Killed):
        search(**spec, train=world(seed), stored=stored, lives=lives)
    assert results(search(**spec, train=world(seed), stored=stored)) == results(fresh)
    assert results(search(**spec, reused=fresh, lives=0)) == results(fresh)  # which trains nothing


@given(searches, seeds)
def test_a_setting_that_holds_on_every_seed_is_found_if_there_is_one(spec, seed):
    train = world(seed)
    trials = search(**spec, train=train)
    needed = [*range(spec["search"]["seeds"]), *([1000, 1001] if spec["confirm"]["top"] else [])]
    for label in spec["optimizers"]:
        firsts = [trial for trial in trials if (trial.optimizer, trial.seed) == (label, 0)]
        able = {
            trial.setting
            for trial in firsts
            if all(train(trial.model_copy(update={"seed": n}), 30) != "diverged" for n in needed)
        }
        done = {(t.setting, t.seed) for t in trials if (t.optimizer, t.state) == (label, "completed")}
        assert any(all((setting, n) in done for n in needed) for setting in able) == bool(able)


@given(searches, seeds, st.integers(20, 150))
def test_retried_trials_are_finished_and_the_best_settings_confirmed_in_full(spec, seed, lives):
    stored = {}
    with suppress(Killed):
        search(**spec, train=world(seed, "failed"), stored=stored, lives=lives)
    reopen([trial for trial in stored.values() if trial.state == "failed"])

    def mended(trial, epoch):
        return random.Random(f"{trial.optimizer} {trial.params} {trial.seed} {epoch}").random()

    trials = search(**spec, train=mended, stored=stored)
    assert {trial.state for trial in trials} <= {"completed", "pruned"}
    for label in spec["optimizers"]:
        own = [trial for trial in trials if trial.optimizer == label]
        assert sorted(trial.params["lr"] for trial in own if trial.seed == 0) == list(range(1, 19))
        scores = {"search": {}, "confirm": {}}
        for trial in own:
            if trial.state == "completed":
                scores[trial.phase].setdefault(trial.params["lr"], []).append(trial.validation)
        assert {len(found) for found in scores["search"].values()} == {spec["search"]["seeds"]}
        assert all(len(found) == 2 for found in scores["confirm"].values())
        if spec["confirm"]["top"]:
            best = max(map(sum, scores["search"].values()))
            assert max(sum(scores["search"][lr]) for lr in scores["confirm"]) == pytest.approx(best)
