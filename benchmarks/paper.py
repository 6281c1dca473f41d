"""Trains some optimizers of a preset at the paper's settings, in one pack and without Ray.

python benchmarks/paper.py cifar10-vgg11-paper theopoula sgd --device cuda
python benchmarks/paper.py ptb-lstm1 theopoula --epochs 2
"""

import argparse
import math
import time

import torch

from theotune_spaces.messages import TrialRecord
from theotune_spaces.optimizers import OPTIMIZERS
from theotune_spaces.plan import grid
from theotune_spaces.resolve import resolve
from theotune_spaces.spec import Params, Spec
from theotune_workers.tasks.load import load_workload
from theotune_workers.training.pack import Pack


def nearest_to_reference(spec: Spec, label: str) -> Params:
    entry = spec.optimizers[label]
    return max(grid(entry.space), key=lambda one: len(one.items() & OPTIMIZERS[entry.use].reference.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("preset")
    parser.add_argument("optimizers", nargs="+")
    parser.add_argument("--epochs", type=int, help="stop after so many of the preset's epochs")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    spec = resolve({"extends": options.preset})
    workload = load_workload(spec.task, options.device)
    settings = {label: nearest_to_reference(spec, label) for label in options.optimizers}
    print(f"{spec.task.name}, {workload.examples}, official: {workload.official}\n{settings}")
    trials = [
        TrialRecord(id=label, optimizer=label, setting=0, params=params, seed=options.seed, phase="confirm")
        for label, params in settings.items()
    ]
    pack, start = Pack(spec, workload, options.device, trials, {}), time.perf_counter()
    while pack.live and pack.epoch != options.epochs:
        pack.train_epoch()
        updates = pack.updates()
        scores = "  ".join(f"{one.id} {one.validation or math.nan:.5}" for one in updates)
        print(
            f"epoch {pack.epoch}, {time.perf_counter() - start:.0f} s, best validation: {scores}", flush=True
        )
        for one in updates:
            if one.state != "running":
                print(f"{one.id} {one.state}: test {one.test} at epoch {one.best_epoch} {one.error or ''}")


if __name__ == "__main__":
    main()
