import pytest

from tests.verdict.synthetic import FACTS, confirmed, experiment, trial
from theotune_service.verdict.comparisons import pool
from theotune_service.verdict.groups import tabulate
from theotune_service.verdict.leaderboard import leaderboard
from theotune_spaces.spec import Range

HIGH, LOW, LOWEST = [0.95, 0.96, 0.955], [0.85, 0.87, 0.85], [0.5, 0.6, 0.55]
SGD = {"sgd": {"lr": 0.1}}


def pooled(*runs):
    trials = {e.id: [t.model_copy(update={"experiment_id": e.id}) for t in made] for e, made in runs}
    return pool("key", [e for e, _ in runs], trials)


def test_the_setting_is_chosen_on_validation_across_experiments():
    first, second = experiment(SGD), experiment({"sgd": {"lr": 0.5}})
    board = pooled(
        (first, confirmed("sgd", HIGH, 0.8)), (second, confirmed("sgd", LOW, 0.9, params={"lr": 0.5}))
    )
    (row,) = board.rows
    assert (row.params, row.runner_up.params, row.settings) == ({"lr": 0.5}, {"lr": 0.1}, 2)
    assert (row.space, row.experiment_ids) == ({"lr": [0.1, 0.5]}, [first.id, second.id])


@pytest.mark.parametrize(
    ("seeds", "rival_seeds", "chosen"), [(5, 1, 0.1), (5, 2, 0.1), (2, 1, 0.1), (5, 3, 0.5), (1, 1, 0.5)]
)
def test_a_better_score_on_too_few_seeds_displaces_no_setting(seeds, rival_seeds, chosen):
    (row,) = pooled(
        (experiment(SGD), confirmed("sgd", [0.9] * seeds, 0.8)),
        (experiment({"sgd": {"lr": 0.5}}), confirmed("sgd", [0.7] * rival_seeds, 0.81, params={"lr": 0.5})),
    ).rows
    assert (row.params, row.runner_up.params) == ({"lr": chosen}, {"lr": 0.5 if chosen == 0.1 else 0.1})


def test_a_trial_counts_once_whether_reused_retrained_or_spelt_differently():
    spelt_out = {"lr": 0.1, "momentum": 0.9}
    (row,) = pooled(
        (experiment(SGD), confirmed("sgd", HIGH)),
        (experiment(SGD), confirmed("sgd", HIGH, reused_from="original")),
        (experiment({"sgd": spelt_out}), confirmed("sgd", HIGH, params=spelt_out, setting=7)),
    ).rows
    assert (row.settings, row.trials, row.test.n, row.reused, row.epochs_spent) == (1, 1, 3, 0, 4 * 30)


def test_a_finished_run_replaces_a_pruned_one_and_new_seeds_add_up():
    (row,) = pooled(
        (experiment(SGD), [trial("sgd", 0.3, state="pruned")]),
        (experiment(SGD), confirmed("sgd", HIGH)),
        (experiment(SGD), confirmed("sgd", HIGH, first_seed=2000)),
    ).rows
    assert (row.pruned, row.trials, row.test.n) == (0, 1, 6)


def test_one_name_with_different_meanings_gives_separate_rows():
    entries = [
        ({"use": "theopoula", "eps": "inf"}, None),
        ({"use": "theopoula", "beta": "inf"}, None),
        ({"use": "sgd"}, None),
        ({"use": "own:Optimizer"}, "a" * 64),
        ({"use": "own:Optimizer"}, "b" * 64),
        ({"use": "own:Optimizer"}, "b" * 64),
    ]
    facts = [FACTS.model_copy(update={"optimizers": {"mine": code}}) for _, code in entries]
    runs = [
        (experiment({"mine": {"lr": 0.1, **entry}}, facts=known), confirmed("mine", HIGH))
        for (entry, _), known in zip(entries, facts, strict=True)
    ]
    names = {row.optimizer for row in pooled(*runs).rows}
    assert len(names) == 5
    assert "mine (theopoula, eps=inf, lr=0.1)" in names


def test_unconfirmed_and_unfinished_experiments_cannot_take_the_lead():
    board = pooled(
        (experiment({"adam": {"lr": 0.1}}), [trial("adam", 0.99)]),
        (experiment({"rmsprop": {"lr": 0.1}}, "cancelled"), confirmed("rmsprop", HIGH)),
        (experiment(SGD), confirmed("sgd", LOW)),
    )
    assert [(row.optimizer, row.flags) for row in board.rows] == [("sgd", []), ("adam", ["not confirmed"])]
    assert len(board.experiments) == 2
    assert pooled((experiment(SGD, "running"), [])).verdict == "There is no result yet."


def test_a_range_and_a_list_pool_into_a_range_around_both():
    ranged = experiment({"sgd": {"lr": {"min": 1e-3, "max": 1e-2, "log": True}}})
    (row,) = pooled((ranged, []), (experiment(SGD), confirmed("sgd", HIGH))).rows
    assert row.space == {"lr": Range(min=1e-3, max=0.1, log=True)}


def test_a_group_has_mean_ranks_with_shared_places_and_gaps():
    def task(name, **scores):
        record = experiment({label: {"lr": 0.1} for label in scores}, task=name)
        return pooled((record, [t for label, tests in scores.items() for t in confirmed(label, tests)]))

    boards = [task("digits", sgd=LOW, adam=LOWEST, rmsprop=HIGH), task("cifar10/cnn", sgd=HIGH, adam=HIGH)]
    group = tabulate("g", boards)
    assert [task.title for task in group.tasks] == ["digits", "cifar10/cnn"]
    assert [(row.optimizer, row.mean_rank) for row in group.rows] == [
        ("sgd", 1.75),
        ("adam", 2.25),
        ("rmsprop", 1),
    ]
    assert group.rows[2].cells[1] is None


EARLY = FACTS.model_copy(update={"method": 1})


def test_a_rerun_replaces_its_older_twin():
    (row,) = pooled((experiment(SGD), confirmed("sgd", HIGH)), (experiment(SGD), confirmed("sgd", LOW))).rows
    assert row.test.mean == pytest.approx(sum(LOW) / 3)


@pytest.mark.parametrize(
    ("use", "task", "metric", "reason"),
    [
        ("adamp", "digits", "accuracy", "bias correction"),
        ("adam", {"name": "digits", "epochs": 1}, "accuracy", "did nothing in one epoch"),
        ("adam", "mine:task", "r2_score", "arguments swapped"),
    ],
)
def test_results_that_are_known_to_be_wrong_stop_counting(use, task, metric, reason):
    old = experiment({use: {"lr": 0.1}}, facts=EARLY.model_copy(update={"metric": metric}), task=task)
    board = pooled((old, confirmed(use, HIGH)), (experiment(SGD, task=task), confirmed("sgd", LOW)))
    assert [row.optimizer for row in board.rows] == ["sgd"]
    assert reason in board.notes[-1]
    assert reason in leaderboard(old, confirmed(use, HIGH)).rows[0].flags[0]


@pytest.mark.parametrize(("task", "rows"), [("digits", 2), ("mine:task", 1)])
def test_an_early_result_is_compared_with_later_ones_only_on_a_built_in_task(task, rows):
    old = experiment({"adam": {"lr": 0.1}}, facts=EARLY, task=task), confirmed("adam", HIGH)
    assert len(pooled(old).rows) == 1
    assert len(pooled(old, (experiment(SGD, task=task), confirmed("sgd", LOW))).rows) == rows
