"""Times every optimizer and every task, small and large, beside a plain loop. It needs no Ray.

python benchmarks/training.py [optimizers] [tasks] [--device cuda]
"""

import argparse
import copy
from functools import partial
from itertools import islice

import torch
from gpu import PAPER_GRID, pack_of, waited_for
from peer_training import library_optimizer
from step import medians
from usual_training import UsualTrial

from theotune_spaces.optimizers import OPTIMIZERS, split_setting
from theotune_spaces.resolve import resolve
from theotune_spaces.tasks import TASKS
from theotune_workers.optimizers.noise import Noise
from theotune_workers.tasks.convnets import vgg11
from theotune_workers.tasks.load import load_workload
from theotune_workers.training.allocator import keep_freed_memory
from theotune_workers.training.evaluation import evaluate
from theotune_workers.training.learner import Learner
from theotune_workers.training.lockstep import Lockstep
from theotune_workers.training.survey import survey

RUNS = 3


def timed(device, contenders, repeats=1):
    """Milliseconds, after two runs that compile and record."""
    repeated = {
        name: waited_for(device, lambda work=work: [work() for _ in range(repeats)])
        for name, work in contenders.items()
    }
    medians(repeated, 2)
    return {name: 1000 * seconds / repeats for name, seconds in medians(repeated, RUNS).items()}


def optimizers(device):
    """A trial's step against the library's fastest mode on the model's own tensors."""
    spec = resolve({"task": {"name": "digits", "weight_decay": 5e-4}, "optimizers": list(OPTIMIZERS)})
    models = {"digits": load_workload(spec.task, device).model(), "VGG11": vgg11(10)}
    print(f"{'ms a step':10}" + "".join(f"{name:>9}{'plain':>9}{'':7}" for name in models))
    for use in OPTIMIZERS:
        cells = []
        for name, model in models.items():
            plain = copy.deepcopy(model.to(device))
            ours = Learner(model, use, *split_setting(use, {}, spec.task), Noise(0))
            ours.weights.gradient.normal_(std=0.01)
            for parameter, gradient in zip(plain.parameters(), ours.weights.gradients, strict=True):
                parameter.grad = gradient.clone()
            steps = {
                "ours": torch.no_grad()(partial(ours.step, 1.0, 0, None)),
                "plain": library_optimizer(spec, use, {}, plain).step,
            }
            a, b = timed(device, steps, 50 if name == "digits" or device.type == "cuda" else 1).values()
            cells.append(f"{a:9.3f}{b:9.3f}{b / a:6.1f}×")
        print(f"{use:10}" + "".join(cells), flush=True)


def tasks(device):
    """TheoPouLa on prepared batches, alone and in a pack; then a trial's validation and checkpoint."""
    print(
        f"{'ms for a trial':22}{'batch':>6}{'plain':>9}{'alone':>9}{'packed':>9}{'of':>4}{'ratio':>7}", end=""
    )
    print(f"{'validate':>10}{'checkpoint':>12}")
    for name in TASKS:
        print(_task(name, device), flush=True)


def _task(name, device):
    heavy = device.type == "cpu" and name.startswith(("cifar", "ptb")) and not name.endswith("cnn")
    spec = resolve(
        {"task": {"name": name, **({"batch_size": 4} if heavy else {})}, "optimizers": ["theopoula"]}
    )
    workload = load_workload(spec.task, device)
    workload.compilable = False  # `gpu.py` times that
    facts = survey(spec, workload, device, 1.0)
    batches = 2 * list(islice(workload.batches(torch.Generator().manual_seed(0)), 1 if heavy else 5))
    workload.batches = lambda generator: iter(batches)
    gentle = {"lr": 0.01, "eps": 0.1, "beta": 1e12}
    count = 2 if heavy else min(len(PAPER_GRID), facts.pack_size)
    model = workload.converted(workload.model())
    alone, packed = (
        Lockstep(
            workload,
            [
                Learner(model, "theopoula", *split_setting("theopoula", gentle, spec.task), noise)
                for _ in range(size)
            ],
        )
        for size, noise in ((1, Noise(0)), (count, Noise(0)))
    )
    usual = UsualTrial(workload, copy.deepcopy(model), gentle, facts.precision == "bfloat16")
    steps = {
        "plain": partial(usual.train, batches),
        "alone": partial(alone.train, 0),
        "packed": partial(packed.train, 0),
    }
    plain, one, many = (ms / len(batches) for ms in timed(device, steps).values())
    pack = pack_of(spec, workload, [gentle], "search")
    rest = {"checkpoint": lambda: list(pack.checkpoints())}
    if not heavy:
        rest["validate"] = partial(evaluate, workload, [model], "validation")
    ms = timed(device, rest)
    validate = f"{ms['validate']:10.1f}" if "validate" in ms else f"{'':10}"
    return (
        f"{name:22}{spec.task.batch_size:6}{plain:9.2f}{one:9.2f}{many / count:9.2f}{count:4}"
        f"{plain * count / many:6.1f}×{validate}{ms['checkpoint']:12.1f}"
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (optimizers, tasks)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=parts)
    parser.add_argument("--device", type=torch.device, default="cpu")
    options = parser.parse_args()
    torch.set_num_threads(1)  # as on a worker
    keep_freed_memory()
    for part in options.parts:
        parts[part](options.device)
