"""Models that keep, share or raise something: each trial still stands by itself."""

import copy
import time

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from tests.training import oracle
from tests.training.own_code import HERE, blobs, linear, own
from tests.training.packs import facts, finish, pack_of, run, trial
from tests.training.plain_loop import assert_same, trained
from theotune_workers.training.stack import can_stack

EXACT = {"precision": "float64"}


def plainly(model, optimizer, data=None):
    inputs, targets = data or blobs()
    data = inputs.double() if inputs.is_floating_point() else inputs, targets
    *_, last = oracle.train(
        model, optimizer, nn.functional.cross_entropy, data, epochs=2, batch_size=16, seed=0
    )
    return last.state_dict()


class Closing(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(6, 6), linear()
        self.steps = [lambda inputs: self.first(inputs).tanh()]

    def forward(self, inputs):
        return self.last(self.steps[0](inputs))


def masked():
    model = linear()
    model.weight.register_hook(lambda gradient: gradient * torch.eye(3, 6))
    return model


def clamped():
    def clamp(parameter):
        parameter.grad.clamp_(-0.01, 0.01)

    model = linear()
    model.weight.register_post_accumulate_grad_hook(clamp)
    return model


class Recomputing(Closing):
    def forward(self, inputs):
        return checkpoint(self.last, self.first(inputs), use_reentrant=True)


class Unchained(nn.Linear):
    def train(self, mode=True):
        super().train(mode)
        self.bias.requires_grad_(False)


@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
@pytest.mark.parametrize(
    "model",
    [
        Closing,
        masked,
        clamped,
        Recomputing,
        lambda: Unchained(6, 3),
    ],
)
def test_closures_hooks_and_overrides_work_in_each_trial_s_own_copy(model):
    workload, one = own(model, EXACT), trial("sgd", momentum=0.0)
    facts(workload)
    expected = plainly(model, lambda parameters: torch.optim.SGD(parameters, 0.1))
    assert_same(trained(workload, [trial("adam"), one], 2)[one.id], expected)


@pytest.mark.parametrize("use", ["SparseAdam", "Adagrad"])
def test_a_sparse_layer_gives_the_user_s_optimizer_sparse_gradients(use):
    def model():
        return nn.Embedding(30, 3, sparse=True)

    tokens = torch.arange(96) % 30
    data, one = (tokens, tokens % 3), trial(f"torch.optim:{use}", lr=0.1)
    workload = own(model, EXACT, **dict.fromkeys(["train", "validation", "test"], data))
    expected = plainly(model, lambda parameters: getattr(torch.optim, use)(parameters, 0.1), data)
    assert_same(trained(workload, [trial("torch.optim:AdamW"), one], 2)[one.id], expected)


def test_one_object_from_the_factory_is_refused_but_a_copy_or_a_shared_body_is_not():
    net, body = linear(), nn.Sequential(nn.Linear(6, 6), nn.BatchNorm1d(6))
    before = copy.deepcopy(body.state_dict())
    for factory in (lambda: net, lambda: nn.Sequential(net)):
        with pytest.raises(ValueError, match="the same object each time"):
            own(factory)
    for factory in (lambda: copy.deepcopy(net), lambda: nn.Sequential(body, linear())):
        facts(own(factory))
    assert_same(body.state_dict(), before)


@pytest.mark.parametrize(
    "tie",
    [
        lambda model: setattr(model.last, "weight", nn.Parameter(model.first.weight[3:])),
        lambda model: setattr(model.last.weight, "data", model.first.weight.data.t()[:3]),
        lambda model: vars(model).update(steps=[(view := model.first.weight.t()).__rmatmul__], views=[view]),
    ],
)
def test_a_tie_through_shared_memory_is_refused(tie):
    def model():
        tie(made := Closing())
        return made

    with pytest.raises(ValueError, match="shares the memory of"):
        own(model)


def test_a_view_that_each_pass_makes_anew_or_that_none_reads_is_no_tie():
    def model():
        made = nn.utils.spectral_norm(linear())
        made.initial = made.bias.data
        return made

    assert len(facts(own(model)).untrained) == 3


def test_a_hook_that_clips_nothing_at_first_still_clips_later():
    def model():
        (made := nn.Sequential(nn.Linear(6, 6), linear()))[0].weight.register_hook(lambda g: g.clamp(-3, 3))
        return made

    one = trial("sgd", lr=2.0, momentum=0.0)
    expected = plainly(model, lambda parameters: torch.optim.SGD(parameters, 2.0))
    assert_same(trained(own(model, EXACT), [trial("adam"), one], 2)[one.id], expected)


class Thawing(Closing):
    calls = 0

    def __init__(self):
        super().__init__()
        self.first.requires_grad_(False)

    def forward(self, inputs):
        self.calls += self.training
        if self.calls == 10:
            self.first.requires_grad_(True)
        return super().forward(inputs)


def test_a_layer_that_is_unfrozen_in_mid_run_fails_its_trial():
    (result,) = run(own(Thawing), [trial("sgd")]).values()
    assert result.state == "failed" and "has unfrozen first.weight" in result.error


def test_a_model_that_squeezes_never_meets_a_batch_of_one():
    class Squeezing(nn.Linear):
        def forward(self, inputs):
            return super().forward(inputs).squeeze()

    inputs, targets = blobs(513)
    workload, model = own(lambda: Squeezing(6, 3), test=(inputs, targets)), Squeezing(6, 3)
    assert workload.evaluation_batch_size == 512
    expected = (model(inputs).argmax(1) == targets).double().mean()
    assert workload.evaluate([model.requires_grad_(False)], "test")[0].score == pytest.approx(expected)


@pytest.mark.parametrize(
    ("change", "note"),
    [
        (lambda x, y: (x.long(), y), r"inputs torch.int64 \(16, 6\)"),
        (lambda x, y: (x, y[:, None]), r"targets torch.int64 \(16, 1\)"),
        (lambda x, y: (x, y + 1), "Example 2 of train has the largest target"),
        (lambda x, y: (x, y.float().index_fill(0, torch.tensor(7), torch.nan)), "Example 7 of train has NaN"),
    ],
)
def test_torch_s_error_about_a_batch_comes_with_what_the_batch_held(change, note):
    with pytest.raises((RuntimeError, IndexError), match=note):
        facts(own(linear, train=change(*blobs())))


class Teaching(nn.Module):
    def __init__(self):
        super().__init__()
        self.student = linear()
        self.teacher = copy.deepcopy(self.student).requires_grad_(False)

    def forward(self, inputs):
        self.teacher.weight.data.lerp_(self.student.weight.data, 0.1)
        return self.student(inputs) + self.teacher(inputs).detach()


class Shared(nn.Linear):
    calls = 0

    def forward(self, inputs):
        Shared.calls += self.training
        return super().forward(inputs) * min(1, Shared.calls / 1000)


CLOCK = {"calls": 0}


class Late(nn.Linear):
    def forward(self, inputs):
        CLOCK["calls"] += 1
        return super().forward(inputs) * (2 if CLOCK["calls"] > 10**5 else 1)


class Tallying(nn.Linear):
    def forward(self, inputs):
        CLOCK["calls"] += 1
        return super().forward(inputs)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Teaching, "changes its frozen parameter teacher.weight"),
        (lambda: Shared(6, 3), "outside the model"),
        (lambda: Late(6, 3), "outside the model"),
    ],
)
def test_state_that_trials_would_share_is_refused(model, message):
    with pytest.raises(ValueError, match=message):
        facts(own(model))


