import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from tests.verdict.synthetic import confirmed, experiment
from theotune_service.verdict.leaderboard import leaderboard
from theotune_service.verdict.significance import difference, holm, summarize

OURS, THEIRS = [0.951, 0.962, 0.948, 0.957, 0.969], [0.958, 0.966, 0.961, 0.959, 0.975]
EIGHT = ["theopoula", "sgd", "adam", "amsgrad", "rmsprop", "adabelief", "adabound", "adamp"]


def test_a_summary_is_scipys():
    summary = summarize(OURS)
    assert (summary.mean, summary.std, summary.n) == pytest.approx((stats.tmean(OURS), stats.tstd(OURS), 5))
    assert summary.ci95 == pytest.approx(stats.ttest_1samp(OURS, 0).confidence_interval())


def test_shared_seeds_get_scipys_paired_test_whatever_their_order():
    gap = difference(dict(enumerate(OURS)), dict(reversed(list(enumerate(THEIRS)))) | {99: 0.0})
    expected = stats.ttest_rel(OURS, THEIRS)
    assert (gap.method, gap.n) == ("paired t", 5)
    assert (gap.p, *gap.ci95) == pytest.approx((expected.pvalue, *expected.confidence_interval()))


def test_different_seeds_get_scipys_welch_test():
    gap = difference(dict(enumerate(OURS)), dict(enumerate(THEIRS[:3], start=10)))
    expected = stats.ttest_ind(OURS, THEIRS[:3], equal_var=False)
    assert gap.method == "welch t"
    assert (gap.p, *gap.ci95) == pytest.approx((expected.pvalue, *expected.confidence_interval()))


def test_one_seed_gives_no_interval_and_no_test():
    assert summarize([0.9]).model_dump() == {"mean": 0.9, "std": None, "n": 1, "ci95": None}
    gap = difference({0: 0.1}, {0: 0.9})
    assert (gap.method, gap.p, gap.ci95) == ("none", None, None)


@pytest.mark.parametrize("seeds", [2, 5, 8])
def test_the_same_gap_on_every_seed_is_worth_only_its_signs(seeds):
    ours, theirs = ({seed: (340 + seed + lead) / 360 for seed in range(seeds)} for lead in (0, 1))
    gap = difference(ours, theirs)
    assert (gap.method, gap.p) == ("sign", pytest.approx(stats.binomtest(seeds, seeds).pvalue))
    assert difference(ours, ours).p == 1


def test_holm_steps_down_and_never_falls():
    # Sorted, they are multiplied by 4, 3, 2 and 1, and the last is lifted to the one before it.
    assert holm([0.04, 0.01, 0.03, 0.005]) == pytest.approx([0.06, 0.03, 0.06, 0.02])
    assert holm([0.6, 0.7]) == [1, 1]


@settings(derandomize=True, deadline=None)
@given(
    *[st.dictionaries(st.integers(0, 4), st.floats(allow_nan=False, allow_infinity=False), min_size=1)] * 2
)
def test_any_finite_scores_give_a_probability_or_none(ours, theirs):
    gap = difference(ours, theirs)
    assert gap.p is None or 0 <= gap.p <= 1
    assert summarize(list(ours.values())).n == len(ours)


def winners(comparisons, optimizers, seeds, lead=0.0, examples=None):
    """The sole winners of simulated comparisons. Each seed is lucky or not for all optimizers alike."""
    chance, record = random.Random(0), experiment({name: {"lr": 0.1} for name in optimizers})
    found = []
    for _ in range(comparisons):
        luck = [chance.gauss(0.9, 0.01) for _ in range(seeds)]
        trials = []
        for name in optimizers:
            scores = [base + chance.gauss(lead * (name == "sgd"), 0.004) for base in luck]
            trials += confirmed(
                name, [round(s * examples) / examples for s in scores] if examples else scores
            )
        tied = [row.optimizer for row in leaderboard(record, trials).rows if row.tied_with_best]
        found += tied if len(tied) == 1 else []
    return found


@pytest.mark.parametrize(("seeds", "examples"), [(5, None), (2, 100)])
def test_eight_equal_optimizers_have_a_sole_winner_in_at_most_5_percent(seeds, examples):
    assert len(winners(1000, EIGHT, seeds, examples=examples)) <= 50


def test_two_equal_optimizers_have_one_at_the_nominal_rate():
    assert stats.binomtest(len(winners(1000, EIGHT[:2], 5)), 1000, 0.05).pvalue > 0.01


def test_a_large_true_gap_is_found():
    found = winners(1000, EIGHT, 5, lead=0.02)
    assert set(found) == {"sgd"}
    assert len(found) >= 950
