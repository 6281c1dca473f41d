import math

import pytest
import torch

from tests.optimizers.problems import flat, train, weights
from theotune_spaces.optimizers import OPTIMIZERS
from theotune_workers.optimizers.build import build_optimizer
from theotune_workers.optimizers.noise import Noise
from theotune_workers.optimizers.theopoula import TheoPouLa

HERE = "tests.optimizers.test_build"


class NoDecay(torch.optim.Optimizer):
    def __init__(self, params, lr=0.1, limit=1.0):
        super().__init__(params, {"lr": lr, "limit": limit})


class Swallows(torch.optim.Optimizer):
    def __init__(self, params, **ignored):
        super().__init__(params, {})


class Forwards(torch.optim.SGD):
    def __init__(self, params, **arguments):
        super().__init__(params, **arguments)


class OwnBetas(torch.optim.Optimizer):
    def __init__(self, params, beta1=0.9):
        super().__init__(params, {"beta1": beta1})


class NeedsBetas(torch.optim.Optimizer):
    def __init__(self, params, betas):
        super().__init__(params, {"betas": betas})


def group_of(use, own=None, weight_decay=0.0):
    return build_optimizer(use, weights(), own or {}, weight_decay, Noise(0)).param_groups[0]


def test_the_text_inf_is_infinity():
    group = group_of("theopoula", {"eps": "inf", "beta": "inf"})
    assert group["eps"] == group["beta"] == math.inf
    assert group_of(f"{HERE}:NoDecay", {"limit": "inf"})["limit"] == math.inf


@pytest.mark.parametrize(
    ("use", "own", "name", "expected"),
    [
        ("adam", {"beta1": 0.5, "beta2": 0.6}, "betas", (0.5, 0.6)),
        ("torch.optim:Adamax", {"beta2": 0.6}, "betas", (0.9, 0.6)),
        ("torch.optim:Adamax", {"betas": [0.5, 0.6]}, "betas", (0.5, 0.6)),
        (f"{HERE}:NeedsBetas", {"beta1": 0.5, "beta2": 0.6}, "betas", (0.5, 0.6)),
        (f"{HERE}:OwnBetas", {"beta1": 0.5}, "beta1", 0.5),
    ],
)
def test_betas_arrive_as_the_class_spells_them(use, own, name, expected):
    assert group_of(use, own)[name] == pytest.approx(expected)


def test_one_beta_is_refused_where_the_other_has_no_default():
    with pytest.raises(ValueError, match="both beta1 and beta2"):
        group_of(f"{HERE}:NeedsBetas", {"beta1": 0.5})


def test_adamw_without_decay_is_adam():
    adam, adamw = (
        build_optimizer(use, weights(), OPTIMIZERS[use].reference, 0.0, Noise(0)) for use in ("adam", "adamw")
    )
    assert torch.equal(train(adam, range(5)), train(adamw, range(5)))


def test_adabounds_bounds_drop_with_its_rate():
    """With so large a gamma both bounds are final_lr, and the step is that times the mean gradient."""
    theta = torch.zeros(1, dtype=torch.float64)
    own = OPTIMIZERS["adabound"].reference | {"gamma": 1e12, "beta1": 0.0}
    optimizer = build_optimizer("adabound", [theta], own, 0.0, Noise(0))
    optimizer.param_groups[0]["lr"] *= 0.1
    theta.grad = torch.ones_like(theta)
    optimizer.step()
    assert theta.item() == pytest.approx(-0.1 * own["final_lr"])


@pytest.mark.parametrize("use", ["torch.optim:SGD", f"{HERE}:Forwards"])
def test_a_users_class_gets_the_decay(use):
    assert group_of(use, weight_decay=0.25)["weight_decay"] == 0.25


@pytest.mark.parametrize("use", [f"{HERE}:NoDecay", f"{HERE}:Swallows"])
def test_a_users_class_without_decay_is_refused_only_when_there_is_one(use):
    assert "weight_decay" not in group_of(use)
    with pytest.raises(ValueError, match=f"{use} takes no weight_decay.*`weight_decay: 0`"):
        group_of(use, weight_decay=5e-4)


def test_a_users_class_keeps_its_own_mode_and_the_true_shapes():
    group = group_of("torch.optim:Adam")
    assert group["fused"] is None
    assert [tensor.shape for tensor in group["params"]] == [tensor.shape for tensor in weights()]


@pytest.mark.parametrize("use", ["torch.nn:Linear", "math:sqrt"])
def test_what_is_not_an_optimizer_is_refused(use):
    with pytest.raises(TypeError, match=f"{use} must be a subclass of torch.optim.Optimizer"):
        group_of(use)


def test_theopoula_named_as_a_class_has_the_trials_noise():
    optimizer = build_optimizer("theotune:TheoPouLa", weights(), {"beta": 10}, 0.0, Noise(4))
    expected = train(TheoPouLa([flat(weights())], beta=10, seed=4), range(3))
    torch.testing.assert_close(train(optimizer, range(3)), expected, rtol=0, atol=1e-12)
