"""Packs on a GPU: stacked, replayed from graphs, or neither."""

import random

import pytest
import torch

from tests.optimizers.problems import noise_of
from tests.training.own_code import HERE, Recurrent, blobs, convolutional, linear, normed, own
from tests.training.packs import finish, load, pack_of, run, trial
from tests.training.plain_loop import assert_same, plain_loop, trained
from theotune_spaces.optimizers import OPTIMIZERS
from theotune_workers.optimizers.theopoula import TheoPouLa

pytestmark = pytest.mark.gpu

CUDA = torch.device("cuda")
EXACT = {"precision": "float64"}
MIXED = [  # more than there are lanes
    trial("sgd", clip=0.05, weight_decay=0.1),
    trial("sgd", lr=0.01),
    trial("adam", eps=1e-3),
    trial("adamp", eps=1e-3),
    trial("theopoula", beta="inf", eta=0.01, r=1),
    trial(f"{HERE}:Assigning", lr=0.1),
]


def workload_that_is(way, model=normed, spec=EXACT, **fields):
    workload = own(model, spec, CUDA, train=blobs(108), replay=way == "replayed", **fields)  # 6 × 16 + 12
    workload.stackable = way == "stacked"
    return workload


@pytest.fixture
def replays(monkeypatch):
    seen, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: seen.append(replay(graph)))
    return seen


@pytest.mark.parametrize("use", OPTIMIZERS)
def test_every_optimizer_matches_a_plain_loop(use):
    workload, one = load(device=CUDA, weight_decay=5e-4, **EXACT), trial(use)
    assert_same(trained(workload, [trial("sgd", lr=0.3), one])[one.id], plain_loop(workload, one, 1))


@pytest.mark.parametrize(
    ("way", "model"),
    [
        ("stacked", normed),
        ("eager", convolutional),
        ("eager", Recurrent),
        ("replayed", normed),
        ("replayed", convolutional),
        ("replayed", Recurrent),
    ],
)
def test_dropout_batch_norm_clipping_and_decay_match_a_plain_loop(way, model, replays):
    workload = workload_that_is(way, model)
    together = trained(workload, MIXED, epochs=3)
    assert bool(replays) == (way == "replayed")
    for one in MIXED:
        assert_same(together[one.id], plain_loop(workload, one, 3))


@pytest.mark.parametrize("sizes", [[5, 30], [2**20 + 1, 7, 2**17]])
def test_the_noise_is_that_of_the_cpu(sizes):
    tensors = [torch.zeros(size, device=CUDA) for size in sizes]
    for tensor in tensors:
        tensor.grad = torch.zeros_like(tensor)
    optimizer = TheoPouLa(tensors, lr=0.1, beta=0.2, seed=4)  # √(2λ/β) = 1
    for _ in range(2):
        optimizer.step()
    expected = noise_of(4, 0, sum(sizes)) + noise_of(4, 1, sum(sizes))
    torch.testing.assert_close(torch.cat(tensors).cpu().double(), expected, rtol=0, atol=2e-5)


def test_an_optimizer_s_error_fails_its_trial_alone():
    broken = trial(f"{HERE}:Breaking", lr=0.1, at=9)
    states = {id: one.state for id, one in run(workload_that_is("replayed"), [broken, *MIXED]).items()}
    assert states == {broken.id: "failed"} | {one.id: "completed" for one in MIXED}


def test_a_pass_too_large_for_a_lane_runs_eagerly(replays):
    workload = workload_that_is("replayed")
    workload.share = 1e-9
    assert_same(trained(workload, MIXED)[MIXED[0].id], plain_loop(workload, MIXED[0], 1))
    assert not replays


def test_a_closure_is_replayed_too():
    workload, one = workload_that_is("replayed", linear), trial("torch.optim:LBFGS", lr=0.1, max_iter=2)
    assert_same(trained(workload, [*MIXED, one])[one.id], plain_loop(workload, one, 1))


def test_replayed_windows_of_text_carry_each_trial_s_own_state(tmp_path, monkeypatch, replays):
    (tmp_path / "ptb").mkdir()
    for split, length in (("train", 6000), ("valid", 300), ("test", 100)):
        words = random.Random(length).choices("abcdefgh", k=length)
        (tmp_path / "ptb" / f"ptb.{split}.txt").write_text(" ".join(words) + "\n")
    monkeypatch.setenv("THEOTUNE_DATA", str(tmp_path))
    replayed, eager = (load("ptb/lstm1", CUDA, batch_size=2, **EXACT) for _ in range(2))
    eager.replayable = False
    trials = [trial("sgd", lr=0.1 * n) for n in range(1, 7)]
    found, expected = trained(replayed, trials), trained(eager, trials)
    assert replays
    for one in trials:
        assert_same(found[one.id], expected[one.id])


def test_a_compiled_trial_does_not_depend_on_its_pack():
    workload = workload_that_is("replayed", compile=True)
    together = trained(workload, MIXED, epochs=2)
    for one in MIXED[::2]:
        assert_same(together[one.id], trained(workload, [one], epochs=2)[one.id])


@pytest.mark.parametrize("way", ["stacked", "eager", "replayed"])
def test_divergence_probes_and_resuming_change_no_result(way):
    workload = workload_that_is(way)
    trials = [trial(use) for use in OPTIMIZERS] + [trial("theopoula", averaging="patience", patience=1)]
    expected = finish(pack_of(workload, trials))
    wild = trial("sgd", lr=1e200, weight_decay=1.0)
    pack = pack_of(workload, [wild, *trials])
    pack.train_epoch()
    pack.probe()
    pack.train_epoch()
    assert {update.id: update.state for update in pack.updates()}[wild.id] == "diverged"
    found = finish(pack_of(workload, trials, dict(pack.checkpoints())))
    for one in trials:
        assert found[one.id].state == "completed", found[one.id].error
        losses = ([epoch.validation_loss for epoch in each[one.id].epochs] for each in (found, expected))
        assert next(losses) == pytest.approx(next(losses), abs=1e-6), one.id


@pytest.mark.parametrize("way", ["stacked", "eager", "replayed"])
def test_the_host_never_waits_inside_an_epoch(way):
    workload = workload_that_is(way, spec={"epochs": 5, "clip": 1.0})
    pack = pack_of(workload, [trial(use) for use in OPTIMIZERS])
    for _ in range(2):
        pack.train_epoch()

    def watched(generator, batches=workload.batches):
        ready = list(batches(generator))
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield from ready
        finally:
            torch.cuda.set_sync_debug_mode("default")

    workload.batches = watched
    pack.train_epoch()
    assert {(update.error, update.epochs_done) for update in pack.updates()} == {(None, 3)}
