"""From POST to leaderboard, with real Ray, Optuna and MLflow."""

import itertools
import json
import math
import os

import httpx
import pytest
import torch
from sklearn.datasets import load_digits

from tests.stack.running import theotune
from tests.verdict.synthetic import NASTY

GRID = {"lr": [0.5, 0.1, 0.01], "eps": [1, 0.1, 0.01]}
SPEC = {
    "name": NASTY,
    "seed": 7,
    "task": {"name": "digits", "epochs": 4},
    "optimizers": {"theopoula": GRID, "adam": {"lr": [1e-2, 1e-3]}, "sgd": {"lr": [1e9, 1e12]}},
    "confirm": {"top": 1, "seeds": 2},
}


@pytest.fixture(scope="module")
def id(stack):
    headers = {"Authorization": f"Bearer {stack.token}"}
    id = httpx.post(f"{stack.url}/api/v1/experiments", json=SPEC, headers=headers, trust_env=False).json()[
        "id"
    ]
    assert stack.client.wait(id)["state"] == "succeeded", stack.client.logs(id)
    return id


def test_each_grid_point_is_once_in_the_api_and_once_in_mlflow_with_equal_metrics(stack, id):
    mlflow, runs = stack.mlflow_runs(id)
    trials = list(stack.client.trials(id))
    points = [t["params"] for t in trials if (t["optimizer"], t["phase"]) == ("theopoula", "search")]
    assert sorted((p["lr"], p["eps"]) for p in points) == sorted(itertools.product(*GRID.values()))

    children = {run.info.run_id: run for run in runs if "mlflow.parentRunId" in run.data.tags}
    parents = {run.info.run_id: run.info.run_name for run in runs if run.info.run_id not in children}
    assert sorted(children) == sorted(trial["mlflow_run_id"] for trial in trials)
    assert sorted(parents.values()) == sorted(SPEC["optimizers"])
    assert "RUNNING" not in {run.info.status for run in runs}
    for trial in trials:
        run = children[trial["mlflow_run_id"]]
        assert parents[run.data.tags["mlflow.parentRunId"]] == trial["optimizer"]
        assert {name: float(run.data.params[name]) for name in trial["params"]} == trial["params"]
        assert run.data.tags["theotune.state"] == trial["state"]
        assert run.data.metrics.get("test") == trial["test"]
        for name in ("train_loss", "validation", "validation_loss"):
            history = sorted(mlflow.get_metric_history(run.info.run_id, name), key=lambda point: point.step)
            mirrored = [(point.step, None if math.isnan(point.value) else point.value) for point in history]
            assert mirrored == [(epoch["epoch"], epoch[name]) for epoch in stack.client.metrics(trial["id"])]


def test_mlflow_holds_the_spec_the_leaderboard_and_the_models(stack, id, tmp_path):
    mlflow, runs = stack.mlflow_runs(id)
    parent = next(run for run in runs if run.info.run_name == "adam")
    mlflow.download_artifacts(parent.info.run_id, "", str(tmp_path))
    assert json.loads((tmp_path / "leaderboard.json").read_text()) == stack.client.leaderboard(id)
    assert json.loads((tmp_path / "spec.json").read_text()) == stack.client.experiment(id)["spec"]
    assert mlflow.get_experiment(parent.info.experiment_id).name == f"{NASTY} ({id})"
    confirmed = next(stack.client.trials(id, phase="confirm"))
    assert len(mlflow.list_artifacts(confirmed["mlflow_run_id"], "model")) == 1


def test_an_optimizer_that_always_diverges_is_last_and_says_so(stack, id):
    last = stack.client.leaderboard(id)["rows"][-1]
    assert (last["optimizer"], last["test"]["mean"], last["flags"][0]) == ("sgd", None, "all trials diverged")


