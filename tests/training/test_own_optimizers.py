"""What a row says of the user's optimizer is what runs."""

import pytest
import torch
from torch import nn

from tests.training import oracle
from tests.training.own_code import blobs, linear, own
from tests.training.packs import facts, finish, pack_of, run, trial
from tests.training.plain_loop import assert_same, trained
from theotune_spaces.spec import Spec
from theotune_workers.training.saving import from_bytes, from_pickle, to_bytes
from theotune_workers.training.survey import survey

HERE = "tests.training.test_own_optimizers"


class Keeping(torch.optim.Optimizer):
    """Files whatever it is given in its groups, and reads `lr` and `damping` alone."""

    def __init__(self, params, lr=0.1, **others):
        super().__init__(params, {"lr": lr, **others})

    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                p.data -= group["lr"] * group.get("damping", 1) * p.grad


class Rateless(torch.optim.Optimizer):
    def __init__(self, params, size=0.1):
        super().__init__(params, {"size": size})

    def step(self):
        for p in self.param_groups[0]["params"]:
            p.data -= self.defaults["size"] * p.grad


class SharedCount(Keeping):
    steps = 0

    def step(self):
        SharedCount.steps += 1
        self.param_groups[0]["damping"] = 1 / SharedCount.steps
        super().step()


def _ticker():
    ticks = 0

    def tick():
        nonlocal ticks
        ticks += 1
        return ticks

    return tick


tick = _ticker()


class Resting(torch.optim.SGD):
    def step(self):
        if tick() % 5000:
            super().step()


class Adapting(Keeping):
    def step(self):
        self.param_groups[0]["lr"] *= 0.99
        super().step()


class Choosy(torch.optim.SGD):
    def step(self):
        assert self.defaults["lr"] < 1
        super().step()


class LookingAhead(torch.optim.SGD):
    """Works without a closure too, but then it is another method."""

    def step(self, closure=None):
        if closure:
            super().step()
            closure()
        super().step()


def move(p, lr, damping=1.0, **_):
    p.data -= lr * damping * p.grad


class Delegating(torch.optim.Optimizer):
    def __init__(self, params, lr=0.1, **others):
        super().__init__(params, {"lr": lr, **others})

    def step(self, closure=None):
        assert closure is None
        for p in self.param_groups[0]["params"]:
            move(p, **self.param_groups[0])


class Signing(torch.optim.SGD):
    def step(self, closure=None):
        for p in self.param_groups[0]["params"]:
            p.grad.sign_()
        return super().step(closure)


def check(use, schedule="constant", **space):
    workload = own(linear, {"schedule": schedule})
    spec = Spec(name="test", task=workload.task, optimizers={"mine": {"use": use, **space}})
    return survey(spec, workload, workload.device, 1.0)


@pytest.mark.parametrize(
    ("use", "space", "message"),
    [
        ("pytorch_optimizer:Lion", {"learning_rate": 0.1}, "no argument 'learning_rate'.*mean 'lr'"),
        ("pytorch_optimizer:Lion", {"epsilon": 0.1}, "no argument 'epsilon'"),
        ("pytorch_optimizer:Lion", {"momentum": 0.1}, "no argument 'momentum'"),
        ("pytorch_optimizer:Lion", {"batch_size": 8}, "belongs under `task`"),
        ("pytorch_optimizer:SAM", {"base_optimizer": "torch.optim:SGD", "momentun": 0.9}, "'momentun'"),
        (f"{HERE}:Keeping", {"dampening": 0.5}, "no argument 'dampening'"),
        ("torch.optim:SGD", {"momentum": 0.9, "nesterov": [True, "no"]}, "nesterov is a flag"),
        ("torch.optim:Rprop", {"etas": [0.5, 1.2]}, r"write \[\[0.5, 1.2\]\]"),
        ("pytorch_optimizer:Ranger", {"k": {"min": 2.0, "max": 10.0}}, "`integer: true`"),
        (f"{HERE}:Keeping", {"damping": {"min": 1, "max": 5}}, "whole ends"),
        (f"{HERE}:Rateless", {"schedule": "cosine"}, "schedule `cosine` would do nothing"),
        ("pytorch_optimizer:AdaFactor", {"lr": 0.1, "schedule": "step"}, "would do nothing"),
        (f"{HERE}:SharedCount", {}, "cannot be resumed"),
        (f"{HERE}:Resting", {}, "cannot be resumed"),
        ("pytorch_optimizer:AdaHessian", {}, "second derivatives"),
        ("torch.optim:Muon", {}, "name a subclass"),
    ],
)
def test_what_would_not_run_as_it_is_shown_is_refused(use, space, message):
    with pytest.raises((TypeError, ValueError), match=message):
        check(use, **space)


@pytest.mark.parametrize(
    ("use", "space"),
    [
        (f"{HERE}:Keeping", {"damping": 0.5}),
        (f"{HERE}:Rateless", {"size": {"min": 1, "max": 5}}),
        (f"{HERE}:Delegating", {"damping": 0.5}),
        (f"{HERE}:Choosy", {"lr": [2, 0.1]}),
        ("pytorch_optimizer:SOAP", {"schedule": "cosine"}),
        ("pytorch_optimizer:SAM", {"base_optimizer": "torch.optim:SGD", "lr": 0.1, "momentum": 0.9}),
    ],
)
def test_their_sound_relatives_are_not(use, space):
    assert list(check(use, **space).optimizers) == ["mine"]


def test_a_decay_of_zero_replaces_the_class_s_default():
    trials = [trial(use, lr=0.03, weight_decay=0) for use in ("torch.optim:AdamW", "adamw")]
    assert_same(*trained(own(linear, {"precision": "float64"}), trials).values())


@pytest.mark.parametrize(("kind", "closure"), [(LookingAhead, True), (Signing, False), (Delegating, False)])
def test_an_optional_closure_is_given_and_undoes_nothing(kind, closure):
    one, (inputs, targets) = trial(f"{HERE}:{kind.__name__}", lr=0.1), blobs()

    def model():
        return nn.Sequential(nn.Linear(6, 8), nn.Dropout(), nn.Linear(8, 3))

    *_, expected = oracle.train(
        model,
        lambda parameters: kind(parameters, 0.1),
        nn.functional.cross_entropy,
        (inputs.double(), targets),
        **{"epochs": 2, "batch_size": 16, "seed": 0, "closure": closure},
    )
    assert_same(trained(own(model, {"precision": "float64"}), [one], 2)[one.id], expected.state_dict())


def test_a_schedule_scales_a_rate_that_the_optimizer_changes_itself():
    (result,) = run(own(linear, {"schedule": "step"}), [trial(f"{HERE}:Adapting")]).values()
    expected = [0.1 * 0.99 ** (6 * epoch) * (0.1 if epoch == 4 else 1) for epoch in (1, 2, 3, 4)]
    assert [epoch.lr for epoch in result.epochs] == pytest.approx(expected)


def test_it_goes_on_from_a_checkpoint_that_holds_only_its_state_dict():
    """Format 1 kept nothing else."""
    workload, one = own(), trial("torch.optim:Adam")
    facts(workload, one)
    pack = pack_of(workload, [one])
    pack.train_epoch()
    saved = from_bytes(dict(pack.checkpoints())[one.id])
    saved["learner"]["optimizer"] = from_pickle(saved["learner"]["optimizer"])[0].state_dict()
    del saved["learner"]["attributes"]
    assert finish(pack_of(workload, [one], {one.id: to_bytes(saved)})) == run(workload, [one])