def test_a_count_that_changes_no_result_is_allowed_and_left_as_it_was():
    before = CLOCK["calls"]
    facts(own(lambda: Tallying(6, 3)))
    assert before < CLOCK["calls"] < before + 1000


class Remembering(nn.Linear):
    def __init__(self):
        super().__init__(6, 3)
        self.register_buffer("mean", torch.zeros(6), persistent=False)
        self.sizes, self.draw = [], torch.Generator().manual_seed(0)

    def forward(self, inputs):
        if self.training:
            self.mean.lerp_(inputs.mean(0), 0.1)
            self.sizes.append(float(torch.rand((), generator=self.draw)))
        return super().forward(inputs - self.mean) * (1 + sum(self.sizes) / 100)


def test_what_a_model_keeps_outside_its_state_dict_survives_a_checkpoint():
    workload, trials = own(Remembering), [trial("sgd"), trial("adam")]
    pack = pack_of(workload, trials)
    pack.train_epoch()
    assert finish(pack_of(workload, trials, dict(pack.checkpoints()))) == run(workload, trials)


class Sampling(nn.Module):
    """torch's distributions raise on a scale of zero or infinity, by default until something is compiled."""

    def __init__(self):
        super().__init__()
        self.norm, self.layer = nn.BatchNorm1d(6), nn.Linear(6, 6)

    def forward(self, inputs):
        mean, log_scale = self.layer(self.norm(inputs)).chunk(2, 1)
        return torch.distributions.Normal(mean, log_scale.exp(), validate_args=True).rsample()


