"""Runs an element-wise update as one compiled pass over memory, where there is a compiler."""

import warnings
from collections.abc import Callable
from typing import Any

import torch

WORTHWHILE_MODEL = 2**20
"""Parameters from which the time saved in a training run outweighs the seconds that compiling takes."""
WORTHWHILE_TENSOR = 2**16
"""Elements from which one compiled call is quicker than a handful of eager ones."""


class Fused:
    """`update`, compiled on first use: once for all lengths of its vector and all values of its numbers.

    On a kind of device for which compiling fails, it warns once and runs `otherwise` from then on.
    """

    def __init__(self, update: Callable[..., None], otherwise: Callable[..., None]) -> None:
        self._update, self._otherwise = update, otherwise
        self._compiled: Callable[..., None] | None = None
        self._cannot_compile: set[str] = set()

    @torch.no_grad()
    def __call__(self, vector: torch.Tensor, *arguments: Any) -> None:
        if vector.device.type not in self._cannot_compile:
            self._compiled = self._compiled or _compile(self._update)
            try:
                return self._compiled(*map(_as_input, (vector, *arguments)))
            except torch._dynamo.exc.TorchDynamoException as error:  # raised before any tensor is changed
                self._cannot_compile.add(vector.device.type)
                cause = str(error).strip().partition("\n")[0]
                warnings.warn(f"The optimizer's step runs uncompiled, and slower: {cause}", stacklevel=2)
        return self._otherwise(vector, *arguments)


def _compile(update: Callable[..., None]) -> Callable[..., None]:
    # Torch's cache on disk ignores the processor, and a loop made for wider registers skips elements.
    config, processor = torch.compiler.config, torch.backends.cpu.get_cpu_capability()
    config.cache_key_tag = config.cache_key_tag.removesuffix(processor) + processor
    return torch.compile(update, dynamic=True)


def _as_input(argument: Any) -> Any:
    if isinstance(argument, torch.Tensor):
        return argument.detach()  # or the compiler would specialise on a parameter's size and a view's base
    if isinstance(argument, tuple):
        return tuple(map(_as_input, argument))
    if isinstance(argument, int | float):
        # A number could be baked into the kernel. A scalar tensor on the CPU is passed to it by value, on a
        # GPU too, so that nothing is copied and nothing waits.
        dtype = torch.int64 if isinstance(argument, int) else torch.float64
        return torch.scalar_tensor(argument, dtype=dtype, device="cpu")
    return argument
