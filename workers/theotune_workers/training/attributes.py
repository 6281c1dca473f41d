"""What a user's model keeps outside its `state_dict`: counters, caches and non-persistent buffers."""

import io
from types import FunctionType, MethodType
from typing import Any

import cloudpickle
from torch import Tensor, nn

_OF_EVERY_MODULE = vars(nn.Module()).keys()

Attributes = dict[tuple[str, str], Any]
"""Values, by the name of their layer and their own."""


def attributes(model: nn.Module) -> Attributes:
    """Those that stand by themselves: not the ones that refer to layers or their tensors."""
    tensors = [*model.parameters(), *model.buffers()]
    memory = {tensor.untyped_storage().data_ptr() for tensor in tensors if not tensor.is_sparse}
    found: Attributes = {}
    for layer, module in model.named_modules():
        for name in module._non_persistent_buffers_set:
            buffer = getattr(module, name, None)
            found[layer, name] = None if buffer is None else buffer.detach().clone()
        for name, value in vars(module).items():
            if name not in _OF_EVERY_MODULE and _stands_alone(value, memory):
                found[layer, name] = value
    return found


def restore(model: nn.Module, saved: Attributes) -> None:
    for (layer, name), value in saved.items():
        setattr(model.get_submodule(layer), name, value)


def _stands_alone(value: Any, memory: set[int]) -> bool:
    if isinstance(value, int | float | str | None):
        return True

    class Trial(cloudpickle.Pickler):
        def persistent_id(self, part: Any) -> Any:
            if isinstance(part, Tensor):
                if not part.is_sparse and part.untyped_storage().data_ptr() in memory:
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
