"""One table of tests for every optimizer in the catalogue."""

import io

import pytest
import torch

from tests.optimizers.problems import flat, train, weights
from theotune_spaces.optimizers import OPTIMIZERS
from theotune_workers.optimizers.build import build_optimizer
from theotune_workers.optimizers.noise import Noise

every = pytest.mark.parametrize("use", OPTIMIZERS)


def built(use, tensors, weight_decay=0.01, **changes):
    return build_optimizer(use, tensors, OPTIMIZERS[use].reference | changes, weight_decay, Noise(0))


@every
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_resume_is_exact_after_the_rate_has_dropped(use, dtype):
    tensors = weights(dtype=dtype)
    original = built(use, tensors)
    train(original, range(5))
    original.param_groups[0]["lr"] *= 0.1
    train(original, range(5, 10))
    saved = io.BytesIO()
    torch.save(original.state_dict(), saved)
    resumed = built(use, [tensor.clone() for tensor in tensors])
    resumed.load_state_dict(torch.load(io.BytesIO(saved.getvalue()), weights_only=True))
    assert torch.equal(train(resumed, range(10, 20)), train(original, range(10, 20)))


@every
def test_one_flat_vector_stands_for_all_tensors_exactly_where_the_catalogue_says_so(use):
    apart, together = (train(built(use, tensors), range(50)) for tensors in (weights(), [flat(weights())]))
    assert torch.allclose(apart, together, rtol=0, atol=1e-12) == OPTIMIZERS[use].elementwise


@every
def test_channels_last_weights_train_alike_and_stay_where_they_are(use):
    quiet = {"beta": "inf"} if "beta" in OPTIMIZERS[use].reference else {}
    tensors = weights()
    tensors[0] = tensors[0].contiguous(memory_format=torch.channels_last)
    place = tensors[0].data_ptr(), tensors[0].stride()
    expected = train(built(use, weights(), **quiet), range(20))
    torch.testing.assert_close(train(built(use, tensors, **quiet), range(20)), expected, rtol=0, atol=1e-12)
    assert (tensors[0].data_ptr(), tensors[0].stride()) == place


@pytest.mark.parametrize(
    ("use", "name"), [(use, name) for use, known in OPTIMIZERS.items() for name in known.reference]
)
def test_every_parameter_changes_the_weights(use, name):
    reference = OPTIMIZERS[use].reference
    base = {"eta": 0.1} if name == "r" else {}  # TheoPouLa's r belongs to the η term
    value = True if name == "nesterov" else reference[name] * 0.5 or 0.5
    changed = train(built(use, weights(), **base | {name: value}), range(50))
    assert not torch.equal(changed, train(built(use, weights(), **base), range(50)))


@every
def test_weight_decay_shrinks_the_weights(use):
    without, decayed = (train(built(use, weights(), decay), range(20)) for decay in (0.0, 1.0))
    assert decayed.norm() < without.norm()


@every
def test_whole_numbers_serve_as_floats(use):
    whole = {
        name: int(name in ("lr", "eps"))
        for name in ("lr", "eps", "beta1")
        if name in OPTIMIZERS[use].reference
    }
    floats = {name: float(value) for name, value in whole.items()}
    assert torch.equal(*(train(built(use, weights(), **setting), range(3)) for setting in (whole, floats)))


@pytest.mark.parametrize("use", ["rmsprop", "adabelief", "adabound", "radam"])
def test_the_batched_mode_that_a_gpu_gets_takes_the_same_steps(use):
    batched, single = (train(built(use, weights(), foreach=mode), range(50)) for mode in (True, False))
    torch.testing.assert_close(batched, single, rtol=0, atol=1e-9)
