"""Trials that crash, exit, hang or fill the memory, on real workers."""

from collections import Counter

import pytest
from ray._common.utils import get_system_memory
from ray._private.utils import get_used_memory

from tests.stack.running import Stack

pytestmark = pytest.mark.timeout(600)

CAUSES = {
    "segfault": "crashed with SIGSEGV",
    "exit_at_once": "exit code 7",
    "exit_politely": "exited with code 9",
    "be_killed": "SIGKILL",
    "sleep_for_ever": "hung",
    "keep_the_gil": "hung",
}


def unruly(gate, deeds, **sections):
    return {
        "task": {"name": "workers:task", "epochs": 3},
        "optimizers": {
            "unruly": {"use": "workers:Unruly", "lr": 0.1, "deed": deeds, "gate": str(gate)},
            "sgd": {"lr": [0.1, 0.01]},
        },
        "confirm": {"top": 1, "seeds": 2},
        "reuse": False,
        **sections,
    }


def test_each_unruly_trial_fails_alone_with_its_cause_and_resume_retries_it(stack, code, gate):
    client, spec = stack.client, unruly(gate, list(CAUSES), resources={"hang_seconds": 2})
    id = stack.finish(spec, code=code)["id"]
    failed = {trial["params"]["deed"]: trial for trial in client.trials(id) if trial["state"] == "failed"}
    assert failed.keys() == CAUSES.keys()
    for deed, trial in failed.items():
        headline, _, frames = trial["error"].partition("\n")
        assert f"Trial {trial['id']} (unruly deed={deed}" in headline
        assert CAUSES[deed] in headline
        assert f"in {deed}" in frames or deed == "be_killed"
    assert [row["test"]["n"] for row in client.leaderboard(id)["rows"]] == [2, 0]
    assert Counter(run.info.status for run in stack.mlflow_runs(id)[1]) == {"FAILED": 6, "FINISHED": 4 + 2}

    gate.unlink()
    client.resume(id)
    assert client.wait(id)["progress"]["states"] == {"completed": 8 + 4}
    undisturbed = stack.finish(spec, code=code)["id"]
    scores = [[row["test"] for row in client.leaderboard(one)["rows"]] for one in (id, undisturbed)]
    assert scores[0] == scores[1]
    assert Counter(run.info.status for run in stack.mlflow_runs(id)[1]) == {"FINISHED": 12 + 2}


@pytest.mark.parametrize("deed", ["segfault", "sleep_for_ever"])
def test_code_that_crashes_or_hangs_as_it_is_loaded_fails_the_experiment_with_its_stack(stack, code, deed):
    spec = {
        "task": f"workers:{deed}",
        "optimizers": ["sgd"],
        "resources": {"hang_seconds": 1, "max_concurrent": 1},
    }
    experiment = stack.client.wait(stack.client.submit(spec, code=code)["id"])
    assert experiment["state"] == "failed"
    assert CAUSES[deed] in experiment["error"]
    assert f"in {deed}" in experiment["error"]


@pytest.mark.faults  # it needs the machine to itself
def test_rays_memory_monitor_ends_only_the_trial_that_fills_the_memory(code, gate, tmp_path):
    """Ray is told that the machine is full at 5.5 GB more than it holds now, so it never really is."""
    full = min(0.9, (get_used_memory() + 5.5e9) / get_system_memory())
    limits = {"RAY_memory_usage_threshold": f"{full:.3f}"}
    (tmp_path / "home").mkdir()
    with Stack(tmp_path / "home", **limits) as small:
        id = small.finish(unruly(gate, ["behave", "fill_memory"], confirm=0), code=code)["id"]
        [failed] = [trial for trial in small.client.trials(id) if trial["state"] != "completed"]
        assert "deed=fill_memory" in failed["error"]
        assert "ran out of memory" in failed["error"]
        assert "job was lost" not in small.client.logs(id)


def test_a_setting_that_crashes_as_the_code_is_first_tried_fails_alone_too(stack, code):
    optimizers = {"brittle": {"use": "workers:Brittle", "lr": [10, 0.1]}}
    spec = {"task": {"name": "workers:task", "epochs": 2}, "optimizers": optimizers, "confirm": 0}
    trials = stack.client.trials(stack.finish(spec, code=code)["id"])
    assert {trial["params"]["lr"]: trial["state"] for trial in trials} == {10: "failed", 0.1: "completed"}
