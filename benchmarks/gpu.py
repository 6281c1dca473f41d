"""Checks training on a GPU against eager float32, and times it against a usual script. It needs no Ray.

    python benchmarks/gpu.py

Without a GPU, this shows that the command works, and its times mean nothing:

    python benchmarks/gpu.py --device cpu --tasks cifar10/cnn --fraction 0.1 --runs 1 --parameters 2000000
"""

import argparse
import copy
import io
import math
import statistics
from collections.abc import Callable
from itertools import islice
from typing import Any
from unittest import mock

import torch
from step import PlainTheoPouLa, medians
from torch import Tensor
from usual_training import UsualTrial

from theotune_spaces.messages import TrialRecord
from theotune_spaces.optimizers import OPTIMIZERS
from theotune_spaces.plan import grid
from theotune_spaces.resolve import resolve
from theotune_spaces.spec import Params, Spec
from theotune_workers.optimizers.theopoula import TheoPouLa
from theotune_workers.tasks.load import load_workload
from theotune_workers.tasks.supervised import Examples, Supervised, full_steps
from theotune_workers.tasks.workload import Workload
from theotune_workers.training.pack import Pack
from theotune_workers.training.survey import survey

TASKS = ["cifar10/vgg11", "cifar10/resnet34", "cifar10/densenet121", "ptb/lstm3"]
PAPER_GRID = list(grid(OPTIMIZERS["theopoula"].default_space))
CHECKED_BATCHES = 3  # each is taken twice, so that every shape is replayed
# Gentle, so that rounding does not grow into another trajectory; more than lanes, so that a mix-up shows.
CHECKED_SETTINGS: list[Params] = [
    {"lr": lr, "eps": 0.1, "beta": math.inf} for lr in (1e-4, 2e-4, 3e-4, 4e-4, 5e-4)
]
TIMED_STEPS = 15


def waited_for(device: torch.device, work: Callable[[], object]) -> Callable[[], None]:
    def run() -> None:
        work()
        torch.get_device_module(device).synchronize()

    return run


def check_step(device: torch.device, parameters: int) -> bool:
    """The fused step against plain float64, and what is left over against the standard normal."""
    theta = 0.05 * torch.randn(parameters, device=device)
    theta.grad = torch.randn_like(theta) * torch.logspace(-8, 30, parameters, device=device)
    expected, noisy = theta.double(), theta.clone()
    expected.grad, noisy.grad = theta.grad.double(), theta.grad
    setting: dict[str, Any] = {"lr": 0.1, "eps": 0.1, "weight_decay": 5e-4}
    PlainTheoPouLa([expected], beta=math.inf, **setting).step()
    TheoPouLa([theta], beta=math.inf, **setting).step()
    optimizer = TheoPouLa([noisy], beta=0.2, seed=0, **setting)  # √(2λ/β) = 1
    optimizer.step()
    error, xi = float((theta - expected).abs().max()), noisy - expected
    if device.type == "cuda":
        torch.cuda.set_sync_debug_mode("error")
        optimizer.step()  # raises if it makes the host wait
        torch.cuda.set_sync_debug_mode("default")
    mean, deviation = float(xi.mean()), float(xi.std())
    passed = error < 1e-6 and max(abs(mean), abs(deviation - 1)) < 5 / math.sqrt(parameters)
    print(f"  error {error:.1e}, noise {mean:+.4f} ± {deviation:.4f}: {'ok' if passed else 'FAILED'}")
    return passed


