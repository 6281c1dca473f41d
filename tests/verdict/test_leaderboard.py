import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from tests.verdict.synthetic import FACTS, confirmed, experiment, trial
from theotune_service.verdict.fairness import edges
from theotune_service.verdict.leaderboard import leaderboard
from theotune_spaces.spec import Range

RATES = {"lr": [0.01, 0.1, 1]}
TWO = experiment({"sgd": RATES, "adam": RATES})
THREE = experiment({"sgd": RATES, "adam": RATES, "rmsprop": RATES})
HIGH, NEAR, LOW = [0.95, 0.96, 0.955, 0.97], [0.955, 0.95, 0.96, 0.96], [0.85, 0.87, 0.85, 0.88]


def order(board):
    return [row.optimizer for row in board.rows]


def test_a_clear_winner_is_named():
    board = leaderboard(TWO, confirmed("sgd", LOW) + confirmed("adam", HIGH))
    assert [(row.rank, row.optimizer, row.tied_with_best) for row in board.rows] == [
        (1, "adam", True),
        (2, "sgd", False),
    ]
    assert board.verdict == (
        "On this data split, Adam wins with test accuracy 95.88%, "
        "ahead of SGD by more than the noise of 4 seeds."
    )


def test_a_tie_is_declared_with_holms_correction():
    board = leaderboard(THREE, confirmed("sgd", LOW) + confirmed("adam", HIGH) + confirmed("rmsprop", NEAR))
    assert [row.tied_with_best for row in board.rows] == [True, True, False]
    assert board.rows[2].difference.p_holm == pytest.approx(2 * stats.ttest_rel(LOW, HIGH).pvalue)
    assert board.verdict.endswith("but 4 seeds cannot tell it from RMSProp.")


def test_one_seed_names_no_winner():
    board = leaderboard(TWO, confirmed("sgd", [0.1]) + confirmed("adam", [0.99]))
    assert all(row.tied_with_best for row in board.rows)
    assert "1 seed cannot tell" in board.verdict


def test_a_lower_score_wins_when_it_is_minimized():
    facts = FACTS.model_copy(update={"metric": "perplexity", "direction": "minimize"})
    board = leaderboard(
        TWO.model_copy(update={"facts": facts}), confirmed("sgd", LOW) + confirmed("adam", HIGH)
    )
    assert (order(board), board.rows[1].tied_with_best) == (["sgd", "adam"], False)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.floats(0, 1), min_size=12, max_size=12))
def test_no_test_score_changes_a_chosen_setting(tests):
    scores, trials = iter(tests), []
    for name in ("sgd", "adam"):
        for setting, validation in enumerate([0.8, 0.9, 0.7]):
            params = {"lr": RATES["lr"][setting]}
            trials += confirmed(
                name, [next(scores), next(scores)], validation, setting=setting, params=params
            )
    rows = leaderboard(TWO, trials).rows
    assert [(row.params["lr"], row.runner_up.params["lr"]) for row in rows] == [(0.1, 0.01)] * 2
    assert rows[0].test.mean >= rows[1].test.mean - 1e-11


def test_confirmation_overrules_the_search():
    lucky = {"setting": 1, "params": {"lr": 1}}
    trials = [
        *confirmed("sgd", HIGH, 0.9),
        trial("sgd", 0.99, **lucky),
        *confirmed("sgd", HIGH, 0.8, **lucky)[1:],
    ]
    row = leaderboard(TWO, trials).rows[0]
    assert (row.params, row.validation.mean, row.validation.n) == ({"lr": 0.1}, 0.9, 4)
    assert row.runner_up.validation.mean == 0.8


def test_ranks_are_on_validation_until_every_optimizer_is_confirmed():
    running = TWO.model_copy(update={"state": "running"})
    board = leaderboard(running, [*confirmed("sgd", HIGH, 0.8), trial("adam", 0.9)])
    assert (board.ranked_on, order(board), board.rows[1].test.n) == ("validation", ["adam", "sgd"], 0)
    assert board.provisional and board.verdict.startswith("So far")
    assert board.notes[0].startswith("Provisional")


