"""Measures what pruning loses and saves against the unpruned grid, on each optimizer's default space.

python benchmarks/pruning.py [--task cifar10/cnn] [--optimizers theopoula sgd adam] [--seeds 1 2 3]

Every setting is trained once to the end, with probes at the rungs. The recordings are kept, so a second
run, or one that was interrupted, trains only what is missing. The pruners then replay them.
"""

import argparse
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import torch
from pydantic import BaseModel

from theotune_spaces import folders
from theotune_spaces.messages import Direction, TrialRecord
from theotune_spaces.plan import grid
from theotune_spaces.ranking import badness, rank_settings
from theotune_spaces.resolve import resolve
from theotune_spaces.rungs import PROBE_EPOCHS, rungs
from theotune_spaces.spec import Search, Spec
from theotune_workers.search.pruning import Pruner
from theotune_workers.tasks.load import load_workload
from theotune_workers.tasks.workload import Workload
from theotune_workers.training.pack import Pack

# The name in the table, the pruner, and whether it sees probes or the raw validation scores.
METHODS = [
    ("`auto`", "auto", True),
    ("`asha`", "asha", True),
    ("`hyperband`", "hyperband", True),
    ("plain halving, raw scores", "asha", False),
]


class Recorded(TrialRecord):
    curve: tuple[float | None, ...] = ()


class Recording(BaseModel):
    """One optimizer's whole grid on one seed."""

    task: str
    """The task's spec and the data's fingerprint."""
    probed: set[int]
    trials: list[Recorded]


@dataclass(frozen=True)
class Replay:
    winner: Recorded
    epochs: float


def record(spec: Spec, workload: Workload, optimizer: str, seed: int, probed: set[int]) -> list[Recorded]:
    # As confirmation trials they also get test scores, which no pruner sees.
    trials = {
        str(n): Recorded(id=str(n), optimizer=optimizer, setting=n, params=params, seed=seed, phase="confirm")
        for n, params in enumerate(grid(spec.optimizers[optimizer].space))
    }
    pack = Pack(spec, workload, workload.device, list(trials.values()), {})
    while pack.live:
        pack.train_epoch()
        if pack.epoch in probed:
            pack.probe()
    return [
        Recorded(
            **trials[update.id].model_dump()
            | update.model_dump(exclude={"epochs", "node"})
            | {"curve": [epoch.validation for epoch in update.epochs]}
        )
        for update in pack.updates()
    ]


def recorded(
    spec: Spec, workload: Workload, optimizer: str, seed: int, probed: set[int], cache: Path
) -> list[Recorded]:
    task = f"{spec.task.model_dump_json()} {workload.fingerprint}"
    path = cache / f"{spec.task.name.replace('/', '-')}-{spec.task.epochs}-{optimizer}-{seed}.json"
    if path.exists():
        kept = Recording.model_validate_json(path.read_bytes())
        settings = list(grid(spec.optimizers[optimizer].space))
        if kept.task == task and kept.probed >= probed and [one.params for one in kept.trials] == settings:
            return kept.trials
    start = time.process_time()
    trials = record(spec, workload, optimizer, seed, probed)
    print(
        f"Recorded {optimizer}, seed {seed}: {time.process_time() - start:.0f} CPU seconds", file=sys.stderr
    )
    cache.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    partial.write_text(Recording(task=task, probed=probed, trials=trials).model_dump_json())
    partial.replace(path)
    return trials


def replay(spec: Spec, trials: list[Recorded], direction: Direction, probes: bool) -> Replay:
    pruner = Pruner(spec, trials[0].optimizer, direction, rungs(spec, len(trials)))
    live = {trial.setting: trial for trial in trials}
    epochs = 0.0
    for rung in pruner.rungs:
        probed = [trial for trial in live.values() if rung in trial.probes]  # the others have diverged
        for trial in probed:
            score = trial.probes[rung] if probes else trial.curve[rung - 1]
            pruner.enter(rung, trial.setting, trial.params, score)
        kept = {number: live.pop(number) for number in pruner.survivors(rung)}
        epochs += sum(min(rung, trial.epochs_done) for trial in live.values())
        epochs += probes * PROBE_EPOCHS * len(probed)
        live = kept
    epochs += sum(trial.epochs_done for trial in live.values())
    return Replay(rank_settings(live.values(), direction)[0][0], epochs)


def with_pruner(spec: Spec, pruner: str) -> Spec:
    return spec.model_copy(update={"search": Search.model_validate({"pruner": pruner})})


def print_rows(spec: Spec, optimizer: str, seeds: list[list[Recorded]], direction: Direction) -> None:
    points = 100 if direction == "maximize" else 1  # accuracy in percent, perplexity as it is
    whole = [replay(with_pruner(spec, "none"), trials, direction, False) for trials in seeds]
    for title, pruner, probes in [("unpruned", "none", False), *METHODS]:
        replays = [replay(with_pruner(spec, pruner), trials, direction, probes) for trials in seeds]
        losses = [
            points * (badness(one.winner.validation, direction) - badness(best.winner.validation, direction))
            for one, best in zip(replays, whole, strict=True)
        ]
        cells = [
            optimizer,
            title,
            f"{points * fmean(one.winner.validation or 0 for one in replays):.2f}",
            f"{fmean(losses):.2f}",
            ", ".join(f"{loss:.1f}" for loss in losses),
            f"{points * fmean(one.winner.test or 0 for one in replays):.2f}",
            f"{sum(one.epochs for one in replays) / sum(best.epochs for best in whole):.0%}",
        ]
        print(f"| {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--task", default="cifar10/cnn")
    parser.add_argument("--epochs", type=int, help="default: the task's recipe")
    parser.add_argument("--optimizers", nargs="+", default=["theopoula", "sgd", "adam"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--probe", nargs="+", type=int, default=[], help="more epochs, to try other rungs")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--cache", type=Path, default=folders.home() / "benchmarks" / "pruning")
    options = parser.parse_args()

    task = {"name": options.task} | ({"epochs": options.epochs} if options.epochs else {})
    spec = resolve({"name": "pruning", "task": task, "optimizers": dict.fromkeys(options.optimizers)})
    workload = load_workload(spec.task, options.device)
    recordings: dict[str, list[list[Recorded]]] = {optimizer: [] for optimizer in spec.optimizers}
    for seed in options.seeds:
        for optimizer, entry in spec.optimizers.items():
            settings = len(list(grid(entry.space)))
            needed = {
                epoch for _, pruner, _ in METHODS for epoch in rungs(with_pruner(spec, pruner), settings)
            }
            probed = needed | set(options.probe)
            recordings[optimizer].append(recorded(spec, workload, optimizer, seed, probed, options.cache))

    print(f"{spec.task.name}, {spec.task.epochs} epochs, {workload.examples}, seeds {options.seeds}\n")
    print("| Optimizer | Pruner | Validation | Lost | Lost by seed | Test | Epochs |\n" + "|---" * 7 + "|")
    for optimizer, seeds in recordings.items():
        print_rows(spec, optimizer, seeds, workload.direction)


if __name__ == "__main__":
    main()
