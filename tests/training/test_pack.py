import functools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.training.own_code import HERE, Recurrent, blobs, convolutional, linear, normed, own
from tests.training.packs import finish, load, loaded, pack_of, run, trial, weights
from theotune_spaces.optimizers import OPTIMIZERS
from theotune_spaces.rungs import PROBE_EPOCHS
from theotune_workers.tasks.workload import Loss

CATALOGUE = [trial(use) for use in OPTIMIZERS] + [trial("sgd", lr=1e30), trial("adam", clip=0.1)]
MIXED = [
    trial("theopoula", beta=1e4, averaging="patience", patience=1),
    trial("adabound", schedule="step", decay_at=0.3),
    trial("adamp", schedule="plateau", patience=1),
    trial("adam", schedule="cosine"),
    trial(f"{HERE}:Assigning", lr=0.1, jitter=0.01),
    trial("pytorch_optimizer:ScheduleFreeAdamW", lr=0.01),
]


@functools.cache
def undisturbed():
    workload = load(epochs=2, batch_size=100, weight_decay=5e-4)
    return workload, run(workload, CATALOGUE)


@settings(max_examples=12, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(CATALOGUE), min_size=1, max_size=9, unique_by=lambda one: one.id))
def test_on_digits_every_figure_is_the_same_to_the_bit_in_any_pack(trials):
    workload, expected = undisturbed()
    assert run(workload, trials) == {one.id: expected[one.id] for one in trials}


def test_every_optimizer_resumes_exactly_in_another_pack():
    workload, expected = undisturbed()
    pack = pack_of(workload, CATALOGUE)
    pack.train_epoch()
    saved = dict(pack.checkpoints())
    for one in CATALOGUE:
        if one.id in saved:
            assert finish(pack_of(workload, [one], saved)) == {one.id: expected[one.id]}
    assert len(saved) == len(CATALOGUE) - 1


@pytest.mark.parametrize("model", [normed, convolutional, Recurrent])
def test_resuming_after_every_epoch_changes_nothing(model):
    workload = own(model, {"epochs": 7})
    whole = pack_of(workload, MIXED)
    expected, saved = finish(whole), {}
    for epoch in range(7):
        pack = pack_of(workload, MIXED, saved)
        assert pack.epoch == epoch
        pack.train_epoch()
        saved = dict(pack.checkpoints())
    assert finish(pack) == expected
    found, wanted = ({name: loaded(model) for name, model in one.models()} for one in (pack, whole))
    torch.testing.assert_close(found, wanted, rtol=0, atol=0)


@pytest.mark.parametrize("model", [normed, convolutional])
def test_probes_leave_the_trials_untouched_and_count_in_the_cost(model):
    workload = own(model)
    pack = pack_of(workload, MIXED)
    for _ in range(2):
        pack.train_epoch()
        pack.probe()
        pack.probe()
    results = finish(pack)
    for name, expected in run(workload, MIXED).items():
        probed = results[name]
        assert list(probed.probes) == [1, 2]
        assert probed.epochs_spent == 4 + 2 * PROBE_EPOCHS
        assert (probed.epochs, probed.test) == (expected.epochs, expected.test)


def test_a_probe_that_followed_the_checkpoint_is_kept_and_a_later_one_is_not():
    one = trial("sgd")
    pack = pack_of(own(), [one])
    pack.train_epoch()
    recorded = one.model_copy(update={"probes": {1: 0.5, 3: 0.7}})
    (update,) = pack_of(own(), [recorded], dict(pack.checkpoints())).updates()
    assert (update.probes, update.epochs_spent, len(update.epochs)) == ({1: 0.5}, 1 + PROBE_EPOCHS, 1)


def test_a_diverged_trial_leaves_without_a_score_and_its_pack_goes_on():
    sound, wild = trial("sgd"), trial("sgd", lr=1e30)
    pack = pack_of(own(), [wild, sound])
    pack.train_epoch()
    assert list(weights(pack)) == [sound.id]
    results = finish(pack)
    assert (results[wild.id].state, results[wild.id].epochs_spent) == ("diverged", 1)
    assert results[wild.id].validation is results[wild.id].test is None
    assert results[sound.id].state == "completed"
    assert list(dict(pack.models())) == [sound.id]


@pytest.mark.parametrize("score", [None, float("nan"), float("inf"), -float("inf")])
def test_a_score_that_is_no_finite_number_is_a_divergence(score):
    scores = iter([0.9, score])
    workload = own(metric=lambda outputs, targets: next(scores), direction="maximize")
    (result,) = run(workload, [trial("sgd")]).values()
    assert (result.state, result.epochs_done, result.validation) == ("diverged", 2, None)


@pytest.mark.parametrize("params", [{"at": 8}, {"at": 8, "unknown": 1}])
def test_an_optimizer_that_raises_fails_its_own_trial_alone(params):
    sound, broken = trial("adam"), trial(f"{HERE}:Breaking", lr=0.1, **params)
    results = run(own(Recurrent), [broken, sound])
    assert results[broken.id].state == "failed"
    assert ("unknown" if "unknown" in params else "own_code.py") in results[broken.id].error
    assert results[sound.id] == run(own(Recurrent), [sound])[sound.id]


