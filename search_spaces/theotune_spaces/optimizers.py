"""The built-in optimizers, as data: an entry here is all that a new one needs."""

from dataclasses import dataclass, field
from typing import Any

from theotune_spaces.spec import Params, TaskSpec, Training

_OURS = "theotune_workers.optimizers"
_ADAM: Params = {"lr": 1e-3, "eps": 1e-8, "beta1": 0.9, "beta2": 0.999}
_ADAM_RATES = [3e-2, 1e-2, 3e-3, 1e-3, 3e-4]
_ADAM_SPACE = {"lr": _ADAM_RATES, "eps": [1e-8, 1e-5, 1e-3]}
_PLAIN_RATES = [30, 10, 5, 3, 2, 1, 0.5, 0.3, 0.2, 0.1, 0.05, 0.03, 0.01, 0.003, 0.001]
_DECOUPLED_DECAY = 1e-2  # the 5e-4 that suits a decay added to the gradient does next to nothing here


@dataclass(frozen=True)
class Optimizer:
    title: str
    implementation: str
    """`module:Class` of a `torch.optim.Optimizer`."""
    reference: Params
    """Every parameter that a spec may set, at the paper's or the library's value."""
    default_space: dict[str, Any]
    """15 settings, the reference among them."""
    arguments: dict[str, Any] = field(default_factory=dict)
    """Constructor arguments that make the library's class the published method."""
    training: Params = field(default_factory=dict)
    """Training options that are part of the method."""
    elementwise: bool = True
    """Whether a step ignores the shapes of the parameters, so that it may see them as one vector."""


OPTIMIZERS = {
    "theopoula": Optimizer(
        "TheoPouLa",
        f"{_OURS}.theopoula:TheoPouLa",
        {"lr": 0.1, "eps": 0.1, "beta": 1e12, "eta": 0.0, "r": 3.0},
        {"lr": [1, 0.5, 0.1, 0.05, 0.01], "eps": [1, 0.1, 0.01]},
    ),
    "sgd": Optimizer(
        "SGD",
        "torch.optim:SGD",
        {"lr": 0.1, "momentum": 0.9, "nesterov": False},
        {"lr": [0.5, 0.2, 0.1, 0.03, 0.01], "momentum": [0.5, 0.9, 0.95]},
    ),
    "adam": Optimizer("Adam", "torch.optim:Adam", _ADAM, _ADAM_SPACE),
    "amsgrad": Optimizer("AMSGrad", "torch.optim:Adam", _ADAM, _ADAM_SPACE, {"amsgrad": True}),
    "rmsprop": Optimizer(
        "RMSProp",
        "torch.optim:RMSprop",
        {"lr": 1e-3, "eps": 1e-8, "alpha": 0.99, "momentum": 0.0},
        {"lr": [1e-2, 3e-3, 1e-3, 3e-4, 1e-4], "eps": [1e-8, 1e-5, 1e-3]},
    ),
    "adabelief": Optimizer(
        "AdaBelief",
        "pytorch_optimizer:AdaBelief",
        _ADAM,
        {"lr": _ADAM_RATES, "eps": [1e-16, 1e-12, 1e-8]},  # its ε corresponds to Adam's squared
        {"weight_decouple": False, "rectify": False},
    ),
    "adabound": Optimizer(
        "AdaBound",
        "pytorch_optimizer:AdaBound",
        _ADAM | {"final_lr": 0.1, "gamma": 1e-3},
        _ADAM_SPACE,
        {"weight_decouple": False},
    ),
    "adamp": Optimizer(
        "AdamP",
        f"{_OURS}.adamp:AdamP",
        _ADAM | {"delta": 0.1, "wd_ratio": 0.1},
        _ADAM_SPACE | {"weight_decay": _DECOUPLED_DECAY},
        elementwise=False,
    ),
    "asgd": Optimizer(
        "ASGD",
        "torch.optim:SGD",
        {"lr": 0.1},
        {"lr": _PLAIN_RATES},
        training={"averaging": "nonmonotone"},
    ),
    "adamw": Optimizer("AdamW", "torch.optim:AdamW", _ADAM, _ADAM_SPACE | {"weight_decay": _DECOUPLED_DECAY}),
    "adagrad": Optimizer(
        "AdaGrad",
        "torch.optim:Adagrad",
        {"lr": 1e-2, "eps": 1e-10},
        {"lr": [0.3, 0.1, 0.03, 0.01, 0.003], "eps": [1e-10, 1e-5, 1e-2]},
    ),
    "radam": Optimizer("RAdam", "torch.optim:RAdam", _ADAM, _ADAM_SPACE),
    "sgld": Optimizer("SGLD", f"{_OURS}.langevin:SGLD", {"lr": 0.1, "beta": 1e12}, {"lr": _PLAIN_RATES}),
    "tusla": Optimizer(
        "TUSLA",
        f"{_OURS}.langevin:TUSLA",
        {"lr": 0.1, "beta": 1e12, "eta": 0.0, "r": 0.5},
        {"lr": _PLAIN_RATES},
    ),
}


def split_setting(use: str, params: Params, task: TaskSpec) -> tuple[Params, Training]:
    """A setting in full: the optimizer's own parameters, and the training options in force for it."""
    known = OPTIMIZERS.get(use)
    options = task.model_dump(include=set(Training.model_fields))
    merged = options | (known.reference | known.training if known else {}) | params
    own = {name: value for name, value in merged.items() if name not in options}
    return own, Training(**{name: merged[name] for name in options})
