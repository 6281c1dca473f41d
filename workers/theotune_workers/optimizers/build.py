"""From a setting in a spec to a `torch.optim.Optimizer`."""

import inspect
import math
import pkgutil
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from torch import Tensor
from torch.nn import Parameter
from torch.optim import Adagrad, Optimizer

from theotune_spaces.optimizers import OPTIMIZERS
from theotune_spaces.spec import INFINITY, Params, Value, is_own
from theotune_workers.optimizers.arguments import declared, is_read, takes_any_name, unknown_argument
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
    known, kind = OPTIMIZERS.get(use), optimizer_class(use)
    accepted = inspect.signature(kind).parameters
    arguments = _with_betas(own, accepted if known else declared(kind))
    if issubclass(kind, Langevin) and "noise" in accepted and "seed" not in arguments:
        arguments["noise"] = noise
    if known:
        fixed = known.arguments | {"weight_decay": weight_decay}
        return kind(parameters, **_fastest_mode(kind, accepted, parameters[0].is_cpu) | arguments | fixed)
    return _users(use, kind, parameters, arguments, weight_decay)


def optimizer_class(use: str) -> Any:
    kind = pkgutil.resolve_name(OPTIMIZERS[use].implementation if use in OPTIMIZERS else use)
    if not (isinstance(kind, type) and issubclass(kind, Optimizer)):
        raise TypeError(f"{use} must be a subclass of torch.optim.Optimizer, but it is {kind!r}")
    return kind


def named_class(value: object) -> type[Optimizer] | None:
    """The optimizer that an argument names as `module:Class`, as one that wraps another needs."""
    if isinstance(value, str) and is_own(value):
        with suppress(ImportError, AttributeError, ValueError, TypeError):  # then it is only text
            return optimizer_class(value)
    return None


def as_arguments(own: Params) -> dict[str, Any]:
    """A setting's values as Python has them: tuples, infinity and classes."""

    def converted(value: Value) -> Any:
        if isinstance(value, list):
            return tuple(value)
        return math.inf if value == INFINITY else named_class(value) or value

    return {name: converted(value) for name, value in own.items()}


def _with_betas(own: Params, accepted: Signature) -> dict[str, Any]:
    arguments = as_arguments(own)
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


def _users(
    use: str, kind: Any, parameters: list[Tensor], arguments: dict[str, Any], weight_decay: float
) -> Optimizer:
    """A user's optimizer, unless it would ignore an argument, or the decay that its rivals bear."""
    named = declared(kind)

    def reaches(name: str) -> bool:
        if name in inspect.signature(kind).parameters or not takes_any_name(kind):
            return name in named

        def build(value: Any) -> Optimizer:
            return kind([Parameter(one.detach().clone()) for one in parameters], **arguments | {name: value})

        return is_read(name, build)

    if unread := [name for name in arguments if not reaches(name)]:
        raise unknown_argument(use, kind, unread[0])
    if reaches("weight_decay"):  # a decay of 0 is passed too, since many classes have one by default
        return kind(parameters, **arguments, weight_decay=weight_decay)
    if weight_decay:
        raise ValueError(
            f"{use} takes no weight_decay, but {weight_decay:g} is in force. "
            "Give the class that argument, or set `weight_decay: 0` for this optimizer."
        )
    return kind(parameters, **arguments)
