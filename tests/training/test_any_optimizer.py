"""Every class of two libraries trains here as it does in a plain loop, or is refused with the cause."""

import inspect
import pkgutil

import pytest
import pytorch_optimizer
import torch
from torch import nn

from tests.training import oracle
from tests.training.own_code import blobs, own
from tests.training.packs import facts, pack_of, trial, weights

EPOCHS, BATCH, SEED = 3, 32, 5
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


def plainly(model, kind, setting):
    """The weights after a plain loop, with a closure only if the class needs one; None if it cannot train."""
    accepted = inspect.signature(kind).parameters
    arguments = {name: pkgutil.resolve_name(v) if isinstance(v, str) else v for name, v in setting.items()}
    arguments |= {"weight_decay": 0.0} if "weight_decay" in accepted else {}
    inputs, targets = blobs()
    for closure in (False, True):
        try:
            *_, last = oracle.train(
                model,
                lambda parameters: kind(parameters, **arguments),
                nn.functional.cross_entropy,
                (inputs.double(), targets),
                **{"epochs": EPOCHS, "batch_size": BATCH, "seed": SEED, "closure": closure},
            )
        except Exception:
            continue
        return last.state_dict()
    return None


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("use", CLASSES)
def test_a_library_s_class_trains_as_in_a_plain_loop_or_is_refused(use):
    kind = pkgutil.resolve_name(use)
    accepted = inspect.signature(kind).parameters
    setting = {"lr": 0.01} if "lr" in accepted else {}
    setting |= {"base_optimizer": "torch.optim:SGD", "lr": 0.01} if "base_optimizer" in accepted else {}
    one = trial(use, SEED, **setting)
    for model in (matrices if use == "torch.optim:Muon" else mlp, cnn):
        workload = own(model, {"epochs": EPOCHS + 1, "batch_size": BATCH, "precision": "float64"})
        expected = plainly(model, kind, setting)
        if expected is None:
            with pytest.raises(Exception, match=r"\w"):
                facts(workload, one)
            continue
        facts(workload, one)
        saved = {}
        for _ in range(EPOCHS):  # through a checkpoint and a probe after every epoch
            pack = pack_of(workload, [trial("sgd", SEED), one], saved)
            pack.train_epoch()
            pack.probe()
            saved = dict(pack.checkpoints())
        torch.testing.assert_close(dict(weights(pack)[one.id]), dict(expected), rtol=1e-6, atol=1e-8)
