"""Peer A: an Optuna script with one process for each core, logging to MLflow.

python benchmarks/peer_optuna.py SPEC.json FOLDER [--batched] [--hyperband]

Prints JSON: the seconds from when all its processes were ready, and each optimizer's best validation score.
"""

import argparse
import json
import math
import multiprocessing
import os
import time
from pathlib import Path
from statistics import fmean

import mlflow
import optuna
from mlflow.entities import Metric
from optuna.storages.journal import JournalFileBackend
from peer_training import best_score, load, train

from theotune_spaces.plan import confirm_seeds, grid, search_seeds

parser = argparse.ArgumentParser()
parser.add_argument("spec")
parser.add_argument("folder", type=Path)
parser.add_argument("--batched", action="store_true", help="log a curve once, at its end: no live view")
parser.add_argument("--hyperband", action="store_true")
args = parser.parse_args()

optuna.logging.set_verbosity(optuna.logging.WARNING)
spec, workload = load(args.spec)
mlflow.set_tracking_uri(f"sqlite:///{args.folder}/mlflow.db")
experiment = mlflow.create_experiment("peer", str(args.folder / "artifacts"))
client = mlflow.MlflowClient()


def study(label):
    pruner = (
        optuna.pruners.HyperbandPruner(1, spec.task.epochs) if args.hyperband else optuna.pruners.NopPruner()
    )
    storage = optuna.storages.JournalStorage(JournalFileBackend(str(args.folder / f"{label}.log")))
    return optuna.create_study(
        storage=storage, study_name=label, direction=workload.direction, pruner=pruner, load_if_exists=True
    )


def run(label, params, seed, test=False, trial=None):
    id = client.create_run(experiment).info.run_id
    held, scores = [], []
    named = [mlflow.entities.Param(name, str(value)) for name, value in {**params, "seed": seed}.items()]
    try:
        for epoch, metrics in enumerate(train(args.spec, label, params, seed, test), 1):
            scores.append(metrics["validation"])
            held += [Metric(name, value, int(time.time() * 1000), epoch) for name, value in metrics.items()]
            if not args.batched:
                client.log_batch(id, held, named)
                held, named = [], []
            if trial:
                trial.report(scores[-1], epoch)
                if trial.should_prune():
                    raise optuna.TrialPruned
    finally:
        if held or named:
            client.log_batch(id, held, named)
        client.set_terminated(id)
    return best_score(workload, scores) if len(scores) == spec.task.epochs else math.nan


def search_one(label):
    def objective(trial):
        params = trial.user_attrs["params"]
        return fmean(run(label, params, seed, trial=args.hyperband and trial) for seed in search_seeds(spec))

    study(label).optimize(objective, n_trials=1)


if __name__ == "__main__":
    with multiprocessing.get_context("fork").Pool(os.cpu_count()) as pool:
        start = time.perf_counter()
        work, best, finalists = [], {}, []
        for label, entry in spec.optimizers.items():
            queue = study(label)
            for params in grid(entry.space):  # enqueued, since GridSampler repeats points in parallel
                queue.enqueue_trial({}, {"params": params})
                work.append(label)
        pool.map(search_one, work, chunksize=1)
        for label in spec.optimizers:
            done = study(label).get_trials(states=[optuna.trial.TrialState.COMPLETE])
            done.sort(key=lambda trial: trial.value, reverse=workload.direction == "maximize")
            best[label] = done[0].value
            for trial in done[: spec.confirm.top]:
                finalists += [(label, trial.user_attrs["params"], seed, True) for seed in confirm_seeds(spec)]
        pool.starmap(run, finalists, chunksize=1)
        print(json.dumps({"seconds": time.perf_counter() - start, "best": best}))
