"""Trains an AWD-LSTM on Penn Treebank under averaged TheoPouLa, printing the perplexity of each epoch.

python benchmarks/language_model.py [--layers 1] [--until 250] [--device cuda] [--precision bfloat16]

The setting is the one in the model's preset. Without `--until` it runs the preset's epochs, then the test.
"""

import argparse
import sys
import time

import torch

from theotune_spaces.messages import TrialRecord
from theotune_spaces.plan import grid
from theotune_spaces.resolve import resolve
from theotune_workers.tasks.load import load_workload
from theotune_workers.training.pack import Pack


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--layers", type=int, choices=[1, 2, 3], default=1)
    parser.add_argument("--until", type=float, help="stop once the validation perplexity is below this")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--precision", choices=["auto", "float32", "bfloat16"], default="auto")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    spec = resolve({"extends": f"ptb-lstm{options.layers}", "task": {"precision": options.precision}})
    workload = load_workload(spec.task, options.device)
    params = next(grid(spec.optimizers["theopoula"].space))
    print(f"{spec.task.name}, {params}, {workload.examples}, official: {workload.official}", flush=True)
    trial = TrialRecord(
        id="lstm", optimizer="theopoula", setting=0, params=params, seed=options.seed, phase="confirm"
    )
    pack = Pack(spec, workload, options.device, [trial], {})
    while pack.live:
        wall, processor = time.perf_counter(), time.process_time()
        pack.train_epoch()
        (update,) = pack.updates()
        if update.state in ("diverged", "failed"):
            sys.exit(f"The trial {update.state} in epoch {pack.epoch}. {update.error or ''}")
        (epoch,) = update.epochs
        print(
            f"epoch {epoch.epoch}: training loss {epoch.train_loss:.3f}, "
            f"validation perplexity {epoch.validation:.1f}, "
            f"{time.perf_counter() - wall:.0f} s, {time.process_time() - processor:.0f} CPU seconds",
            flush=True,
        )
        if options.until and epoch.validation and epoch.validation < options.until:
            return
    print(f"test perplexity {update.test:.2f}, at epoch {update.best_epoch}")
    if options.until:
        sys.exit(f"The validation perplexity never fell below {options.until:g}.")


if __name__ == "__main__":
    main()
