"""AdamP (Heo et al., 2021), as torch's fused Adam and one factor for each row of weights."""

import functools
import math
from collections.abc import Callable
from typing import Any

import pytorch_optimizer
import torch
from torch import Tensor


class AdamP(pytorch_optimizer.AdamP):
    """The library's arguments and state, with a step that takes channels-last tensors and far fewer kernels.

    Where the gradient is nearly orthogonal to every row of a tensor, or else to the whole of it, AdamP takes
    from Adam's move its part along those weights. That part, like the decay, is a multiple of the weights.
    """

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        for group in self.param_groups:
            self.init_group(group)
            group["step"] += 1
            matrices = [p for p in group["params"] if p.grad is not None and p.ndim > 1]
            vectors = [p for p in group["params"] if p.grad is not None and p.ndim <= 1]
            moves = self._adam_moves(matrices + vectors, group)
            if matrices:
                factors = _row_factors(matrices, moves[: len(matrices)], group)
                for matrix, factor in zip(matrices, factors, strict=True):
                    matrix.mul_(factor.view(-1, *[1] * (matrix.ndim - 1)))
            if vectors:
                torch._foreach_mul_(vectors, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_add_(matrices + vectors, moves)
        return loss

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for parameter, moments in self.state.items():  # the fused kernel needs them in the parameter's layout
            moments.update({name: torch.empty_like(parameter).copy_(one) for name, one in moments.items()})

    def _adam_moves(self, parameters: list[Any], group: dict[str, Any]) -> list[Tensor]:
        """Adam's step, taken from zero. AdamP adds ε before the correction of bias, and torch after it."""
        (beta1, beta2), step = group["betas"], group["step"]
        moves = [torch.empty_like(parameter) for parameter in parameters]
        torch._foreach_zero_(moves)
        torch._fused_adam_(
            moves,
            [parameter.grad for parameter in parameters],
            [self.state[parameter]["exp_avg"] for parameter in parameters],
            [self.state[parameter]["exp_avg_sq"] for parameter in parameters],
            [],
            [moves[0].new_full((), step, dtype=torch.float32)] * len(moves),
            lr=float(group["lr"]),
            beta1=beta1,
            beta2=beta2,
            weight_decay=0.0,
            eps=group["eps"] / math.sqrt(1 - beta2**step),
            amsgrad=False,
            maximize=False,
        )
        return moves


@torch.inference_mode()
def _row_factors(matrices: list[Any], moves: list[Tensor], group: dict[str, Any]) -> tuple[Tensor, ...]:
    """What decay and projection multiply each row by. All tensors are judged at once, on their device."""
    gradients, shapes = [matrix.grad for matrix in matrices], tuple(matrix.shape for matrix in matrices)
    owners, belongs, limits = _layout(shapes, group["delta"], moves[0].device, moves[0].dtype)
    pairs = zip(matrices + gradients + 2 * matrices, matrices + 2 * gradients + moves, strict=True)
    rows = torch.cat([(a * b).sum(list(range(1, a.ndim))) for a, b in pairs]).view(4, -1)
    sums = torch.cat([rows, rows @ belongs], dim=1)  # of each row, and then of each whole tensor
    norms = sums[:2].sqrt()
    aligned = (sums[2].abs() >= limits * norms.clamp(min=group["eps"]).prod(0)).to(sums.dtype)
    decay = group["lr"] * group["weight_decay"]
    projected = (1 - decay * group["wd_ratio"]) - sums[3] / (norms[0] + group["eps"]).square()
    count = len(owners)
    by_tensor = projected[count:].masked_fill(aligned[count:].bool(), 1 - decay)
    factors = torch.where((aligned[:count] @ belongs).bool()[owners], by_tensor[owners], projected[:count])
    return factors.split_with_sizes([shape[0] for shape in shapes])


@functools.lru_cache(64)
def _layout(
    shapes: tuple[torch.Size, ...], delta: float, device: torch.device, dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's tensor, as a number and one-hot; and the cosine that each row and tensor is tested by."""
    heights, sizes = torch.tensor([(shape[0], shape.numel()) for shape in shapes]).T
    owners = torch.repeat_interleave(heights)
    limits = delta / torch.cat([(sizes // heights)[owners], sizes]).double().sqrt()
    return owners.to(device), torch.nn.functional.one_hot(owners).to(device, dtype), limits.to(device, dtype)
