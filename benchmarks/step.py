"""Times `TheoPouLa.step` on the CPU, noise on, against the same equation in plain per-tensor torch.

python benchmarks/step.py [--parameters 10000000] [--runs 9] [--threads N]
"""

import argparse
import itertools
import math
import statistics
import time
from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from theotune_workers.optimizers.theopoula import TheoPouLa

STEPS_PER_RUN = 5


class PlainTheoPouLa(torch.optim.Optimizer):
    """Equation 8 at η = 0, as one would first write it: a tensor at a time, in eager operations."""

    def __init__(
        self, params: Iterable[Tensor], lr: float, eps: float, beta: float, weight_decay: float = 0.0
    ) -> None:
        super().__init__(params, {"lr": lr, "eps": eps, "beta": beta, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            lr, root = group["lr"], math.sqrt(group["lr"])
            for theta in group["params"]:
                g = (
                    theta.grad.add(theta, alpha=group["weight_decay"])
                    if group["weight_decay"]
                    else theta.grad
                )
                size = g.abs()
                theta.add_(g / (1 + root * size) * (1 + root / (group["eps"] + size)), alpha=-lr)
                if group["beta"] < math.inf:
                    theta.add_(torch.randn_like(theta), alpha=math.sqrt(2 * lr / group["beta"]))


def vgg_like(parameters: int) -> list[Tensor]:
    """Weights and biases, with gradients, in the proportions of VGG11's convolutions."""
    widths = [3, 64, 128, 256, 256, 512, 512, 512, 512]
    factor = math.sqrt(parameters / sum(9 * a * b for a, b in itertools.pairwise(widths)))
    widths = [max(1, round(width * factor)) for width in widths]
    generator = torch.Generator().manual_seed(0)
    tensors = []
    for inputs, outputs in itertools.pairwise(widths):
        for shape in ((outputs, inputs, 3, 3), (outputs,)):
            tensors.append(0.05 * torch.randn(shape, generator=generator))
            tensors[-1].grad = 0.01 * torch.randn(shape, generator=generator)
    return tensors


def medians(contenders: dict[str, Callable[[], object]], runs: int) -> dict[str, float]:
    """The median seconds of each, over runs that alternate so that all meet the same interference."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(runs):
        for name, run in contenders.items():
            start = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def largest_difference(parameters: int) -> float:
    """Between the two after one step without noise, in which alone they may differ."""
    ours, plain = vgg_like(parameters), vgg_like(parameters)
    TheoPouLa(ours, lr=0.1, eps=0.1, beta=math.inf).step()
    PlainTheoPouLa(plain, lr=0.1, eps=0.1, beta=math.inf).step()
    return max(float((a - b).abs().max()) for a, b in zip(ours, plain, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--parameters", type=int, default=10_000_000)
    parser.add_argument("--runs", type=int, default=9)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    options = parser.parse_args()
    torch.set_num_threads(options.threads)

    optimizers = {
        "plain per-tensor torch": PlainTheoPouLa(vgg_like(options.parameters), lr=0.1, eps=0.1, beta=1e12),
        "TheoPouLa": TheoPouLa(vgg_like(options.parameters), lr=0.1, eps=0.1, beta=1e12),
        "TheoPouLa without noise": TheoPouLa(vgg_like(options.parameters), lr=0.1, eps=0.1, beta=math.inf),
    }
    first = medians({name: optimizer.step for name, optimizer in optimizers.items()}, runs=1)
    later = medians(
        {name: lambda o=o: [o.step() for _ in range(STEPS_PER_RUN)] for name, o in optimizers.items()},
        options.runs,
    )

    tensors = optimizers["TheoPouLa"].param_groups[0]["params"]
    print(
        f"{sum(map(torch.numel, tensors)):,} parameters in {len(tensors)} tensors, "
        f"{options.threads} threads, torch {torch.__version__}\n"
        f"Medians of {options.runs} alternating runs of {STEPS_PER_RUN} steps"
    )
    for name, seconds in later.items():
        print(f"{name:<26}{1000 * seconds / STEPS_PER_RUN:8.1f} ms a step   first step {first[name]:.2f} s")
    difference = largest_difference(options.parameters)
    print(f"largest difference without noise: {difference:.1e}")
    print(f"ratio: {later['plain per-tensor torch'] / later['TheoPouLa']:.1f}×")
    if not difference < 1e-6:
        raise SystemExit("the two steps disagree")


if __name__ == "__main__":
    main()
