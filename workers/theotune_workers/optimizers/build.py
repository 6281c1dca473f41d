"""From a setting in a spec to a `torch.optim.Optimizer`."""

import math
import pkgutil
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from theotune_spaces.optimizers import OPTIMIZERS
from theotune_spaces.spec import INFINITY, Params
from theotune_workers.optimizers.langevin import Langevin
from theotune_workers.optimizers.noise import Noise


def build_optimizer(
    use: str, parameters: list[Tensor], own: Params, weight_decay: float, noise: Noise
) -> Optimizer:
    known = OPTIMIZERS.get(use)
    kind = pkgutil.resolve_name(known.implementation if known else use)
    if not (isinstance(kind, type) and issubclass(kind, Optimizer)):
        raise TypeError(f"{use} is not a subclass of torch.optim.Optimizer")
    arguments: dict[str, Any] = {
        name: math.inf if value == INFINITY else value for name, value in own.items()
    }
    if known:
        if "beta1" in arguments:
            arguments["betas"] = float(arguments.pop("beta1")), float(arguments.pop("beta2"))
        arguments |= known.arguments
    if known or weight_decay:
        arguments["weight_decay"] = weight_decay
    if issubclass(kind, Langevin):
        arguments["noise"] = noise
    return kind(parameters, **arguments)
