"""The precision of forward passes."""

from contextlib import AbstractContextManager, nullcontext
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
    if precision(workload) == "bfloat16":
        return torch.autocast(workload.device.type, torch.bfloat16)
    return nullcontext()
