"""TheoPouLa: the tamed hybrid ε-order polygonal unadjusted Langevin algorithm."""

import math

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from theotune_workers.optimizers.langevin import Coefficient, Group, Langevin
from theotune_workers.optimizers.noise import Noise

_LEAST_EPS = torch.finfo(torch.float32).tiny  # anything less may round to 0, and a zero gradient give 0/0


class TheoPouLa(Langevin):
    """Equations 7 and 8 of "Polygonal Unadjusted Langevin Algorithms: Creating stable and efficient
    adaptive algorithms for neural networks". Element-wise, with g = gradient + weight_decay·θ:

        H = g / (1 + √λ·|g|) · (1 + √λ / (ε + |g|))  +  η·θ·N / (1 + √λ·N),    N = ‖θ‖^(2r)
        θ ← θ − λ·H + √(2λ/β)·ξ,    ξ standard normal

    A finite gradient always gives a finite step, and `.grad` is left as it was. As in the paper, and unlike
    in its authors' code, ‖θ‖ runs over all groups and the η term is neither tamed again nor boosted.

    Args:
        params: tensors, or groups that set any of the next six for their own tensors.
        lr: λ, the step size.
        eps: ε. The smaller it is, the more small gradients are boosted; `math.inf` is no boosting.
        beta: β, the inverse temperature; `math.inf` is no noise.
        eta: η, the strength of the regularisation.
        r: the regularisation grows as ‖θ‖^(2r).
        weight_decay: added to the gradient before it is tamed.
        seed: of the noise. By default one is drawn here from torch's generator, so `torch.manual_seed`
            repeats a run. Steps never touch that generator.
        noise: in place of `seed`, a `Noise` whose draws are shared with other optimizers.
    """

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
    def _descend(theta: Tensor, gradient: Tensor, *coefficients: Coefficient) -> None:
        eps, root, inverse_root, minus_root = coefficients
        size = gradient.abs()
        # √λ·g / (1 + √λ·|g|), which lies in [−1, 1]. Written so, no product can overflow.
        tamed = gradient / (size + inverse_root)
        boosted = tamed.addcdiv_(tamed, size.add_(eps), value=root)
        theta.add_(boosted, alpha=minus_root)

    def _coefficients(self, group: Group, lr: float) -> tuple[Coefficient, ...]:
        root = math.sqrt(lr)
        return max(float(group["eps"]), _LEAST_EPS), root, 1 / root, -root
