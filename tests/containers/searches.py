"""A small unpruned grid, and what must be true of it wherever and however it ran."""

from collections import Counter
from itertools import product

from tests.containers.compose import until

RATES, EPSILONS, SEEDS = [0.1, 0.01], [0.1, 0.01], 4
TRIALS = len(RATES) * len(EPSILONS) * SEEDS + 2
_CURVES = ("train_loss", "validation", "validation_loss")
GRID = {  # on two workers: two rounds of packs of four, and then two confirmation runs
    "name": "grid",
    "reuse": False,
    "task": {"name": "digits", "epochs": 300},  # time enough to strike after a checkpoint
    "optimizers": {"theopoula": {"lr": RATES, "eps": EPSILONS}},
    "search": {"pruner": "none", "seeds": SEEDS},
    "confirm": {"top": 1, "seeds": 2},
    "resources": {"checkpoint_seconds": 1},
}


def submit(stack):
    return stack.web.post("/api/v1/experiments", json=GRID).raise_for_status().json()["id"]


def trials(stack, id):
    return list(stack.client.trials(id))


def finish(stack, id):
    """Waits until the search has succeeded and MLflow has it. No trial may fall behind its checkpoint."""
    safe_epochs = Counter()

    def ended():
        for trial in trials(stack, id):
            assert trial["epochs_done"] >= safe_epochs[trial["id"]], f"It began again: {trial}"
            safe_epochs[trial["id"]] = min(trial["epochs_done"], trial["checkpoint_epoch"])
        experiment = stack.client.experiment(id)
        assert experiment["state"] != "failed", experiment["error"]
        return experiment["state"] == "succeeded" and experiment["mirrored"]

    until(ended, "the search to end", seconds=600)


def results(stack, id):
    """Each trial's scores and curve, by what it is rather than by its id. None may be missing or doubled."""
    found = trials(stack, id)
    searched = [(t["params"]["lr"], t["params"]["eps"], t["seed"]) for t in found if t["phase"] == "search"]
    assert sorted(searched) == sorted(product(RATES, EPSILONS, range(SEEDS)))
    assert [trial["state"] for trial in found] == ["completed"] * TRIALS
    return {
        (t["params"]["lr"], t["params"]["eps"], t["seed"]): (
            t["validation"],
            t["test"],
            stack.client.metrics(t["id"]),
        )
        for t in found
    }


def assert_mlflow_equals_database(stack, id):
    """One finished run for each trial, with its parameters and every epoch once, read through the proxy."""
    query = {"experiment_ids": [stack.client.experiment(id)["mlflow_experiment_id"]], "run_view_type": "ALL"}
    listed = (
        stack.web.post("/mlflow/api/2.0/mlflow/runs/search", json=query).raise_for_status().json()["runs"]
    )
    assert [run["info"]["status"] for run in listed] == ["FINISHED"] * (TRIALS + 1)  # and one parent
    runs = {run["info"]["run_id"]: run["data"] for run in listed}
    for trial in trials(stack, id):
        run = trial["mlflow_run_id"]
        data = runs.pop(run)
        params, last = ({e["key"]: e["value"] for e in data[kind]} for kind in ("params", "metrics"))
        assert {name: float(params[name]) for name in trial["params"]} == trial["params"]
        assert (last["best_validation"], last.get("test")) == (trial["validation"], trial["test"])
        curve = stack.client.metrics(trial["id"])
        for name in _CURVES:
            history = stack.web.get(
                "/mlflow/api/2.0/mlflow/metrics/get-history", params={"run_id": run, "metric_key": name}
            )
            points = sorted((int(m["step"]), m["value"]) for m in history.json()["metrics"])
            assert points == [(epoch["epoch"], epoch[name]) for epoch in curve]
        if trial["has_model"]:
            where = {"run_id": run, "path": f"model/{trial['id']}.pt"}
            copy = stack.web.get("/mlflow/get-artifact", params=where).raise_for_status()
            assert copy.content == stack.web.get(f"/api/v1/trials/{trial['id']}/model").content
