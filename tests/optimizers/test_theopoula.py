import copy
import math
import pickle

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.optimizers.problems import equation_8, flat, gradient_at, noise_of, set_gradients, train, weights
from theotune_workers.optimizers.noise import Noise
from theotune_workers.optimizers.theopoula import TheoPouLa

seeded = settings(derandomize=True, deadline=None, max_examples=100, database=None)


def powers_of_ten(low, high):
    return st.floats(low, high).map(lambda exponent: 10**exponent)


def assert_follows_equation_8(first, second, steps):
    """Two groups, each with its own setting, against a trajectory that never sees the optimizer's."""
    tensors = weights()
    optimizer = TheoPouLa([{"params": tensors[:2], **first}, {"params": tensors[2:], **second}], seed=5)
    each = [first] * len(flat(tensors[:2])) + [second] * len(flat(tensors[2:]))
    expected = flat(tensors)
    for step in range(steps):
        columns = (expected, gradient_at(expected, step), noise_of(5, step, len(expected)))
        norm = math.hypot(*expected.tolist())
        rows = zip(*(column.tolist() for column in columns), each, strict=True)
        expected = expected.new_tensor([equation_8(t, g, xi, norm, **setting) for t, g, xi, setting in rows])
    torch.testing.assert_close(train(optimizer, range(steps)), expected, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {}),
        ({"eta": 0.5}, {"eta": 0.5}),
        ({"eps": math.inf}, {"eps": math.inf, "eta": 0.1, "r": 0}),
        ({"beta": math.inf}, {"beta": 100}),
        ({"weight_decay": 5e-4}, {"weight_decay": 0.3, "eta": 0.2}),
        (
            {"lr": 1, "eps": 100, "beta": 1e10, "eta": 0.1, "r": 0.5},
            {"lr": 0.01, "eps": 0.01, "eta": 1, "r": 2},
        ),
    ],
)
def test_twenty_steps_match_equation_8(first, second):
    assert_follows_equation_8(first, second, steps=20)


any_setting = st.fixed_dictionaries(
    {
        "lr": powers_of_ten(-6, 2),
        "eps": powers_of_ten(-8, 3) | st.just(math.inf),
        "beta": powers_of_ten(0, 14) | st.just(math.inf),
        "eta": st.just(0) | powers_of_ten(-6, 0),
        "r": st.floats(0, 10),
        "weight_decay": st.just(0) | powers_of_ten(-6, 0),
    }
)


@seeded
@given(any_setting, any_setting)
def test_a_step_matches_equation_8_for_any_setting(first, second):
    assert_follows_equation_8(first, second, steps=1)


@pytest.mark.parametrize("gradient", [5.6e21, 1e30, -1e30, torch.finfo(torch.float32).max])
def test_a_huge_gradient_moves_a_float32_weight_by_the_root_of_the_rate(gradient):
    theta = torch.tensor([5.0])
    theta.grad = torch.tensor([gradient])
    TheoPouLa([theta], lr=0.01, beta=math.inf).step()
    assert theta.item() == pytest.approx(5 - math.copysign(0.1, gradient))


@seeded
@given(
    st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=1, max_size=40),
    powers_of_ten(-30, 3),
    powers_of_ten(-300, 300),
    st.sampled_from([0, 5e-4, 10]),
    st.sampled_from([0, 0.01]),
    st.sampled_from([0, 1, 1e38]),
)
def test_any_finite_gradient_gives_a_finite_step(gradients, lr, eps, weight_decay, eta, weight):
    theta = torch.full([len(gradients) + 1], float(weight))
    theta.grad = torch.tensor([0.0, *gradients])
    TheoPouLa([theta], lr=lr, eps=eps, weight_decay=weight_decay, eta=eta, seed=0).step()
    assert theta.isfinite().all()


@pytest.mark.parametrize(("dtype", "weight"), [(torch.float32, 1e30), (torch.float64, 1e200)])
def test_the_regulariser_takes_its_limit_when_the_norm_overflows(dtype, weight):
    theta = torch.full([100], weight, dtype=dtype)
    theta.grad = torch.zeros_like(theta)
    TheoPouLa([theta], lr=0.04, eta=0.5, r=10, seed=0).step()
    torch.testing.assert_close(theta, torch.full_like(theta, weight * (1 - 0.5 * math.sqrt(0.04))))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_weights_take_a_tiny_eps(dtype):
    theta = torch.ones(3, dtype=dtype)
    theta.grad = torch.tensor([0, 2**-14, 2**15], dtype=dtype)
    expected = [equation_8(1, g, 0, 1, eps=1e-12) for g in theta.grad.tolist()]
    TheoPouLa([theta], eps=1e-12, seed=0).step()
    torch.testing.assert_close(theta, torch.tensor(expected, dtype=dtype))


def test_the_gradient_is_left_as_it_was():
    tensors = weights()
    gradient = gradient_at(flat(tensors), 0)
    set_gradients(tensors, gradient)
    TheoPouLa(tensors, weight_decay=0.1, eta=0.1).step()
    assert torch.equal(flat(tensor.grad for tensor in tensors), gradient)


def test_a_parameter_without_a_gradient_stays_put_but_counts_in_the_norm_and_the_noise():
    idle, theta = torch.tensor([3.0, 0.0]).double(), torch.tensor([4.0]).double()
    theta.grad = torch.ones_like(theta)
    TheoPouLa([idle, theta], beta=10, eta=0.3, r=0.5, seed=1).step()
    assert idle.tolist() == [3, 0]
    xi = noise_of(1, 0, 3)[2].item()
    assert theta.item() == pytest.approx(equation_8(4, 1, xi, 5, beta=10, eta=0.3, r=0.5), abs=1e-12)


