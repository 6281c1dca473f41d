"""pytorch_optimizer's AdamP, for parameters in any memory format."""

from collections.abc import Callable
from typing import Any

import pytorch_optimizer
import torch


class AdamP(pytorch_optimizer.AdamP):
    """The library's projection fails on channels-last tensors, so its step is lent contiguous copies."""

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        lent = [
            (tensor, tensor.data)
            for group in self.param_groups
            for parameter in group["params"]
            for tensor in (parameter, parameter.grad)
            if tensor is not None and not tensor.is_contiguous()
        ]
        for tensor, home in lent:
            tensor.data = home.contiguous()
        try:
            super().step()
        finally:
            for tensor, home in lent:
                tensor.data = home.copy_(tensor.data)
        return loss
