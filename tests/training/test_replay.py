"""A replayed pass does what running it does, and only code that cannot vary is replayed unasked."""

import functools
import itertools
from unittest import mock

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch import nn

from tests.training.own_code import blobs, linear, own
from tests.training.packs import run, trial
from theotune_workers.training.replay import Replayed, _Tape, as_tape
from theotune_workers.training.stack import can_stack

LAYERS = [
    lambda: nn.Linear(6, 6, bias=False),
    lambda: nn.BatchNorm1d(6),
    lambda: nn.LayerNorm(6),
    lambda: nn.GroupNorm(2, 6),
    lambda: nn.Dropout(0.3),
    lambda: nn.AlphaDropout(0.2),
    lambda: nn.ReLU(inplace=True),
    lambda: nn.Sequential(
        nn.Unflatten(1, (2, 3)), nn.Conv1d(2, 4, 3, padding=1), nn.MaxPool1d(3), nn.Flatten(), nn.Linear(4, 6)
    ),
    nn.GELU,
    nn.PReLU,
    nn.Softplus,
    nn.LogSigmoid,
]


@settings(max_examples=15)
@given(st.lists(st.sampled_from(LAYERS), min_size=1, max_size=4), st.sampled_from(["float32", "bfloat16"]))
def test_replaying_changes_no_bit_of_a_result(layers, precision):
    def model():
        return nn.Sequential(nn.Linear(6, 6), *(make() for make in layers), nn.Linear(6, 3))

    replayed, plain = (own(model, {"precision": precision}, train=blobs(60)) for _ in range(2))
    plain.replayable = False
    trials = [trial("sgd"), trial("adam")]
    assume(can_stack(plain))
    with mock.patch.object(_Tape, "play", autospec=True, side_effect=_Tape.play) as play:
        assert run(replayed, trials) == run(plain, trials)
    assert play.call_count > 10


def test_python_runs_twice_for_each_shape():
    calls, replayed = [], Replayed(as_tape)

    def work(x):
        calls.append(len(x))
        total = torch.zeros(len(x), 1).add_(x[:, None]).add_(torch.tensor(1.0).mul_(2))
        return total.squeeze_(1).cumsum(0)

    inputs = [torch.arange(float(size)) + shift for shift in range(4) for size in (2, 3)]
    results = [replayed(work, x).tolist() for x in inputs]
    assert results == [list(itertools.accumulate(value + 2 for value in x.tolist())) for x in inputs]
    assert calls == [2, 3, 2, 3]


@pytest.mark.parametrize("work", [lambda x: x * float(x[0]), lambda x: x[x > 1].sum(), torch.nonzero])
def test_work_that_depends_on_values_is_run_every_time(work):
    replayed = Replayed(as_tape)
    for shift in range(4):
        assert torch.equal(replayed(work, torch.arange(3.0) + shift), work(torch.arange(3.0) + shift))


def test_a_large_pass_is_not_kept():
    assert as_tape(lambda: torch.ones(2**10).exp())[1]
    assert not as_tape(lambda: torch.ones(2**23).exp().exp().sum())[1]


class Subclassed(nn.Linear):
    pass


def hooked():
    model = linear()
    model.register_forward_hook(lambda *_: None)
    return model


@pytest.mark.parametrize(
    "fields",
    [
        {"model": lambda: Subclassed(6, 3)},
        {"model": lambda: nn.utils.parametrizations.weight_norm(Subclassed(6, 3))},
        {"model": hooked},
        {"model": linear, "loss": functools.wraps(nn.functional.cross_entropy)(lambda a, b: a.sum())},
        {"model": lambda: nn.TransformerEncoderLayer(6, 1, activation=lambda x: x)},
        {"model": linear, "loss": lambda outputs, targets: outputs.sum()},
    ],
)
def test_the_user_s_own_python_is_replayed_only_on_request(fields):
    assert not own(**fields).replayable
    assert own(**fields, replay=True).replayable