def test_a_downloaded_model_reproduces_its_test_score(stack, id, tmp_path):
    trial = next(stack.client.trials(id, phase="confirm"))
    theotune(stack.home, "model", trial["id"], "-o", tmp_path / "best.pt")
    linear, relu = torch.nn.Linear, torch.nn.ReLU()
    model = torch.nn.Sequential(linear(64, 128), relu, linear(128, 128), relu, linear(128, 10))
    model.load_state_dict(torch.load(tmp_path / "best.pt", weights_only=True))
    images, labels = map(torch.tensor, load_digits(return_X_y=True))
    test = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))[-360:]
    assert int((model(images[test].float() / 16).argmax(1) == labels[test]).sum()) / 360 == trial["test"]


def test_adding_an_optimizer_trains_only_that_one(stack, id, tmp_path):
    spec = tmp_path / "more.json"
    spec.write_text(json.dumps(SPEC | {"optimizers": SPEC["optimizers"] | {"rmsprop": {"lr": 1e-3}}}))
    board = json.loads(theotune(stack.home, "run", spec, "--json").stdout)
    [again] = board["rows"][0]["experiment_ids"]
    assert {t["optimizer"] for t in stack.client.trials(again) if not t["reused_from"]} == {"rmsprop"}
    before = {row["optimizer"]: row["test"] for row in stack.client.leaderboard(id)["rows"]}
    assert before.items() <= {row["optimizer"]: row["test"] for row in board["rows"]}.items()


def test_the_name_is_the_same_text_in_every_command(stack, id):
    for command in (["list"], ["show", id], ["leaderboard", id]):
        assert NASTY in theotune(stack.home, *command).stdout
    assert f"uid={os.getuid()}" not in stack.client.logs(id)
    assert list(stack.client.dataframe(id)["optimizer"])[-1] == "sgd"


def test_the_toy_preset_gives_the_known_results(stack):
    id = stack.finish("toy")["id"]
    trials = {trial["optimizer"]: trial for trial in stack.client.trials(id, phase="search")}
    theta = [epoch["validation"] for epoch in stack.client.metrics(trials["theopoula"]["id"])]
    assert theta[0] == pytest.approx(4.0, abs=0.01)  # after 10 steps
    assert theta[19] < 0.01  # after 200
    assert (trials["sgd"]["state"], trials["sgd"]["epochs_done"]) == ("diverged", 1)
    final = [trials[name]["validation"] for name in ("adam", "amsgrad", "rmsprop")]
    assert final == pytest.approx([4.545, 4.559, 3.589], abs=1e-3)


def test_pruned_trials_stop_at_their_rung_and_are_reused(stack):
    spec = {"task": {"name": "digits", "epochs": 20}, "optimizers": ["adam"], "confirm": 0, "seed": 8}
    first, second = (stack.finish(spec | {"search": {"pruner": "asha"}}) for _ in range(2))
    trials = list(stack.client.trials(first["id"]))
    pruned = [trial for trial in trials if trial["state"] == "pruned"]
    assert len(pruned) > 7
    assert all(
        trial["epochs_done"] == max(map(int, trial["probes"])) < trial["epochs_spent"] for trial in pruned
    )
    assert [t["state"] for t in stack.client.trials(second["id"])] == [t["state"] for t in trials]
    assert second["progress"]["epochs_spent"] == 0


def test_operations(stack, id):
    with httpx.Client(base_url=stack.url, trust_env=False) as http:
        assert http.get("/healthz").status_code == http.get("/readyz").status_code == 200
        gauges = http.get("/metrics", headers={"Authorization": f"Bearer {stack.token}"}).text
    assert "theotune_cluster_cpus 2.0" in gauges
    assert stack.client.request("GET", "/cluster")["nodes"] == [
        {"address": "127.0.0.1", "cpus": 2, "gpus": 0}
    ]
    assert f"experiment {id}: Now succeeded." in (stack.home / "serve.log").read_text()
    assert (stack.home / "token").stat().st_mode & 0o777 == 0o600
