import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from tests.optimizers.problems import noise_of, train, weights
from theotune_workers.optimizers.langevin import SGLD, TUSLA
from theotune_workers.optimizers.noise import Noise, _fill_with_numpy, values_at
from theotune_workers.optimizers.theopoula import TheoPouLa

CPU = torch.device("cpu")
STEPS, ELEMENTS = 200, 10_000
UNLIKELY = 1e-4


@pytest.fixture(scope="module")
def xi():
    """Steps × elements, read off the moves of TheoPouLa under a zero gradient."""
    lr, beta = 0.3, 50
    tensors = [torch.zeros(ELEMENTS // 2, dtype=torch.float64) for _ in range(2)]
    optimizer = TheoPouLa([{"params": [tensor]} for tensor in tensors], lr=lr, beta=beta, seed=0)
    moves = []
    for _ in range(STEPS):
        for tensor in tensors:
            tensor.zero_().grad = torch.zeros_like(tensor)
        optimizer.step()
        moves.append(torch.cat(tensors))
    return torch.stack(moves).numpy() / math.sqrt(2 * lr / beta)


@given(st.integers(0, 2**32), st.integers(0, 10**6), st.integers(0, 50), st.integers(1, 50))
def test_values_made_one_by_one_are_those_of_a_draw(seed, step, start, count):
    made = values_at(Noise(seed).key(step), start, torch.empty(count))
    torch.testing.assert_close(made.double(), noise_of(seed, step, start + count)[start:], rtol=0, atol=5e-6)


def assert_independent(first, second):
    """Deciles of one against deciles of the other, which shows more than correlation does."""
    cells = [(10 * stats.norm.cdf(values.ravel())).astype(int) for values in (first, second)]
    assert stats.chisquare(np.bincount(10 * cells[0] + cells[1], minlength=100)).pvalue > UNLIKELY
    assert abs(np.mean(first * second)) < 4 / math.sqrt(first.size)


def disjoint_pairs(rows, lag):
    """Rows and those `lag` further on, with none on both sides, which a chi-squared test forbids."""
    blocks = rows[: len(rows) // (2 * lag) * 2 * lag].reshape(-1, 2, lag, rows.shape[1])
    return blocks[:, 0], blocks[:, 1]


def test_it_is_standard_normal(xi):
    assert stats.kstest(xi.ravel(), "norm").pvalue > UNLIKELY
    for power, moment, variance in [(1, 0, 1), (2, 1, 2), (3, 0, 15), (4, 3, 96)]:
        assert abs(np.mean(xi**power) - moment) < 4 * math.sqrt(variance / xi.size)


@pytest.mark.parametrize("bound", [-4, -3, 3, 4])
def test_its_tails_have_their_weight(xi, bound):
    beyond = int((xi / bound > 1).sum())
    assert stats.binomtest(beyond, xi.size, stats.norm.sf(abs(bound))).pvalue > UNLIKELY


@pytest.mark.parametrize("lag", [1, 2, 3, 16, 1024, 4096])
@pytest.mark.parametrize("offset", [0, 1])  # neighbours share their random bits, or do not
def test_elements_are_independent(xi, lag, offset):
    assert_independent(*disjoint_pairs(xi.T[offset:], lag))


@pytest.mark.parametrize("lag", [1, 2, 64])
@pytest.mark.parametrize("shift", [0, 2])
def test_steps_are_independent(xi, lag, shift):
    earlier, later = disjoint_pairs(xi, lag)
    assert_independent(earlier[..., shift:], later[..., : ELEMENTS - shift])


def test_seeds_are_independent_and_none_is_another_shifted_in_time():
    for other in [(1, 1), (1, 0), (2**32, 0)]:
        assert_independent(noise_of(0, 1, 100_000).numpy(), noise_of(*other, 100_000).numpy())


def test_the_values_are_box_muller_on_the_published_outputs_of_splitmix64():
    published = [6457827717110365317, 3203168211198807973, 9817491932198370423, 4593380528125082431]
    state = 1234567 * pow(0x9E3779B97F4A7C15, -1, 2**64)  # the counter at which its state is 1234567
    pairs = torch.empty(4, dtype=torch.int64)
    _fill_with_numpy(pairs, (state + 1 + 2**63) % 2**64 - 2**63)
    expected = []
    for low, high in np.array(published, dtype="<u8").view("<i4").reshape(4, 2).tolist():
        radius, angle = math.sqrt(-2 * math.log(abs(high + 0.5) / 2**31)), math.pi * low / 2**31
        expected += [radius * math.cos(angle), radius * math.sin(angle)]
    assert pairs.view(torch.float32).tolist() == pytest.approx(expected, abs=1e-6)


@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(st.integers(0, 2**70), st.lists(st.tuples(st.integers(0, 3), st.sampled_from([0, 1, 7, 40_001]))))
def test_a_value_depends_on_seed_step_and_position_alone(seed, requests):
    noise = Noise(seed)
    for step, count in requests:
        assert torch.equal(noise.draw(step, count, CPU).double(), noise_of(seed, step, 70_000)[:count])


def test_a_second_request_for_a_step_draws_nothing():
    noise = Noise(0)
    noise.draw(4, 10, CPU).zero_()
    assert not noise.draw(4, 10, CPU).any()


def test_optimizers_that_share_noise_move_as_they_would_alone():
    members = [(TheoPouLa, 10), (TheoPouLa, 1e4), (SGLD, 100), (TUSLA, math.inf)]
    shared = Noise(7)
    together = [kind(weights(), beta=beta, noise=shared) for kind, beta in members]
    for step in range(5):
        ends = [train(optimizer, [step]) for optimizer in together]
    for (kind, beta), end in zip(members, ends, strict=True):
        assert torch.equal(end, train(kind(weights(), beta=beta, seed=7), range(5)))
