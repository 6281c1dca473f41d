"""Nothing is called best on a difference that made none."""

from tests.verdict.synthetic import confirmed, experiment, trial
from theotune_service.exports.tables import leaderboard_table
from theotune_service.verdict.leaderboard import leaderboard


def searched(losses, **fields):
    return [
        trial("sgd", 1 - loss, validation_loss=loss, setting=number, params={"lr": lr}, **fields)
        for number, (lr, loss) in enumerate(losses.items())
    ]


def test_settings_with_one_result_are_named_together_and_are_no_edge():
    losses = {0.001: 0.25, 0.01: 0.25, 0.1: 0.5}
    board = leaderboard(experiment({"sgd": {"lr": list(losses)}}, confirm=0), searched(losses))
    (row,) = board.rows
    assert (row.no_effect, row.runner_up.params) == ({"lr": [0.001, 0.01]}, {"lr": 0.1})
    assert row.flags == ["lr made no difference: 2 settings gave identical results"]
    assert leaderboard_table(board).rows[0][-1] == "lr=0.001 or 0.01"


def test_settings_that_differ_on_any_seed_are_not_twins():
    trials = searched({0.001: 0.25, 0.01: 0.25}) + searched({0.001: 0.25, 0.01: 0.3}, seed=1)
    (row,) = leaderboard(experiment({"sgd": {"lr": [0.001, 0.01]}}, confirm=0), trials).rows
    assert (row.no_effect, row.params) == ({}, {"lr": 0.001})


def test_optimizers_with_one_result_share_the_lead():
    trials = [t for name in ("adamp", "adamw") for t in confirmed(name, [0.9, 0.8], validation_loss=0.3)]
    board = leaderboard(experiment({"adamp": {"lr": 0.1}, "adamw": {"lr": 0.1}}), trials)
    assert "AdamP and AdamW share the lead" in board.verdict
    assert board.rows[1].flags[:2] == ["all seeds gave identical results", "identical results to AdamP"]


def test_a_test_score_that_is_not_finite_changes_no_setting():
    best = confirmed("sgd", [0.9, 0.9, 0.9], 0.95)
    best[1].test = None
    trials = best + confirmed("sgd", [0.9, 0.9, 0.9], 0.8, setting=1, params={"lr": 0.5})
    (row,) = leaderboard(experiment({"sgd": {"lr": [0.1, 0.5]}}), trials).rows
    assert (row.params, row.test.n, row.flags) == ({"lr": 0.1}, 2, ["1 of 3 seeds gave no finite test score"])


def test_a_row_shows_the_decay_and_the_idle_schedule_that_it_ran_with():
    params = {"lr": 0.003, "eps": 1e-5, "weight_decay": 0.01}
    ran = experiment(["adamw"], confirm=0, task={"name": "digits", "epochs": 2})
    board = leaderboard(ran, [trial("adamw", 0.9, params=params, reused_from="earlier")])
    assert leaderboard_table(board).rows[0][-1] == "lr=0.003, eps=1e-5, weight_decay=0.01"
    assert board.rows[0].flags == ["schedule cannot act in 2 epochs"]
    assert "1 of 1 trials were reused from earlier experiments, not trained again." in board.notes