def test_the_scheduled_rate_is_the_one_under_both_roots():
    theta, expected = torch.ones(1).double(), 1.0
    optimizer = TheoPouLa([theta], lr=1, beta=10, seed=2)
    rates = [0, 0.5, 0.05, 0]
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: rates[step % 4])
    for step, lr in enumerate(rates):
        theta.grad = 2 * theta
        optimizer.step()
        scheduler.step()
        expected = equation_8(expected, 2 * expected, noise_of(2, step, 1).item(), 1, lr=lr, beta=10)
        assert theta.item() == pytest.approx(expected, abs=1e-12)


def test_a_closure_runs_with_gradients_on_and_its_loss_is_returned():
    theta = torch.nn.Parameter(torch.tensor(3.0).double())
    optimizer = TheoPouLa([theta], beta=math.inf)

    def closure():
        loss = theta**2
        loss.backward()
        return loss

    with torch.no_grad():
        assert optimizer.step(closure) == 9
    assert theta.item() == pytest.approx(equation_8(3, 6, 0, 3), abs=1e-12)


def test_a_group_added_later_takes_the_defaults_and_fresh_noise():
    early, late = torch.zeros(2).double(), torch.zeros(3).double()
    optimizer = TheoPouLa([early], lr=0.5, beta=1, seed=3)
    early.grad, late.grad = torch.zeros_like(early), torch.zeros_like(late)
    optimizer.step()
    optimizer.add_param_group({"params": [late]})
    optimizer.step()
    torch.testing.assert_close(flat([early, late])[2:], noise_of(3, 1, 5)[2:])
    torch.testing.assert_close(early, noise_of(3, 0, 2) + noise_of(3, 1, 2))


LAYOUTS = {
    "contiguous": lambda tensor: tensor.clone(),
    "channels-last": lambda tensor: tensor.contiguous(memory_format=torch.channels_last),
    "with gaps": lambda tensor: tensor.repeat_interleave(2, dim=1)[:, ::2],
}


@pytest.mark.parametrize("weight_layout", LAYOUTS)
@pytest.mark.parametrize("gradient_layout", LAYOUTS)
def test_any_memory_layout_takes_the_same_drift_and_noise_in_memory_order(weight_layout, gradient_layout):
    start, gradient = weights([(4, 3, 2, 2)] * 2)
    theta = LAYOUTS[weight_layout](start)
    theta.grad, strides = LAYOUTS[gradient_layout](gradient), theta.stride()
    TheoPouLa([theta], beta=1, seed=0).step()
    xi = noise_of(0, 0, 48)
    xi = xi.view(4, 2, 2, 3).permute(0, 3, 1, 2) if weight_layout == "channels-last" else xi.view(start.shape)
    torch.testing.assert_close(theta, equation_8(start, gradient, xi, 1, beta=1), rtol=0, atol=1e-12)
    assert theta.stride() == strides


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda optimizer: pickle.loads(pickle.dumps(optimizer))]
)
def test_a_copy_goes_on_like_its_original(duplicate):
    optimizer = TheoPouLa(weights(), beta=100)
    train(optimizer, range(3))
    twin = duplicate(optimizer)
    assert torch.equal(train(twin, range(3, 6)), train(optimizer, range(3, 6)))


def test_a_loaded_state_brings_its_own_noise_and_leaves_a_shared_one_alone():
    original, shared = TheoPouLa(weights(), beta=100, seed=1), Noise(2)
    train(original, range(3))
    resumed = TheoPouLa([tensor.clone() for tensor in original.param_groups[0]["params"]], noise=shared)
    resumed.load_state_dict(original.state_dict())
    assert torch.equal(train(resumed, range(3, 6)), train(original, range(3, 6)))
    assert shared.seed == 2


def test_stepping_leaves_the_global_generator_alone():
    optimizer = TheoPouLa(weights())
    before = torch.get_rng_state()
    train(optimizer, range(3))
    assert torch.equal(torch.get_rng_state(), before)


def test_without_a_seed_optimizers_differ_and_manual_seed_repeats_them():
    def two_runs():
        torch.manual_seed(0)
        return torch.stack([train(TheoPouLa(weights(), beta=100), range(2)) for _ in range(2)])

    runs = two_runs()
    assert torch.equal(runs, two_runs())
    assert (runs[0] != runs[1]).all()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("lr", value) for value in (-0.1, math.inf, math.nan, "0.1", None, True)),
        *((name, value) for name in ("eps", "beta") for value in (0, -1, math.nan)),
        *((name, value) for name in ("eta", "r", "weight_decay") for value in (-1, math.inf)),
    ],
)
def test_a_bad_hyperparameter_is_refused_by_name_in_a_group_too(name, value):
    with pytest.raises((TypeError, ValueError), match=f"^{name} must be"):
        TheoPouLa(weights(), **{name: value})
    with pytest.raises((TypeError, ValueError), match=f"^{name} must be"):
        TheoPouLa([{"params": weights(), name: value}])


@pytest.mark.parametrize("arguments", [{"seed": -1}, {"seed": 0.5}, {"seed": 0, "noise": Noise(0)}])
def test_a_bad_seed_is_refused(arguments):
    with pytest.raises(ValueError, match="seed"):
        TheoPouLa(weights(), **arguments)


def test_a_sparse_gradient_is_refused_before_anything_moves():
    dense, sparse = torch.zeros(3), torch.zeros(3)
    dense.grad, sparse.grad = torch.ones(3), torch.ones(3).to_sparse()
    with pytest.raises(RuntimeError, match="TheoPouLa takes no sparse"):
        TheoPouLa([dense, sparse]).step()
    assert not dense.any()
