"""The step that all Langevin optimizers share, and the two plainest of them: SGLD and TUSLA."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, ParamsT

from theotune_workers.optimizers.fusion import WORTHWHILE_MODEL, WORTHWHILE_TENSOR, Fused
from theotune_workers.optimizers.noise import Noise, values_at

Group = dict[str, Any]
Coefficient = Any
"""A float or a scalar tensor. Torch takes either for `alpha` and `value`, though its annotations do not."""


class Langevin(Optimizer):
    """θ ← θ − λ·(drift(g) + η·θ·N / (1 + √λ·N)) + √(2λ/β)·ξ, where a subclass gives the drift.

    Here g = gradient + weight_decay·θ, and N = ‖θ‖^(2r) over all groups before the step. Each element
    takes the noise at its place in the parameters laid end to end, each in the order of its memory.

    The only state is the noise's `seed` and `step`. The first group holds them, so that whatever saves an
    optimizer's groups saves them too.
    """

    def __init__(self, params: ParamsT, defaults: Group, seed: int | None, noise: Noise | None) -> None:
        if seed is not None and noise is not None:
            raise ValueError("give either seed or noise, not both: a Noise has its own seed")
        super().__init__(params, defaults)
        self.noise = noise or Noise(int(torch.randint(2**62, (), device="cpu")) if seed is None else seed)
        self.param_groups[0].update(seed=self.noise.seed, step=0)

    @staticmethod
    def _descend(theta: Tensor, gradient: Tensor, *coefficients: Coefficient) -> None:
        """Subtracts λ·drift(g) from θ, leaving `gradient` as it is."""
        raise NotImplementedError

    def _coefficients(self, group: Group, lr: float) -> tuple[Coefficient, ...]:
        """What `_descend` needs of this group. Called before any parameter moves."""
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"noise": self.noise}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # `load_state_dict` comes through here too
        if self.noise.seed != self.param_groups[0]["seed"]:
            self.noise = Noise(self.param_groups[0]["seed"])

    def add_param_group(self, param_group: Group) -> None:
        for name in ("lr", "eps", "beta", "eta", "r", "weight_decay"):
            if name in self.defaults:
                param_group[name] = _checked(name, param_group.get(name, self.defaults[name]))
        super().add_param_group(param_group)

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        step, count = self.param_groups[0]["step"], self._count_and_check()
        terms = [self._terms(group) for group in self.param_groups]
        end = 0
        for group, (scale, others) in zip(self.param_groups, terms, strict=True):
            for parameter in group["params"]:
                start, end = end, end + parameter.numel()
                if parameter.grad is None or not others:
                    continue
                theta, gradient = _in_memory_order(parameter, parameter.grad)
                fuse = count >= WORTHWHILE_MODEL and end - start >= WORTHWHILE_TENSOR and theta.dim() == 1
                xi: Tensor | tuple[int, int] | None = None
                if scale and theta.is_cuda and fuse:
                    xi = self.noise.key(step), start
                elif scale:
                    xi = self.noise.draw(step, count, theta.device)
                    if end - start < count or theta.dim() != 1:
                        xi = xi[start:end].view(theta.shape)
                (_fused_move if fuse else _move)(theta, gradient, xi, scale, *others)
        self.param_groups[0]["step"] = step + 1
        return loss

    def _count_and_check(self) -> int:
        count = 0
        for group in self.param_groups:
            for parameter in group["params"]:
                count += parameter.numel()
                if parameter.grad is not None and (parameter.grad.is_sparse or parameter.is_complex()):
                    raise RuntimeError(f"{type(self).__name__} takes no sparse or complex gradients")
        return count

    def _terms(self, group: Group) -> tuple[float, tuple[Any, ...]]:
        """The scale of the noise, and the arguments of `_move` that follow it; none if λ is 0."""
        lr = float(group["lr"])
        if not lr:  # where a warm-up starts and a cosine schedule ends
            return 0.0, ()
        pull = None
        if group.get("eta"):  # N/(1 + √λ·N), in the form that holds for N = ∞
            pull = -lr * group["eta"] / (self._power_of_norm(group).reciprocal() + math.sqrt(lr))
        decay = float(group["weight_decay"]) or None
        return math.sqrt(2 * lr / group["beta"]), (decay, pull, self._descend, *self._coefficients(group, lr))

    def _power_of_norm(self, group: Group) -> Tensor:
        """N, left on the device so that the step does not wait for it."""
        everything = [parameter for each in self.param_groups for parameter in each["params"]]
        norms = [torch.linalg.vector_norm(parameter, dtype=torch.float64) for parameter in everything]
        if len(norms) > 1:
            norms = [torch.linalg.vector_norm(torch.stack([norm.to(norms[0].device) for norm in norms]))]
        return norms[0] ** (2 * group["r"])


def _move(
    theta: Tensor,
    gradient: Tensor,
    xi: Tensor | tuple[Any, Any] | None,
    scale: Coefficient,
    decay: Coefficient | None,
    pull: Tensor | None,
    descend: Callable[..., None],
    *coefficients: Coefficient,
) -> None:
    """One step of one tensor, compiled or not. A term that is None is switched off.

    `xi` is the noise, or the key and position from which to make it here.
    """
    if gradient.dtype.itemsize < 4:
        gradient = gradient.float()  # a small ε is 0 in float16
    if decay is not None:
        largest = torch.finfo(gradient.dtype).max
        gradient = gradient.clone().add_(theta, alpha=decay).clamp_(-largest, largest)
    if pull is not None:
        theta.addcmul_(theta, pull.to(theta.device))
    descend(theta, gradient, *coefficients)
    if xi is not None:
        theta.add_(values_at(*xi, theta) if isinstance(xi, tuple) else xi, alpha=scale)


_fused_move = Fused(_move, otherwise=_move)


def _in_memory_order(parameter: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
    """Both as matching vectors, unless the parameter has gaps, so that one kernel serves every shape."""
    if parameter.dim() == 1:
        return parameter, gradient
    if not parameter.is_contiguous():
        order = sorted(range(parameter.dim()), key=parameter.stride, reverse=True)
        parameter, gradient = parameter.permute(order), gradient.permute(order)
        if not parameter.is_contiguous():
            return parameter, gradient
    return parameter.view(-1), gradient.reshape(-1)


def _checked(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    number = float(value)
    if name in ("eps", "beta"):
        if not number > 0:
            raise ValueError(f"{name} must be above 0 (inf switches its term off), not {value!r}")
    elif not 0 <= number < math.inf:
        raise ValueError(f"{name} must be finite and 0 or more, not {value!r}")
    return number


class SGLD(Langevin):
    """Stochastic gradient Langevin dynamics (Welling and Teh, 2011): θ ← θ − λ·g + √(2λ/β)·ξ.

    The arguments are those of `TheoPouLa`.
    """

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
    def _descend(theta: Tensor, gradient: Tensor, *coefficients: Coefficient) -> None:
        theta.add_(gradient, alpha=coefficients[0])

    def _coefficients(self, group: Group, lr: float) -> tuple[Coefficient, ...]:
        return (-lr,)


class TUSLA(Langevin):
    """The tamed unadjusted stochastic Langevin algorithm (Lovas et al., 2020):

        θ ← θ − λ·(g + η·θ·N) / (1 + √λ·N) + √(2λ/β)·ξ,    N = ‖θ‖^(2r)

    The arguments are those of `TheoPouLa`.
    """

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
        defaults = {"lr": lr, "beta": beta, "eta": eta, "r": r, "weight_decay": weight_decay}
        super().__init__(params, defaults, seed, noise)

    @staticmethod
    def _descend(theta: Tensor, gradient: Tensor, *coefficients: Coefficient) -> None:
        theta.addcmul_(gradient, coefficients[0].to(theta.device))

    def _coefficients(self, group: Group, lr: float) -> tuple[Coefficient, ...]:
        return (-lr / (1 + math.sqrt(lr) * self._power_of_norm(group)),)
