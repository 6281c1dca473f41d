"""Langevin optimizers: the step that they share, and its two plainest kinds, SGLD and TUSLA."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, ParamsT

from theotune_workers.optimizers.noise import Noise

Group = dict[str, Any]

_NEVER_ZERO = ("eps", "beta")  # for these, infinity switches their term off


class Langevin(Optimizer):
    """θ ← θ − λ·(drift(g) + η·θ·N / (1 + √λ·N)) + √(2λ/β)·ξ, with N = ‖θ‖^(2r). Subclasses give the drift.

    The only state is the noise's `seed` and `step`. The first group holds them, so that whatever saves
    an optimizer's groups saves them too.
    """

    def __init__(self, params: ParamsT, defaults: Group, seed: int | None, noise: Noise | None) -> None:
        if seed is not None and noise is not None:
            raise ValueError("give either seed or noise, not both: a Noise has its own seed")
        super().__init__(params, defaults)
        self.noise = noise or Noise(int(torch.randint(2**62, (), device="cpu")) if seed is None else seed)
        self.param_groups[0].update(seed=self.noise.seed, step=0)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"noise": self.noise}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # `load_state_dict` comes through here too
        if self.noise.seed != self.param_groups[0]["seed"]:
            self.noise = Noise(self.param_groups[0]["seed"])

    @staticmethod
    def _descend(theta: Tensor, gradient: Tensor, *coefficients: Any) -> None:
        """Subtracts λ·drift(g) from θ."""
        raise NotImplementedError

    def _coefficients(self, group: Group, lr: float) -> tuple[Any, ...]:
        raise NotImplementedError

    def _power_of_norm(self, r: float) -> Tensor:
        norms = [
            torch.linalg.vector_norm(p, dtype=torch.float64) for g in self.param_groups for p in g["params"]
        ]
        return torch.linalg.vector_norm(torch.stack(norms)) ** (2 * r)

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        step = self.param_groups[0]["step"]
        count = sum(p.numel() for group in self.param_groups for p in group["params"])
        plans = []
        for group in self.param_groups:
            lr = float(group["lr"]) or 1e-300
            pull = None
            if group.get("eta"):
                pull = -lr * group["eta"] / (1 / self._power_of_norm(group["r"]) + math.sqrt(lr))
            plans.append((group, pull, math.sqrt(2 * lr / group["beta"]), self._coefficients(group, lr)))
        end = 0
        for group, pull, scale, coefficients in plans:
            for p in group["params"]:
                start, end = end, end + p.numel()
                if p.grad is None:
                    continue
                gradient = p.grad.add(p, alpha=group["weight_decay"]) if group["weight_decay"] else p.grad
                if pull is not None:
                    p.addcmul_(p, pull)
                self._descend(p, gradient, *coefficients)
                if scale:
                    p.add_(self.noise.draw(step, count, p.device)[start:end].view(p.shape), alpha=scale)
        self.param_groups[0]["step"] = step + 1
        return loss


class SGLD(Langevin):
    def __init__(
        self,
        params: ParamsT,
        lr: float = 0.1,
        beta: float = 1e12,
        weight_decay: float = 0.0,
        *,
        seed: int | None = None,
        noise: Noise | None = None,
    ) -> None:
        super().__init__(params, {"lr": lr, "beta": beta, "weight_decay": weight_decay}, seed, noise)

    @staticmethod
    def _descend(theta: Tensor, gradient: Tensor, rate: Any) -> None:
        theta.add_(gradient, alpha=rate)

    def _coefficients(self, group: Group, lr: float) -> tuple[Any, ...]:
        return (-lr,)


class TUSLA(Langevin):
    def __init__(
        self,
        params: ParamsT,
        lr: float = 0.1,
        beta: float = 1e12,
        eta: float = 0.0,
        r: float = 0.5,
        weight_decay: float = 0.0,
        *,
        seed: int | None = None,
        noise: Noise | None = None,
    ) -> None:
        super().__init__(
            params, {"lr": lr, "beta": beta, "eta": eta, "r": r, "weight_decay": weight_decay}, seed, noise
        )

    @staticmethod
    def _descend(theta: Tensor, gradient: Tensor, rate: Any) -> None:
        theta.addcmul_(gradient, rate)

    def _coefficients(self, group: Group, lr: float) -> tuple[Any, ...]:
        return (-lr / (1 + math.sqrt(lr) * self._power_of_norm(group["r"])),)
