"""Tensors that two models, or two parts of one, have in common. A trial's copy would lose the tie."""

from collections import defaultdict
from collections.abc import Callable
from itertools import permutations
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


def shares_layers(model: nn.Module, other: nn.Module) -> bool:
    """Whether two models from one factory have a part in common, such as a pretrained body."""
    theirs = {id(tensor) for tensor in (*other.parameters(), *other.buffers())}
    trained = [id(tensor) in theirs for tensor in model.parameters() if tensor.requires_grad]
    if trained and all(trained):
        raise ValueError(
            "Task: model gives the same object each time, so all seeds would start from one set of weights. "
            "Build the model inside the function or, for pretrained weights, return a copy.deepcopy of it."
        )
    return any(trained) or any(id(buffer) in theirs for buffer in model.buffers())


def check_ties(model: nn.Module, forward: Callable[[nn.Module], object]) -> None:
    """Refuses a parameter, or a tensor that `forward` reads, that lies in a trained parameter's memory."""
    tensors = _tensors(model)
    by_memory = defaultdict(list)
    for name, tensor in tensors.items():
        if tensor.layout == torch.strided and tensor.numel():
            by_memory[tensor.untyped_storage().data_ptr()].append((name, tensor))
    ties = [
        (name, other)
        for together in by_memory.values()
        for (name, one), (other, two) in permutations(together, 2)
        if isinstance(one, nn.Parameter) and one.requires_grad and one is not two and _overlap(one, two)
    ]
    with _Reads() as reads:
        if ties:
            forward(model)
    for name, other in ties:
        if isinstance(tensors[other], nn.Parameter) or id(tensors[other]) in reads.ids:
            raise ValueError(
                f"Task: {other} shares the memory of {name}, which a trial's copy of the model would not. "
                "To tie them, use the one parameter in both places, and transpose it in `forward`. "
                "To keep them apart, call clone()."
            )


def _tensors(model: nn.Module) -> dict[str, Tensor]:
    plain = {
        f"{layer}.{name}".lstrip(".") + ("" if leaf is value else f"[{place}]"): leaf
        for layer, module in model.named_modules()
        for name, value in vars(module).items()
        for place, leaf in enumerate(value if isinstance(value, list | tuple) else [value])
        if isinstance(leaf, Tensor)
    }
    return {**dict(model.named_parameters()), **dict(model.named_buffers()), **plain}


def _overlap(one: Tensor, two: Tensor) -> bool:
    first, second = sorted((one, two), key=Tensor.data_ptr)
    return second.data_ptr() - first.data_ptr() < (first.nbytes if first.is_contiguous() else 1)


class _Reads(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.ids: set[int] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not torch.ops.aten._to_copy.default:  # the model is moved to its device first
            self.ids.update(map(id, tree_leaves((args, kwargs))))
        return func(*args, **kwargs or {})
