"""A trial in a pack equals the same trial alone, and a loop of plain torch."""

import functools

import pytest
import torch
from torch import nn

from tests.training.own_code import HERE, Recurrent, convolutional, linear, normed, own, plain_convolutional
from tests.training.packs import load, trial
from tests.training.plain_loop import assert_same, plain_loop, trained
from theotune_spaces.optimizers import OPTIMIZERS
from theotune_workers.training.stack import can_stack

SEED = 3


@functools.cache
def catalogue():
    workload = load(precision="float64", batch_size=21, weight_decay=5e-4)
    assert workload.steps_per_epoch >= 50 and can_stack(workload)
    return workload, trained(workload, [trial(use, SEED) for use in OPTIMIZERS])


@pytest.mark.parametrize("use", OPTIMIZERS)
def test_every_optimizer_in_a_pack_matches_itself_alone_and_a_plain_loop(use):
    workload, together = catalogue()
    one = trial(use, SEED)
    assert_same(together[one.id], trained(workload, [one])[one.id])
    assert_same(together[one.id], plain_loop(workload, one, 1))


@pytest.mark.parametrize(
    ("model", "stacked"),
    [(normed, True), (plain_convolutional, True), (convolutional, False), (Recurrent, False)],
)
def test_dropout_batch_norm_clipping_and_decay_match_a_plain_loop(model, stacked):
    workload = own(model, {"precision": "float64"})
    workload.stackable = model is not convolutional
    trials = [
        trial("sgd", clip=0.05, weight_decay=0.1),
        trial("adamp", eps=1e-3),
        trial("theopoula", beta="inf", eta=0.01, r=1),
        trial(f"{HERE}:Assigning", lr=0.1),
    ]
    together = trained(workload, trials, epochs=2)
    assert can_stack(workload) is stacked
    for one in trials:
        assert_same(together[one.id], plain_loop(workload, one, 2))


@pytest.mark.parametrize("padded", [1, 90])
def test_no_member_of_a_stack_trains_an_embedding_s_padding(padded):
    def model():
        return nn.Sequential(nn.Embedding(9, 4, padding_idx=0), nn.Flatten(), nn.Linear(12, 3))

    tokens = torch.randint(1, 9, (96, 3), generator=torch.Generator().manual_seed(0))
    tokens[:padded, -1] = 0
    data = dict.fromkeys(["train", "validation", "test"], (tokens, tokens[:, 0] % 3))
    workload, one = own(model, {"precision": "float64"}, **data), trial("adam")
    assert can_stack(workload)
    assert_same(trained(workload, [trial("sgd"), one])[one.id], plain_loop(workload, one, 1))


def test_an_optimizer_that_needs_a_closure_gets_one():
    workload = own(linear, {"precision": "float64"})
    one = trial("torch.optim:LBFGS", lr=0.1, max_iter=3)
    assert_same(trained(workload, [trial("sgd"), one])[one.id], plain_loop(workload, one, 1))


def test_a_schedule_free_optimizer_is_scored_at_its_evaluation_weights():
    workload = own(linear, {"precision": "float64"})
    one = trial("pytorch_optimizer:ScheduleFreeAdamW", lr=0.01)
    assert_same(trained(workload, [one])[one.id], plain_loop(workload, one, 1))


def test_a_batch_scales_the_rate_for_its_step_alone():
    scaled, workload = own(linear, {"precision": "float64"}), own(linear, {"precision": "float64"})
    scaled.batches = lambda generator: (b._replace(rate_scale=0.5) for b in workload.batches(generator))
    one = trial("sgd", lr=0.2)
    assert_same(trained(scaled, [one], 2)[one.id], plain_loop(workload, trial("sgd", lr=0.1), 2))


@pytest.mark.parametrize(
    ("use", "name"),
    [(use, name) for use, known in OPTIMIZERS.items() for name in ("lr", "eps") if name in known.reference],
)
def test_changing_one_parameter_changes_the_weights(use, name):
    trials = [trial(use), trial(use, **{name: OPTIMIZERS[use].reference[name] / 2})]
    first, second = trained(own(linear, {"precision": "float64"}), trials).values()
    assert not torch.equal(first["weight"], second["weight"])