def time_step(device: torch.device, parameters: int, runs: int) -> None:
    """On one vector, as in a pack. `θ += g` moves the same 12 bytes an element and does little else."""
    theta = torch.zeros(parameters, device=device)
    theta.grad = gradient = 0.01 * torch.randn_like(theta)
    steps = {
        "moving its bytes": lambda: theta.add_(gradient),
        "with noise": TheoPouLa([theta]).step,
        "without noise": TheoPouLa([theta], beta=math.inf).step,
    }
    repeated = {name: lambda s=step: [s() for _ in range(TIMED_STEPS)] for name, step in steps.items()}
    contenders = {name: waited_for(device, work) for name, work in repeated.items()}
    medians(contenders, runs=1)  # compiles
    clocks = {"wall": medians(contenders, runs)}
    if device.type == "cuda":
        rounds = [[card_seconds(work) for work in repeated.values()] for _ in range(runs)]
        clocks["card"] = dict(zip(steps, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    for name in steps:
        cells = (
            f"  {clock} {1e6 * at[name] / TIMED_STEPS:6.0f} µs {at[name] / at['moving its bytes']:5.2f}×"
            for clock, at in clocks.items()
        )
        print(f"  {name:<18}", *cells)


def card_seconds(work: Callable[[], object]) -> float:
    """Queued behind other work, as a step is behind its backward pass, so that Python's time is hidden."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(10**8)
    start.record()
    work()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1000


def load(name: str, epochs: int, options: argparse.Namespace) -> tuple[Spec, Workload]:
    """The task, with the first `--fraction` of each split."""
    task = {"name": name, "epochs": epochs, "schedule": "constant", "precision": options.precision}
    spec = resolve({"task": task, "optimizers": {"theopoula": None}})
    workload = load_workload(spec.task, options.device)
    workload.compilable = isinstance(workload, Supervised) and not options.eager  # as over the paper's epochs

    def cut(rows: Tensor) -> Tensor:
        return rows[: max(3, round(options.fraction * len(rows)))]

    if isinstance(workload, Supervised):
        workload.splits = {split: Examples(*map(cut, both)) for split, both in workload.splits.items()}
        workload.examples = {split: len(both.targets) for split, both in workload.splits.items()}
        workload.steps_per_epoch = full_steps(workload.examples["train"], spec.task.batch_size)
    else:
        workload.streams = {split: cut(text) for split, text in workload.streams.items()}
        workload.examples = {split: text.numel() for split, text in workload.streams.items()}
    return spec, workload


def pack_of(spec: Spec, workload: Workload, settings: list[Params], phase: str) -> Pack:
    trials = [
        TrialRecord(id=str(n), optimizer="theopoula", setting=n, params=setting, seed=0, phase=phase)
        for n, setting in enumerate(settings)
    ]
    return Pack(spec, workload, workload.device, trials, {})


def train_epoch(pack: Pack) -> int:
    """How many trials took the epoch: those that have diverged take no more."""
    pack.train_epoch()
    updates = pack.updates()
    for update in updates:
        if update.state == "failed":
            raise SystemExit(update.error)
    return sum(len(update.epochs) for update in updates)


def check_training(name: str, options: argparse.Namespace) -> bool:
    """How far a pack's move is from that of eager float32, from the same weights on the same batches.

    Rounding in bfloat16 or TF32 explains some distance, so the allowance is set by the usual script's.
    """
    spec, workload = load(name, 1, options)
    bfloat16 = survey(spec, workload, options.device, 1.0).precision == "bfloat16"
    model = workload.model()
    batches = 2 * list(islice(workload.batches(torch.Generator().manual_seed(0)), CHECKED_BATCHES))
    workload.model, workload.batches = lambda: copy.deepcopy(model), lambda generator: iter(batches)

    def move(state: dict[str, Tensor]) -> Tensor:
        return torch.cat([(state[key].cpu() - p.detach()).flatten() for key, p in model.named_parameters()])

    def eager_move(setting: Params, bfloat16: bool) -> Tensor:
        trial = UsualTrial(workload, workload.model(), setting, bfloat16)
        trial.train(batches)
        return move(trial.model.state_dict())

    errors = []
    # Dropout's masks differ between compiled and eager code, and between precisions.
    with mock.patch("torch.nn.functional.dropout", lambda inputs, *_, **__: inputs):
        pack = pack_of(spec, workload, CHECKED_SETTINGS, "confirm")
        train_epoch(pack)
        for setting, (_, saved) in zip(CHECKED_SETTINGS, pack.models(), strict=True):
            with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                exact = eager_move(setting, bfloat16=False)
            moves = move(torch.load(io.BytesIO(saved))), eager_move(setting, bfloat16)
            errors.append([float((each - exact).norm() / exact.norm()) for each in moves])
    passed = all(ours <= 2 * usual + 0.05 for ours, usual in errors)
    ours, usual = map(max, zip(*errors, strict=True))
    print(
        f"  after step {len(batches)}, relative distance from eager float32 {ours:.1e} "
        f"(the usual script's: {usual:.1e}): {'ok' if passed else 'FAILED'}"
    )
    return passed


def time_training(name: str, options: argparse.Namespace) -> None:
    """The usual script runs its trials one after another, so one of them gives its rate."""
    spec, workload = load(name, options.runs + 2, options)
    facts = survey(spec, workload, options.device, 1.0)
    settings = PAPER_GRID[-min(options.settings, facts.pack_size) :]
    pack = pack_of(spec, workload, settings, "search")
    setting = {"lr": 0.1, "eps": 0.1, "beta": 1e12}
    usual = UsualTrial(workload, workload.model(), setting, facts.precision == "bfloat16")
    trained: list[int] = []
    contenders = {
        "ours": waited_for(options.device, lambda: trained.append(train_epoch(pack))),
        "usual": waited_for(options.device, usual.epoch),
    }
    first, seconds = medians(contenders, runs=1), medians(contenders, options.runs)
    trials = statistics.median(trained[1:])
    print(f"  {facts.precision}, a pack of {len(settings)}, {workload.examples['train']:,} training examples")
    print(f"  ours   {trials / seconds['ours']:8.3f} trial-epochs/s   first epoch {first['ours']:.1f} s")
    print(f"  usual  {1 / seconds['usual']:8.3f} trial-epochs/s   first epoch {first['usual']:.1f} s")
    print(f"  ratio  {trials * seconds['usual'] / seconds['ours']:8.2f}×")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--tasks", nargs="*", default=TASKS, help="CIFAR or Penn Treebank tasks")
    parser.add_argument("--precision", choices=["auto", "bfloat16", "float32"], default="auto")
    parser.add_argument("--fraction", type=float, default=1.0, help="of the data that makes an epoch")
    parser.add_argument("--settings", type=int, default=len(PAPER_GRID), help="of the paper's grid")
    parser.add_argument(
        "--parameters", type=int, nargs="*", default=[10**7, 10**8], help="for the step alone"
    )
    parser.add_argument("--eager", action="store_true", help="do not compile the models, as in a short run")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    if not 0 < options.fraction <= 1 or min(options.settings, *options.parameters, options.runs) < 1:
        parser.error("--fraction lies in (0, 1], and --settings, --parameters and --runs are at least 1")
    on_gpu = options.device.type == "cuda"
    if on_gpu and not torch.cuda.is_available():
        parser.error("torch sees no GPU; --help shows how to try the command on the CPU")
    if on_gpu:
        options.device = torch.device("cuda", options.device.index or 0)
        torch.cuda.set_device(options.device)
    torch.manual_seed(0)

    card = torch.cuda.get_device_name(options.device) if on_gpu else "CPU"
    print(f"{card}, torch {torch.__version__}; medians of {options.runs} alternating runs after a first")
    passed = []
    for parameters in options.parameters:
        print(f"TheoPouLa.step, {parameters:,} parameters")
        passed.append(check_step(options.device, parameters))
        time_step(options.device, parameters, 5 * options.runs)
    for name in options.tasks:
        print(name, flush=True)
        torch.compiler.reset()  # one process compiles a function only so many times
        passed.append(check_training(name, options))
        time_training(name, options)
    if not all(passed):
        raise SystemExit("a check failed")


if __name__ == "__main__":
    main()
