"""AdamP (Heo et al., 2021), as torch's fused Adam and one factor for each row of weights."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, ParamsT

_MOMENTS = ("exp_avg", "exp_avg_sq")


class AdamP(Optimizer):
    """The step of its authors' package, for tensors of any layout and in far fewer kernels.

    Where the gradient is nearly orthogonal to every row of a tensor, or else to the whole of it, AdamP takes
    from Adam's move its part along those weights. That part, like the decay, is a multiple of the weights.
    With `delta=0` nothing is projected, which leaves AdamW.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        delta: float = 0.1,
        wd_ratio: float = 0.1,
    ) -> None:
        adam = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, adam | {"delta": delta, "wd_ratio": wd_ratio})

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        for group in self.param_groups:
            matrices = [p for p in group["params"] if p.grad is not None and p.ndim > 1]
            vectors = [p for p in group["params"] if p.grad is not None and p.ndim <= 1]
            if not matrices and not vectors:
                continue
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
        for parameter, state in self.state.items():
            state.setdefault("step", self.param_groups[0].get("step"))  # where format 1 has it
            for name in _MOMENTS:  # the fused kernel needs them in the parameter's layout
                state[name] = torch.empty_like(parameter).copy_(state[name])

    def _adam_moves(self, parameters: list[Any], group: dict[str, Any]) -> list[Tensor]:
        """Adam's step, taken from zero."""
        states = [self.state[parameter] for parameter in parameters]
        for parameter, state in zip(parameters, states, strict=True):
            if not state:
                state.update({name: torch.zeros_like(parameter) for name in _MOMENTS}, step=0)
            state["step"] += 1
        moves = [torch.empty_like(parameter) for parameter in parameters]
        torch._foreach_zero_(moves)
        counts = {state["step"] for state in states}
        steps = {count: moves[0].new_full((), count, dtype=torch.float32) for count in counts}
        torch._fused_adam_(
            moves,
            [parameter.grad for parameter in parameters],
            [state["exp_avg"] for state in states],
            [state["exp_avg_sq"] for state in states],
            [],
            [steps[state["step"]] for state in states],
            lr=float(group["lr"]),
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            weight_decay=0.0,
            eps=group["eps"],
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