@pytest.mark.parametrize("stacked", [True, False])
def test_a_model_that_raises_as_it_blows_up_has_diverged_alone(stacked):
    workload, sound, wild = own(Sampling, EXACT), trial("adam"), trial("sgd", lr=1e4)
    workload.stackable = stacked
    results = run(workload, [wild, sound])
    assert can_stack(workload) is stacked
    assert (results[wild.id].state, run(workload, [wild])[wild.id].state) == ("diverged", "diverged")
    assert "Expected parameter" in results[wild.id].error
    assert results[sound.id] == run(workload, [sound])[sound.id]


class Flawed(nn.Linear):
    steps = 0

    def forward(self, inputs):
        self.steps += self.training
        if self.steps > 8:
            raise KeyError("the user's mistake")
        return super().forward(inputs)


def test_a_model_that_raises_at_any_weights_has_failed():
    (result,) = run(own(lambda: Flawed(6, 3)), [trial("sgd")]).values()
    assert result.state == "failed" and "the user's mistake" in result.error


@pytest.mark.parametrize("split", ["validation", "test"])
@pytest.mark.parametrize("mishap", [lambda: torch.nan, lambda: 1 / 0])
def test_a_metric_that_breaks_for_one_trial_spares_the_rest_and_test_data_ends_none(split, mishap):
    def metric(outputs, targets):
        return mishap() if len(targets) == 31 and outputs.abs().max() > 50 else outputs.mean()

    workload = own(linear, metric=metric, direction="maximize", **{split: blobs(31)})
    wild, sound = run(workload, [trial("sgd", lr=50), trial("adam")]).values()
    assert (sound.state, wild.test) == ("completed", None) and sound.test is not None
    assert wild.state == ("completed" if split == "test" else "diverged")
    assert (wild.validation is not None) == (split == "test")


def test_each_trial_has_the_time_of_its_own_optimizer():
    pack, start = pack_of(own(), [trial(f"{HERE}:Sleepy", lr=0.1), trial("sgd")]), time.perf_counter()
    while pack.live:
        pack.train_epoch()
    slow, quick = (update.device_seconds for update in pack.updates())
    assert slow - quick > 0.8 * 4 * 6 * 0.02
    assert slow + quick <= time.perf_counter() - start


@pytest.mark.parametrize(
    ("schedule", "scheduler"),
    [
        ("cosine", lambda optimizer: torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 6)),
        ("step", lambda optimizer: torch.optim.lr_scheduler.MultiStepLR(optimizer, [4])),
    ],
)
def test_in_one_epoch_a_schedule_acts_step_by_step(schedule, scheduler, monkeypatch):
    optimizer = torch.optim.SGD([torch.zeros(1)], 0.1)
    steps, expected, found = scheduler(optimizer), [], []
    for _ in range(6):
        expected.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        steps.step()
    monkeypatch.setattr(torch.optim.ASGD, "step", lambda self: found.append(self.param_groups[0]["lr"]))
    run(own(spec={"epochs": 1, "schedule": schedule}), [trial("torch.optim:ASGD", lr=0.1)])
    assert found == pytest.approx(expected)


class Collecting(nn.Module):
    """Takes its features from a hook, and keeps a distribution of the last pass."""

    class Features:
        def __call__(self, module, inputs, outputs):
            self.last = outputs

    def __init__(self):
        super().__init__()
        self.first, self.last, self.features = nn.Linear(6, 6), linear(), self.Features()
        self.first.register_forward_hook(self.features)
        self.register_buffer("table", torch.zeros(2**18), persistent=False)

    def forward(self, inputs):
        self.first(inputs)
        self.posterior = torch.distributions.Normal(self.features.last, 1.0)
        return self.last(self.posterior.rsample())


def test_a_hook_keeps_its_collector_through_a_checkpoint_that_holds_no_constant():
    workload, trials = own(Collecting, {"schedule": "cosine"}), [trial("torch.optim:SGD", lr=0.1)]
    facts(workload, *trials)
    pack = pack_of(workload, trials)
    pack.train_epoch()
    saved = dict(pack.checkpoints())
    assert len(saved[trials[0].id]) < 2**16
    assert finish(pack_of(workload, trials, saved)) == run(workload, trials)
