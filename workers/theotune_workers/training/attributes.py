"""What a user's model keeps outside its `state_dict`: counters, caches and non-persistent buffers."""

import io
import random
from collections import deque
from enum import Enum
from types import FunctionType, MethodType
from typing import Any

import cloudpickle
import torch
from torch import Tensor, nn

from theotune_workers.tasks.digests import Digest

_OF_EVERY_MODULE = vars(nn.Module()).keys()

Attributes = dict[tuple[str, str], Any]
"""Values, by the name of their layer and their own."""


def attributes(model: nn.Module) -> Attributes:
    """Those that stand by themselves: not the ones that refer to layers or their tensors."""
    tensors = [*model.parameters(), *model.buffers()]
    memory = {tensor.untyped_storage().data_ptr() for tensor in tensors if tensor.layout == torch.strided}
    found: Attributes = {}
    for layer, module in model.named_modules():
        for name in module._non_persistent_buffers_set:
            buffer = getattr(module, name, None)
            found[layer, name] = None if buffer is None else buffer.detach().clone()
        for name, value in vars(module).items():
            if name not in _OF_EVERY_MODULE and _stands_alone(value, memory):
                found[layer, name] = value
    return found


def changed(model: nn.Module, initial: nn.Module) -> Attributes:
    """The attributes, without the tensors that still are as in the model that this one is a copy of."""

    def constant(layer: str, name: str, value: Any) -> bool:
        first = getattr(initial.get_submodule(layer), name, None) if isinstance(value, Tensor) else None
        return isinstance(first, Tensor) and Digest(first).text == Digest(value).text

    return {key: value for key, value in attributes(model).items() if not constant(*key, value)}


def restore(model: nn.Module, saved: Attributes) -> None:
    """Fills the objects that the model already has, since a hook may hold them too."""
    for (layer, name), value in saved.items():
        module = model.get_submodule(layer)
        if not _filled(getattr(module, name, None), value):
            setattr(module, name, value)


def _filled(present: Any, value: Any) -> bool:
    if type(present) is not type(value) or isinstance(value, Tensor | type | Enum | random.Random):
        return False
    if isinstance(present, list | deque):
        present.clear()
        present.extend(value)
    elif isinstance(present, dict | set):
        present.clear()
        present.update(value)
    elif hasattr(present, "__dict__"):
        vars(present).update(vars(value))
    else:
        return False
    return True


def _stands_alone(value: Any, memory: set[int]) -> bool:
    if isinstance(value, int | float | str | None):
        return True

    class Trial(cloudpickle.Pickler):
        def persistent_id(self, part: Any) -> Any:
            if isinstance(part, Tensor):
                if part.layout == torch.strided and part.untyped_storage().data_ptr() in memory:
                    raise TypeError("a part of the model")
                return "a tensor"
            if isinstance(part, nn.Module):
                raise TypeError("a part of the model")
            return None

    try:
        Trial(io.BytesIO()).dump(value)
    except Exception:  # objects refuse to be pickled in many ways
        return False
    return not isinstance(value, FunctionType | MethodType)
