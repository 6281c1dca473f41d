"""The built-in tasks, as data: where each is implemented, and its recipe."""

from dataclasses import dataclass
from typing import Any

_OURS = "theotune_workers.tasks"


@dataclass(frozen=True)
class BuiltInTask:
    description: str
    implementation: str
    """`module:attribute`, called with the task's spec and the device."""
    recipe: dict[str, Any]
    """Defaults for the spec's `task` section."""


_CIFAR = {"epochs": 200, "batch_size": 128, "weight_decay": 5e-4, "schedule": "step"}
_NETWORKS = {
    "cnn": ("a small CNN", _CIFAR | {"epochs": 20}),
    "vgg11": ("VGG11", _CIFAR),
    "resnet34": ("ResNet34", _CIFAR),
    "densenet121": ("DenseNet121", _CIFAR),
}
# Autocast runs cuDNN's LSTM in float16, where unscaled gradients underflow.
_PTB = {"epochs": 750, "batch_size": 20, "weight_decay": 1.2e-6, "clip": 0.25}

TASKS = {
    "digits": BuiltInTask(
        "scikit-learn's 8×8 digits with a 64-128-128-10 network",
        f"{_OURS}.digits:Digits",
        {"epochs": 30, "batch_size": 32, "schedule": "step"},
    ),
    "toy": BuiltInTask(
        "The paper's one-dimensional problem with a super-linear gradient; an epoch is 10 steps",
        f"{_OURS}.toy:Toy",
        {"epochs": 100, "batch_size": 1, "precision": "float64"},
    ),
    **{
        f"cifar{classes}/{network}": BuiltInTask(
            f"CIFAR-{classes} with {title}", f"{_OURS}.cifar:Cifar", recipe
        )
        for classes in (10, 100)
        for network, (title, recipe) in _NETWORKS.items()
    },
    **{
        f"ptb/lstm{layers}": BuiltInTask(
            f"Penn Treebank with the {layers}-layer AWD-LSTM", f"{_OURS}.ptb:PennTreebank", _PTB
        )
        for layers in (1, 2, 3)
    },
}
