"""Times whole searches beside the scripts that a user would write, from submission until all is in MLflow.

python benchmarks/search.py [digits|own|cifar] [--runs 3] [--only NAME ...]

Contenders alternate, each on an empty home. "Warm" leaves out starting Python, Ray and MLflow's store;
"cold" is the whole command. `cifar` needs the data under THEOTUNE_DATA.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import fmean, median

from embedded import THEOTUNE, empty_home, finish, warm_service

from theotune_service.embedded import ray_head
from theotune_service.mirror import store
from theotune_spaces.resolve import resolve

HERE = Path(__file__).absolute().parent
UNPRUNED = {"pruner": "none"}
WORK = {
    "digits": {"extends": "digits", "search": UNPRUNED | {"seeds": 3}},
    "own": {
        "task": {"name": "own_model:task", "epochs": 20},
        "optimizers": ["theopoula", "sgd", "adam", "adabelief"],
        "search": UNPRUNED | {"seeds": 2},
    },
    "cifar": {"task": "cifar10/cnn", "optimizers": ["theopoula"], "search": UNPRUNED, "confirm": 0},
}


def ours_warm(spec, **overrides):
    with empty_home() as environment, warm_service(environment) as (client, _):
        start = time.perf_counter()
        experiment = client.submit(spec, code=HERE, **overrides)
        finish(client, experiment["id"])
        seconds = time.perf_counter() - start
        scores = defaultdict(list)
        for trial in client.trials(experiment["id"], phase="search"):
            scores[trial["optimizer"], trial["setting"]].append(
                trial["state"] == "completed" and trial["validation"]
            )
        better = max if client.leaderboard(experiment["id"])["direction"] == "maximize" else min
        best = {
            label: better(
                fmean(seeds) for (owner, _), seeds in scores.items() if owner == label and all(seeds)
            )
            for label in spec["optimizers"]
        }
        return {"warm": seconds}, best


def ours_cold(spec):
    with empty_home() as environment:
        start = time.perf_counter()
        command = [THEOTUNE, "run", "-"]
        subprocess.run(
            command,
            input=json.dumps(spec),
            text=True,
            env=environment,
            cwd=HERE,
            capture_output=True,
            check=True,
        )
        return {"cold": time.perf_counter() - start}, {}


def peer(script, *options, spec):
    with empty_home() as environment:
        folder = Path(environment["THEOTUNE_HOME"])
        (folder / "spec.json").write_text(json.dumps(spec))
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        environment |= ray_head.QUIET | store.QUIET | {"HOME": str(folder), "PYTHONPATH": str(HERE)}
        start = time.perf_counter()
        command = [sys.executable, HERE / script, folder / "spec.json", folder, *options]
        done = subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True)
        cold = time.perf_counter() - start
    if done.returncode:
        sys.exit(done.stderr)
    result = json.loads(next(line for line in done.stdout.splitlines() if line.startswith('{"seconds"')))
    return {"warm": result["seconds"], "cold": cold}, result["best"]


CONTENDERS = {
    "theotune": ours_warm,
    "theotune-cold": ours_cold,
    "theotune-pruned": partial(ours_warm, search={"pruner": "auto"}),
    "A": partial(peer, "peer_optuna.py"),
    "A-batched": partial(peer, "peer_optuna.py", "--batched"),
    "A-hyperband": partial(peer, "peer_optuna.py", "--hyperband"),
    "B": partial(peer, "peer_tune.py"),
}
USUAL = {
    "digits": ["theotune", "A", "theotune-cold", "A-batched", "B"],
    "own": ["theotune", "A", "A-batched"],
    "cifar": ["theotune", "A", "theotune-pruned", "A-hyperband"],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", nargs="?", choices=WORK, default="digits")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, help="the contenders")
    parser.add_argument("--once", nargs="+", choices=CONTENDERS, default=[], help="those to run once only")
    args = parser.parse_args()
    spec = resolve(WORK[args.work]).model_dump(mode="json")
    times, scores = defaultdict(list), {}
    for run in range(args.runs):
        for name in args.only or USUAL[args.work]:
            if run and name in args.once:
                continue
            seconds, scores[name] = CONTENDERS[name](spec=spec)
            for start, value in seconds.items():
                times[name.removesuffix("-cold"), start].append(value)
            print(name, {start: round(value, 1) for start, value in seconds.items()}, file=sys.stderr)

    print(f"{args.work}, {os.cpu_count()} cores")
    for (name, start), seconds in times.items():
        ratios = [
            f"{median(seconds) / median(times[ours, start]):.2f}× {ours}"
            for ours in ("theotune", "theotune-pruned")
            if (ours, start) in times and ours != name
        ]
        print(f"{name:16} {start}  {median(seconds):6.1f} s, median of {len(seconds)}  {', '.join(ratios)}")
    print("Best mean validation score of the search:")
    for name, best in scores.items():
        if best:
            print(f"{name:16}", "  ".join(f"{label} {score:.4f}" for label, score in best.items()))


if __name__ == "__main__":
    main()
