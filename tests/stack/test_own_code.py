"""The user's own task and optimizer, uploaded and run on Ray."""

import json
import shutil
from pathlib import Path

import pytest

from tests.stack.running import theotune

SPEC = {"task": {"name": "workers:task", "epochs": 3}, "optimizers": {"sgd": {"lr": 0.2}}, "confirm": 0}


@pytest.mark.parametrize("example", ["own-task", "own-optimizer"])
def test_an_example_runs_from_the_command_line(stack, example):
    spec = Path(__file__).parents[2] / "examples" / example / "spec.yaml"
    rows = json.loads(theotune(stack.home, "run", spec, "--json").stdout)["rows"]
    assert len(rows) == 3
    assert rows[0]["test"]["mean"] > 0.9


def test_two_experiments_of_one_name_each_get_their_own_code(stack, code, tmp_path):
    edited = shutil.copytree(code, tmp_path / "edited") / "workers.py"
    edited.write_text(edited.read_text().replace("CLASSES = 2", "CLASSES = 3"))
    ids = [stack.client.submit(SPEC, code=folder)["id"] for folder in (code, edited.parent)]
    ended = [stack.client.wait(id) for id in ids]
    assert [(e["state"], e["progress"]["reused"]) for e in ended] == [("succeeded", 0)] * 2
    assert [e["facts"]["parameters"] for e in ended] == [4 * 2 + 2, 4 * 3 + 3]


def test_a_mistake_fails_once_and_early_with_the_users_traceback(stack, code):
    (code / "spec.json").write_text(json.dumps(SPEC | {"task": "workers:broken"}))
    failed = theotune(stack.home, "run", code / "spec.json", check=False)
    id = next(stack.client.experiments())["id"]
    assert (failed.returncode, failed.stdout) == (1, "")
    for text in (
        failed.stderr,
        theotune(stack.home, "show", id).stdout,
        theotune(stack.home, "logs", id).stdout,
    ):
        assert text.count("shapes cannot be multiplied") == 1
    assert list(stack.client.trials(id)) == []


def test_the_users_code_prints_to_the_log_and_sees_no_credential(stack, code):
    experiment = stack.finish(SPEC | {"task": {"name": "workers:nosy", "epochs": 2}}, code=code)
    log = stack.client.logs(experiment["id"])
    assert f"'HOME': '{Path.home()}'" in log
    assert stack.token not in log
    assert "THEOTUNE_DATABASE_URL" not in log
    assert "'RAY_AUTH_TOKEN'" not in log
    assert stack.client.leaderboard(experiment["id"])["metric"] == "acc@1"
    assert len(stack.mlflow_runs(experiment["id"])[1]) == 2


def test_running_out_of_memory_splits_the_pack(stack, code):
    hungry = {"hungry": {"use": "workers:Hungry", "lr": [0.1, 0.2, 0.3, 0.4, 0.5]}}
    experiment = stack.finish(SPEC | {"optimizers": hungry, "resources": {"max_concurrent": 1}}, code=code)
    assert experiment["progress"]["states"] == {"completed": 5}
    assert "Out of memory with 5 trials" in stack.client.logs(experiment["id"])
