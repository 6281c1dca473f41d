"""Peer B: Ray Tune with OptunaSearch, its MLflow callback and `reuse_actors`.

python benchmarks/peer_tune.py SPEC.json FOLDER

Run it through `search.py`, which gives it the environment that keeps Ray on loopback.
"""

import json
import sys
import time
from collections import defaultdict
from statistics import fmean

import mlflow
import optuna
import ray
from peer_training import best_score, load, train
from ray import tune
from ray.air.integrations.mlflow import MLflowLoggerCallback
from ray.tune.search.optuna import OptunaSearch

from theotune_spaces.plan import confirm_seeds, grid, search_seeds


def trainable(config, path, work):
    label, params, seed, test = work[config["index"]]
    scores = []
    for metrics in train(path, label, params, seed, test):
        scores.append(metrics["validation"])
        tune.report(metrics | {"best": best_score(load(path)[1], scores)})


def run_all(path, folder, work):
    """One Tuner for all optimizers, so that its workers start once."""
    points = {"index": list(range(len(work)))}
    space = {"index": optuna.distributions.CategoricalDistribution(points["index"])}
    sampler = (
        optuna.samplers.RandomSampler()
    )  # never asked: every point is given, as grid samplers repeat some
    searcher = OptunaSearch(space, "best", "max", [{"index": n} for n in points["index"]], sampler=sampler)
    logger = MLflowLoggerCallback(f"sqlite:///{folder}/mlflow.db", experiment_name="peer")
    return tune.Tuner(
        tune.with_parameters(trainable, path=path, work=work),
        tune_config=tune.TuneConfig(search_alg=searcher, num_samples=len(work), reuse_actors=True),
        run_config=tune.RunConfig(storage_path=folder, callbacks=[logger], verbose=0),
    ).fit()


def main(path, folder):
    spec, workload = load(path)
    mlflow.MlflowClient(f"sqlite:///{folder}/mlflow.db").create_experiment("peer", f"{folder}/artifacts")
    ray.init(include_dashboard=False, log_to_driver=False)
    start = time.perf_counter()
    settings = [(label, params) for label, entry in spec.optimizers.items() for params in grid(entry.space)]
    seeds = search_seeds(spec)
    scores = defaultdict(list)
    for result in run_all(path, folder, [(*setting, seed, False) for setting in settings for seed in seeds]):
        if result.metrics.get("training_iteration") == spec.task.epochs:
            scores[result.config["index"] // len(seeds)].append(result.metrics["best"])
    means = {number: fmean(found) for number, found in scores.items() if len(found) == len(seeds)}
    order = sorted(means, key=means.get, reverse=workload.direction == "maximize")
    best, finalists = {}, []
    for label in spec.optimizers:
        own = [number for number in order if settings[number][0] == label]
        best[label] = means[own[0]]
        finalists += [
            (*settings[n], seed, True) for n in own[: spec.confirm.top] for seed in confirm_seeds(spec)
        ]
    run_all(path, folder, finalists)
    print(json.dumps({"seconds": time.perf_counter() - start, "best": best}))


if __name__ == "__main__":
    main(*sys.argv[1:])