def test_an_optimizer_that_always_diverges_stays_last_and_says_so():
    trials = [trial("sgd", setting=i) for i in range(3)] + confirmed("adam", LOW) + confirmed("rmsprop", HIGH)
    board = leaderboard(THREE, trials)
    last = board.rows[-1]
    assert (last.optimizer, last.params, last.diverged, last.tied_with_best) == ("sgd", None, 3, False)
    assert last.flags == ["all trials diverged"]
    assert board.ranked_on == "test"
    assert json.loads(json.dumps(board.model_dump(), allow_nan=False))["rows"][-1]["test"]["mean"] is None


def test_surviving_seeds_do_not_win_for_an_optimizer_that_lost_one():
    board = leaderboard(TWO, confirmed("sgd", [*HIGH[:3], None]) + confirmed("adam", LOW))
    assert order(board) == ["adam", "sgd"]
    assert board.rows[1].flags == ["1 of 4 seeds diverged"]
    assert board.rows[1].tied_with_best
    assert board.verdict.endswith("but SGD did better on the seeds that were not lost.")


def test_a_search_score_does_not_stand_in_for_a_failed_confirmation():
    board = leaderboard(TWO, confirmed("sgd", [None, None], 0.99) + confirmed("adam", LOW))
    assert (order(board), board.rows[1].tied_with_best) == (["adam", "sgd"], False)
    assert board.rows[1].flags == ["all confirmation runs diverged"]


def test_without_results_there_is_no_winner():
    assert (
        leaderboard(experiment({"sgd": RATES}, "queued", facts=None), []).verdict == "There is no result yet."
    )
    assert "no winner" in leaderboard(TWO, [trial("sgd"), trial("adam")]).verdict


def test_a_row_shows_its_cost_its_default_and_an_unequal_budget():
    trials = [
        *confirmed("adam", HIGH, params={"lr": 0.01}, reused_from="earlier"),
        trial("adam", 0.5, setting=1, params={"lr": 1e-3}),
        trial("adam", 0.4, setting=2, params={"lr": 0.1}, state="pruned", epochs_spent=3.5),
        trial("adam", setting=3, params={"lr": 1}, epochs_spent=1),
        *confirmed("sgd", LOW, params={"lr": 0.01}),
    ]
    board = leaderboard(experiment({"adam": {"lr": [1e-3, 0.01, 0.1, 1]}, "sgd": RATES}), trials)
    adam, sgd = board.rows
    assert (adam.settings, adam.trials, adam.confirm_trials) == (4, 4, 4)
    assert (adam.diverged, adam.pruned, adam.reused) == (1, 1, 5)
    assert (adam.epochs_spent, adam.device_seconds) == (6 * 30 + 4.5, 8 * 2)
    assert (adam.default.params, adam.default.validation.mean, sgd.default) == ({"lr": 1e-3}, 0.5, None)
    assert (adam.flags, sgd.flags) == ([], ["lr at lower edge", "smaller budget: 1 of 4 settings"])
    assert any(note.startswith("Budgets are unequal, from 1 to 4") for note in board.notes)


@pytest.mark.parametrize(
    ("domain", "value", "side"),
    [
        ([1, 0.01, 0.1], 1, "upper"),
        ([1, 0.01, 0.1], 0.1, None),
        ([0.1, 1], 1, None),
        ([0, 0.5, 0.9], 0, None),
        ([0.1, 1, "inf"], 1, None),
        ([0.1, 1, "inf"], "inf", None),
        (["step", "cosine", "constant"], "step", None),
        (Range(min=1e-4, max=1, log=True), 1.2e-4, "lower"),
        (Range(min=1e-4, max=1, log=True), 0.01, None),
        (Range(min=1e-4, max=1), 0.01, "lower"),
    ],
)
def test_edges(domain, value, side):
    assert edges({"x": domain}, {"x": value}) == ([f"x at {side} edge"] if side else [])


def test_the_papers_protocol_and_a_subset_are_stated_and_only_full_data_gets_a_published_figure():
    task = {"name": "cifar10/vgg11", "protocol": "paper"}
    subset = experiment({"theopoula": {"lr": 0.1}}, task=task)
    full = subset.model_copy(update={"facts": FACTS.model_copy(update={"official": True})})
    on_subset, on_full = (leaderboard(e, confirmed("theopoula", HIGH)) for e in (subset, full))
    assert "chosen on the test set" in on_subset.notes[0]
    assert "1,000 training" in on_subset.notes[1] and "not the complete" in on_subset.notes[1]
    assert "not the complete" not in on_full.notes[1]
    assert (on_subset.rows[0].published, on_full.rows[0].published.score) == (None, 0.921)
