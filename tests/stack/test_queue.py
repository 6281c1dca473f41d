"""Sharing two slots, and losing workers."""

import pytest

from tests.stack.running import curves, gated, until

SHORT = {
    "task": {"name": "digits", "epochs": 2},
    "optimizers": {"adam": {"lr": 0.01}},
    "confirm": 0,
    "reuse": False,
}


def under_way(client, id):
    return until(lambda: (e := client.experiment(id))["progress"]["fraction"] > 0 and e)


@pytest.mark.timeout(600)
def test_short_experiments_pass_a_long_one_by_priority_and_a_pause_loses_nothing(stack, code, gate):
    client = stack.client
    task = gated(gate)["task"] | {"epochs": 300}  # it must outlast three others, on a busy machine too
    long = client.submit(gated(gate, task=task), code=code)["id"]
    until(lambda: client.experiment(long)["progress"]["states"].get("running") == 4)  # on both slots

    # The first takes a slot from the long one. The other two then queue for it.
    blocker = client.submit(gated(gate), code=code)["id"]
    under_way(client, blocker)
    ordinary, urgent = (client.submit(SHORT, priority=priority)["id"] for priority in (0, 5))
    until(lambda: "free slot" in (client.experiment(urgent)["waiting_for"] or ""))
    client.cancel(blocker)
    ordinary, urgent = client.wait(ordinary), client.wait(urgent)
    assert (ordinary["state"], urgent["state"]) == ("succeeded", "succeeded")
    assert urgent["finished_at"] <= ordinary["started_at"]
    assert client.experiment(long)["state"] == "running"
    assert "RUNNING" not in {run.info.status for run in stack.mlflow_runs(blocker)[1]}

    client.pause(long)
    until(lambda: "running" not in client.experiment(long)["progress"]["states"])
    unfinished = list(client.trials(long, state="queued"))
    assert {trial["checkpoint_epoch"] == trial["epochs_done"] > 0 for trial in unfinished} == {True}
    gate.unlink()
    undisturbed = stack.finish(gated(gate, task=task, resources={"cpus_per_trial": 2}), code=code)
    client.resume(long)
    assert client.wait(long)["progress"]["epochs_spent"] == 4 * 300
    assert curves(client, long) == curves(client, undisturbed["id"])


def test_lost_workers_and_a_lost_job_are_replaced_without_exceeding_the_concurrency(stack, code, tmp_path):
    lives = tmp_path / "lives"
    lives.mkdir()
    for life in "123":
        (lives / life).touch()
    spec = {
        "task": {"name": "workers:task", "epochs": 6},
        "optimizers": {"fatal": {"use": "workers:Fatal", "lr": 0.1, "lives": str(lives)}},
        "search": {"seeds": 2},
        "confirm": 0,
        "resources": {"max_concurrent": 1},
    }
    id = stack.client.submit(spec, code=code)["id"]
    seen = [experiment["progress"]["states"] for experiment in stack.client.watch(id)]
    assert seen[-1] == {"completed": 2}
    assert max(states.get("running", 0) for states in seen) <= 1
    assert list(lives.iterdir()) == []
    assert "job was lost and will be replaced" in stack.client.logs(id)


@pytest.mark.parametrize(
    ("asked", "missing"), [({"gpus_per_trial": 1}, "a GPU"), ({"cpus_per_trial": 3}, "3 CPUs")]
)
def test_asking_for_what_the_machine_lacks_fails_and_says_what(stack, asked, missing):
    experiment = stack.client.wait(stack.client.submit(SHORT, resources=asked)["id"])
    assert experiment["state"] == "failed"
    assert missing in experiment["error"]
