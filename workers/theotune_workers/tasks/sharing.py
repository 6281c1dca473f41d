"""Tensors that two models, or two parts of one, have in common. A trial's copy would lose the tie."""

from collections import defaultdict
from collections.abc import Callable
from itertools import permutations

import torch
from torch import Tensor, nn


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
    """Refuses a tensor that lies in a trained parameter's memory, unless each `forward` makes it anew."""
    before = _tensors(model)
    by_memory = defaultdict(list)
    for name, tensor in before.items():
        if tensor.layout == torch.strided and tensor.numel():
            by_memory[tensor.untyped_storage().data_ptr()].append((name, tensor))
    ties = [
        (name, other)
        for together in by_memory.values()
        for (name, one), (other, two) in permutations(together, 2)
        if isinstance(one, nn.Parameter) and one.requires_grad and one is not two and _overlap(one, two)
    ]
    if ties:
        forward(model)
    after = _tensors(model)
    for name, other in ties:
        if after.get(other) is before[other]:
            raise ValueError(
                f"Task: {other} shares the memory of {name}, which a trial's copy of the model would not. "
                "To tie them, use the one parameter in both places, and transpose it in `forward`. "
                "To keep them apart, call clone()."
            )


def _tensors(model: nn.Module) -> dict[str, Tensor]:
    plain = {
        f"{layer}.{name}".lstrip("."): value
        for layer, module in model.named_modules()
        for name, value in vars(module).items()
        if isinstance(value, Tensor)
    }
    return {**dict(model.named_parameters()), **dict(model.named_buffers()), **plain}


def _overlap(one: Tensor, two: Tensor) -> bool:
    first, second = sorted((one, two), key=Tensor.data_ptr)
    return second.data_ptr() - first.data_ptr() < (first.nbytes if first.is_contiguous() else 1)
