"""From a setting in a spec to a `torch.optim.Optimizer`."""

import inspect
import math
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor
from torch.optim import Adagrad, Optimizer

from theotune_spaces.optimizers import OPTIMIZERS
from theotune_spaces.spec import INFINITY, Params
from theotune_workers.optimizers.langevin import Langevin
from theotune_workers.optimizers.noise import Noise

Signature = Mapping[str, inspect.Parameter]


def build_optimizer(
    use: str, parameters: list[Tensor], own: Params, weight_decay: float, noise: Noise
) -> Optimizer:
    """`use` is a name in the catalogue or a `module:Class`, and `own` is the first half of `split_setting`.

    To resume, build with the original setting and then load the state: AdaBound scales its bounds by the
    rate that it was constructed with, and does not save that rate.
    """
    known = OPTIMIZERS.get(use)
    kind = pkgutil.resolve_name(known.implementation if known else use)
    if not (isinstance(kind, type) and issubclass(kind, Optimizer)):
        raise TypeError(f"{use} must be a subclass of torch.optim.Optimizer, but it is {kind!r}")
    accepted = inspect.signature(kind).parameters
    arguments = _as_arguments(own, accepted)
    if issubclass(kind, Langevin) and "noise" in accepted and "seed" not in arguments:
        arguments["noise"] = noise
    if known:
        # A decay of 0 is passed too, since AdamW has one by default.
        fixed = known.arguments | {"weight_decay": weight_decay}
        return kind(parameters, **_fastest_mode(kind, accepted, parameters[0].is_cpu) | arguments | fixed)
    if weight_decay:
        return _with_decay(use, kind, parameters, arguments, weight_decay)
    return kind(parameters, **arguments)


def _as_arguments(own: Params, accepted: Signature) -> dict[str, Any]:
    arguments: dict[str, Any] = {
        name: math.inf if value == INFINITY else value for name, value in own.items()
    }
    if "betas" in accepted and "betas" not in own and {"beta1", "beta2"} & (own.keys() - accepted.keys()):
        default = accepted["betas"].default
        betas: list[Any] = list(default) if isinstance(default, tuple | list) else [None, None]
        betas[:2] = arguments.pop("beta1", betas[0]), arguments.pop("beta2", betas[1])
        if None in betas:
            raise ValueError("Give both beta1 and beta2: this optimizer's `betas` has no default.")
        arguments["betas"] = tuple(map(float, betas))
    return arguments


def _fastest_mode(kind: type[Optimizer], accepted: Signature, on_cpu: bool) -> dict[str, bool]:
    if "fused" in accepted and (on_cpu or kind is not Adagrad):  # torch 2.11 has no such kernel for a GPU
        return {"fused": True}
    if "foreach" in accepted:
        return {"foreach": not on_cpu}  # mere overhead on the CPU
    return {}


def _with_decay(
    use: str,
    kind: Callable[..., Optimizer],
    parameters: list[Tensor],
    arguments: dict[str, Any],
    weight_decay: float,
) -> Optimizer:
    """A user's optimizer, unless it would ignore the decay that the others in the comparison bear."""
    accepted = inspect.signature(kind).parameters
    named = "weight_decay" in accepted
    if named or any(each.kind is each.VAR_KEYWORD for each in accepted.values()):
        optimizer = kind(parameters, **arguments | {"weight_decay": weight_decay})
        if named or optimizer.param_groups[0].get("weight_decay") == weight_decay:
            return optimizer
    raise ValueError(
        f"{use} takes no weight_decay, but {weight_decay:g} is in force. "
        "Give the class that argument, or set `weight_decay: 0` for this optimizer."
    )
