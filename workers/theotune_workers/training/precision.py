"""The precision of forward passes."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Literal

import torch

from theotune_workers.tasks.workload import Workload


def precision(workload: Workload) -> Literal["float32", "bfloat16", "float64"]:
    if workload.task.precision != "auto":
        return workload.task.precision
    if workload.recurrent:  # autocast runs cuDNN's RNNs in float16, where unscaled gradients underflow
        return "float32"
    native = workload.device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return "bfloat16" if native else "float32"


def autocast(workload: Workload) -> AbstractContextManager[Any]:
    """The context of a forward pass. Weights keep their own type."""
    if precision(workload) != "bfloat16":
        return nullcontext()
    if workload.recurrent and workload.device.type == "cpu" and not _has_bfloat16_kernels():
        return _without_onednn()
    return torch.autocast(workload.device.type, torch.bfloat16)


def _has_bfloat16_kernels() -> bool:
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


@contextmanager
def _without_onednn() -> Iterator[None]:
    """Under autocast torch gives an LSTM to oneDNN, which raises on a processor without AVX-512."""
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None), torch.autocast("cpu", torch.bfloat16):
        yield