def test_updates_carry_each_epoch_once():
    pack, seen = pack_of(own(), [trial("sgd")]), []
    while pack.live:
        pack.train_epoch()
        (update,) = pack.updates()
        seen.append(([epoch.epoch for epoch in update.epochs], update.state))
        assert update.device_seconds > 0
        assert pack.updates() == []
    assert seen == [([1], "running"), ([2], "running"), ([3], "running"), ([4], "completed")]


def test_test_labels_change_nothing_but_the_test_score():
    inputs, targets = blobs(30, 2)
    honest, shifted = (run(own(test=(inputs, labels)), MIXED) for labels in (targets, (targets + 1) % 3))
    for name, result in honest.items():
        assert result.model_dump(exclude={"test"}) == shifted[name].model_dump(exclude={"test"})
    assert honest[MIXED[0].id].test > shifted[MIXED[0].id].test


def test_search_trials_never_read_the_test_data():
    workload = own()
    del workload.data["test"]
    pack = pack_of(workload, [trial("sgd", phase="search")])
    (result,) = finish(pack).values()
    assert (result.state, result.test, list(pack.models())) == ("completed", None, [])


def test_the_saved_model_and_the_test_score_are_those_of_the_best_epoch():
    scores = iter([0.5, 0.9, 0.7, 0.6])

    def metric(outputs, targets):
        return next(scores, outputs.mean())

    one = trial("sgd")
    pack, states = pack_of(own(metric=metric, direction="maximize"), [one]), []
    for _ in range(3):
        pack.train_epoch()
        states.append(weights(pack)[one.id])
    result = finish(pack)[one.id]
    model = normed().eval()
    model.load_state_dict(loaded(dict(pack.models())[one.id]))
    assert (result.best_epoch, result.validation) == (2, 0.9)
    torch.testing.assert_close(dict(model.state_dict()), states[1], rtol=0, atol=0)
    assert result.test == pytest.approx(model(blobs(30, 2)[0]).mean().item())


def test_tied_epochs_go_to_the_lower_loss():
    workload = own(metric=lambda outputs, targets: 1, direction="maximize", spec={"epochs": 8})
    (result,) = run(workload, [trial("sgd", lr=0.5)]).values()
    losses = [epoch.validation_loss for epoch in result.epochs]
    assert result.best_epoch == losses.index(min(losses)) + 1


def test_each_trial_carries_its_own_state_and_starts_each_epoch_without_one():
    workload, seen = own(linear, {"epochs": 2, "batch_size": 32}), []
    plain = workload.loss

    def loss(model, batch, carried):
        seen.append(carried and (carried[0] is model, carried[1]))
        return Loss(plain(model, batch, None).objective, (model, carried[1] + 1 if carried else 1))

    workload.loss, workload.stackable = loss, False
    run(workload, [trial("sgd"), trial("adam")])
    assert seen == [None, None, (True, 1), (True, 1), (True, 2), (True, 2)] * 2


@pytest.mark.parametrize("model", [normed, Recurrent])
def test_no_step_reads_a_tensor_on_the_host(model):
    """On a GPU each such read would wait for the device. Six steps make no more of them than two."""

    def reads(batch_size):
        workload = own(model, {"batch_size": batch_size})
        workload.evaluation_batch_size = 512
        pack = pack_of(workload, [trial("theopoula", clip=0.1), trial("sgd")])
        pack.train_epoch()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            pack.train_epoch()
        return sum(event.name == "aten::_local_scalar_dense" for event in profile.events())

    assert reads(16) == reads(48)


def test_a_checkpoint_holds_one_trial_and_not_its_pack():
    pack = pack_of(load(batch_size=500), [trial("sgd", lr=lr / 100) for lr in range(1, 9)])
    pack.train_epoch()
    weights_momentum_and_best = 3 * 4 * 26_122
    assert all(len(saved) < 1.1 * weights_momentum_and_best for _, saved in pack.checkpoints())


def test_a_pack_refuses_mixed_seeds_and_mixed_epochs():
    with pytest.raises(ValueError, match="one seed"):
        pack_of(own(), [trial("sgd", 0), trial("sgd", 1)])
    pack = pack_of(own(), [trial("sgd")])
    pack.train_epoch()
    with pytest.raises(ValueError, match="one epoch"):
        pack_of(own(), [trial("sgd"), trial("adam")], dict(pack.checkpoints()))


@pytest.mark.parametrize("model", [normed, convolutional])
def test_bfloat16_keeps_float32_weights_and_follows_float32(model):
    one = trial("sgd", lr=0.02)
    pack = pack_of(own(model, {"precision": "bfloat16"}), [one])
    pack.train_epoch()
    assert {tensor.dtype for tensor in weights(pack)[one.id].values()} == {torch.float32, torch.int64}
    rough, exact = finish(pack)[one.id], run(own(model), [one])[one.id]
    assert rough.validation_loss != exact.validation_loss
    assert rough.validation_loss == pytest.approx(exact.validation_loss, rel=0.1)
