"""TheoPouLa."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from theotune_workers.optimizers.langevin import Group, Langevin
from theotune_workers.optimizers.noise import Noise


class TheoPouLa(Langevin):
    def __init__(
        self,
        params: ParamsT,
        lr: float = 0.1,
        eps: float = 0.1,
        beta: float = 1e12,
        eta: float = 0.0,
        r: float = 3.0,
        weight_decay: float = 0.0,
        *,
        seed: int | None = None,
        noise: Noise | None = None,
    ) -> None:
        defaults = {"lr": lr, "eps": eps, "beta": beta, "eta": eta, "r": r, "weight_decay": weight_decay}
        super().__init__(params, defaults, seed, noise)

    @staticmethod
    def _descend(
        theta: Tensor, gradient: Tensor, inverse_root: Any, eps: Any, root: Any, minus_root: Any
    ) -> None:
        size = gradient.abs()
        tamed = size + inverse_root
        torch.div(gradient, tamed, out=tamed)
        tamed.addcdiv_(tamed, size.add_(eps), value=root)
        theta.add_(tamed, alpha=minus_root)

    def _coefficients(self, group: Group, lr: float) -> tuple[Any, ...]:
        root = math.sqrt(lr)
        return 1 / root, group["eps"], root, -root
