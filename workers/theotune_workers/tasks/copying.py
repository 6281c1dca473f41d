"""Copying a model, with what `copy.deepcopy` would drop or leave tied to the original."""

import copy
from collections.abc import Iterator
from types import CellType, FunctionType
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


def copy_model(model: nn.Module) -> nn.Module:
    """A deep copy that shares frozen parameters, and whose closures and gradient hooks are its own."""
    memo: dict[int, Any] = {id(tensor): tensor for tensor in model.parameters() if not tensor.requires_grad}
    own = {id(part) for part in (*model.modules(), *model.parameters(), *model.buffers())}
    cells: dict[int, tuple[CellType, CellType]] = {}

    def rebound(function: Any) -> Any:
        """The function with new cells in place of those that hold a part of the model."""
        if not isinstance(function, FunctionType) or not function.__closure__:
            return function
        if id(function) not in memo:
            closure = tuple(
                cells.setdefault(id(cell), (cell, CellType()))[1] if _holds(cell, own) else cell
                for cell in function.__closure__
            )
            twin = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, closure)
            twin.__kwdefaults__, twin.__dict__ = function.__kwdefaults__, vars(function)
            memo[id(function)] = twin
        return memo[id(function)]

    for value in _held(model):
        rebound(value)
    with _Detaching():
        twin = copy.deepcopy(model, memo)
    for original, parameter in zip(model.parameters(), twin.parameters(), strict=True):
        vars(parameter).update(vars(original))
        if original.requires_grad:
            for hook in (original._backward_hooks or {}).values():
                parameter.register_hook(rebound(hook))
            for hook in (original._post_accumulate_grad_hooks or {}).values():
                parameter.register_post_accumulate_grad_hook(rebound(hook))
    for cell, new in cells.values():
        new.cell_contents = copy.deepcopy(cell.cell_contents, memo)
    return twin


class _Detaching(TorchFunctionMode):
    """Copies the results that a layer has kept, which torch refuses to while they are part of a graph."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **kwargs or {})


def _held(model: nn.Module) -> Iterator[Any]:
    """The layers' attributes, and the items of those that are collections, as their hooks are."""
    for module in model.modules():
        for value in vars(module).values():
            yield value
            if isinstance(value, list | tuple | dict):
                yield from value.values() if isinstance(value, dict) else value


def _holds(cell: CellType, own: set[int]) -> bool:
    try:
        return id(cell.cell_contents) in own
    except ValueError:  # its variable was never assigned
        return False
