"""Every class of two libraries trains here as it does in a plain loop, or is refused with the cause."""

import inspect
import pkgutil
from contextlib import suppress
from functools import partial
from itertools import chain

import pytest
import pytorch_optimizer
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from tests.training import oracle
from tests.training.own_code import blobs, own
from tests.training.packs import facts, pack_of, spec_of, trial, weights
from theotune_workers.training.optimizer_checks import check_optimizer

EPOCHS, BATCH, SEED = 3, 32, 5
TOUCHY = {"SOAP", "KLSOAP", "KLShampoo", "EmoNavi"}
"""They follow a gradient's last bits, which stacking and channels-last round differently.

The first three take the eigenvectors of a singular matrix, and the last branches on a tie.
"""
CLASSES = [
    f"{library.__name__}:{name}"
    for library in (torch.optim, pytorch_optimizer)
    for name, kind in sorted(vars(library).items())
    if inspect.isclass(kind) and issubclass(kind, torch.optim.Optimizer) and name != "Optimizer"
]


def mlp():
    return nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 3))


def matrices():
    return nn.Sequential(nn.Linear(6, 8, bias=False), nn.Tanh(), nn.Linear(8, 3, bias=False))


def cnn():
    layers = nn.Conv2d(2, 4, (2, 1), bias=False), nn.BatchNorm2d(4), nn.Tanh(), nn.Flatten(), nn.Linear(8, 3)
    return nn.Sequential(nn.Unflatten(1, (2, 3, 1)), *layers)


def flat_cnn():
    return nn.Sequential(
        nn.Unflatten(1, (2, 3)), nn.Conv1d(2, 4, 2), nn.Tanh(), nn.Flatten(), nn.Linear(8, 3)
    )


def plain_loops(model, kind, setting):
    """The weights after `step()` and after `step(closure)`, as far as the class trains that way."""
    arguments = {name: pkgutil.resolve_name(v) if isinstance(v, str) else v for name, v in setting.items()}
    arguments |= (
        {"weight_decay": 0.0} if {"weight_decay", "kwargs"} & {*inspect.signature(kind).parameters} else {}
    )
    inputs, targets = blobs()
    run = partial(oracle.train, model, partial(kind, **arguments), cross_entropy, (inputs.double(), targets))
    for closure in (False, True):
        with suppress(Exception):
            *_, last = run(epochs=EPOCHS, batch_size=BATCH, seed=SEED, closure=closure)
            # The second takes a pass too many at each step, which batch norm counts.
            yield dict(last.named_parameters() if closure else last.state_dict())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("use", CLASSES)
def test_a_library_s_class_trains_as_in_a_plain_loop_or_is_refused(use):
    kind = pkgutil.resolve_name(use)
    accepted = inspect.signature(kind).parameters
    setting = {"lr": 0.01} if "lr" in accepted else {}
    setting |= {"base_optimizer": "torch.optim:SGD", "lr": 0.01} if "base_optimizer" in accepted else {}
    one = trial(use, SEED, **setting)
    touchy = kind.__name__ in TOUCHY
    for model in (matrices if use == "torch.optim:Muon" else mlp, flat_cnn if touchy else cnn):
        workload = own(model, {"epochs": EPOCHS + 1, "batch_size": BATCH, "precision": "float64"})
        workload.stackable = not touchy
        expected = plain_loops(model, kind, setting)
        if (first := next(expected, None)) is None:
            with pytest.raises(Exception, match=r"\w"):
                facts(workload, one)
            continue
        check_optimizer(
            workload, workload.converted(workload.model()), spec_of(workload, [one]).optimizers[use]
        )
        saved = {}
        for _ in range(EPOCHS):  # through a checkpoint after every epoch
            pack = pack_of(workload, [trial("sgd", SEED), one], saved)
            pack.train_epoch()
            saved = dict(pack.checkpoints())
        found = weights(pack)[one.id]
        assert any(
            all(torch.allclose(found[name], tensor, rtol=1e-6, atol=1e-8) for name, tensor in loop.items())
            for loop in chain([first], expected)
        )
