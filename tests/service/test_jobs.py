import shutil
from types import SimpleNamespace

import pytest

from tests.service.jobs import FACTS, SPEC, Job, progress
from theotune_service.records import Trial
from theotune_service.storage import attempts, trials


def test_repeating_a_message_changes_nothing(service, api):
    job = Job(service, api)
    trial = job.declare()[0]
    for _ in range(2):
        assert job.declare()[0]["id"] == trial["id"]
        job.report(progress(trial, [0.5, None], "running"))
    job.report(progress(trial, [0.7], first=3))
    job.report(progress(trial, [0.1], "running"))  # a straggler: a result is final
    curve = api.get(f"/trials/{trial['id']}/metrics").json()["items"]
    assert [epoch["validation"] for epoch in curve] == [0.5, None, 0.7]
    assert [trial["state"] for trial in job.trials()] == ["completed", "queued"]
    assert job.experiment()["progress"]["epochs_spent"] == 3


def test_progress_adds_up_over_reports_that_each_touch_some_trials(service, api):
    job = Job(service, api, SPEC | {"optimizers": {"adam": {"lr": [1, 2, 3, 4]}}, "confirm": 0})
    first, second, third = job.declare([1, 2, 3])
    job.report(progress(first, [0.1], "running"), progress(second, [0.1, 0.2], "running"))
    job.report(progress(first, [0.2], "diverged", first=2), progress(third, [0.1, 0.2], "running"))
    job.report(progress(third, [0.1], "queued"), progress(first, [0.1], "running"))  # a restart, a straggler
    job.declare([1, 2, 3, 4])
    expected = {
        "planned": 4,
        "finished": 1,
        "reused": 0,
        "states": {"diverged": 1, "queued": 2, "running": 1},
        "epochs_spent": 2 + 2 + 1,
        "fraction": pytest.approx((1 + 2 / 3 + 1 / 3) / 4),
    }
    assert job.experiment()["progress"] == expected
    assert api.post(f"/experiments/{job.id}/pause").json()["progress"] == expected  # which counts them all


def test_a_stored_trial_equals_the_one_that_was_reported(service, api):
    job = Job(service, api)
    trial = job.declare()[0]
    update = progress(trial, [0.5], "running", probes={1: 0.25, 2: None})
    job.report(update)
    with service.database.transaction() as db:
        assert trials.get(db, trial["id"]) == Trial(**trial | update, experiment_id=job.id)


def test_a_code_works_once_and_a_superseded_job_cannot_write(service, api):
    job = Job(service, api)
    trial = job.declare()[0]
    assert job.call("POST", "/login", json={"code": job.code, "credential": "another"}).status_code == 401
    with service.database.transaction(write=True) as db:
        attempts.remove(db, job.attempt.id)
    assert job.report(progress(trial, [0.9])).status_code == 401
    assert job.call("PUT", f"/trials/{trial['id']}/checkpoints/1", content=b"x").status_code == 401
    assert job.trials()[0]["state"] == "queued"


def test_a_job_reaches_only_its_own_experiment(service, api):
    ours, theirs = Job(service, api), Job(service, api)
    trial = theirs.declare()[0]
    ours.report(progress(trial, [0.9]))
    assert theirs.trials()[0]["state"] == "queued"
    assert ours.call("PUT", f"/trials/{trial['id']}/model", content=b"x").status_code == 404
    assert api.get("/experiments", headers={"Authorization": f"Bearer {ours.credential}"}).status_code == 401


def test_other_data_on_a_later_worker_is_refused(service, api):
    reply = Job(service, api).call("PUT", "/facts", json=FACTS | {"fingerprint": "data-2"})
    assert reply.status_code == 409
    assert "data differs" in reply.json()["detail"]


def test_only_the_latest_checkpoint_is_kept_and_none_after_the_end(service, api, tmp_path):
    job = Job(service, api)
    trial = job.declare()[0]
    for epoch in (3, 1, 2):  # a pack that starts afresh saves earlier epochs again
        job.call(
            "PUT", f"/trials/{trial['id']}/checkpoints/{epoch}", content=f"at {epoch}"
        ).raise_for_status()
    assert job.declare()[0]["checkpoint_epoch"] == 2
    assert [path.read_text() for path in tmp_path.glob("files/**/*") if path.is_file()] == ["at 2"]
    job.report(progress(trial, [0.5, 0.6, 0.7]))
    assert not list(tmp_path.glob("files/**/*.pt"))


def test_a_full_disk_refuses_a_checkpoint_and_keeps_the_last(service, api, monkeypatch):
    job = Job(service, api)
    path = f"/trials/{job.declare()[0]['id']}/checkpoints"
    job.call("PUT", f"{path}/1", content=b"first")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100))
    assert job.call("PUT", f"{path}/2", content=b"second").status_code == 507
    assert job.call("GET", f"{path}/1").content == b"first"


def finish_one(job, **declared):
    trial = job.declare(**declared)[0]
    job.call("PUT", f"/trials/{trial['id']}/model", content=b"weights")
    job.report(progress(trial, [0.5, 0.6, 0.7]), ending="succeeded").raise_for_status()
    return trial


def test_a_reused_trial_keeps_its_curve_and_model_when_the_original_is_deleted(service, api):
    first = Job(service, api)
    original = finish_one(first, phase="confirm")
    renamed = SPEC | {"name": "other", "optimizers": {"mine": {"use": "adam", "lr": [0.1, 0.3]}}}
    second = Job(service, api, renamed)
    copy, new = second.declare((0.1, 0.3), optimizer="mine", phase="confirm")
    api.delete(f"/experiments/{first.id}").raise_for_status()
    assert (copy["state"], copy["reused_from"], new["state"]) == ("completed", original["id"], "queued")
    assert len(api.get(f"/trials/{copy['id']}/metrics").json()["items"]) == 3
    assert api.get(f"/trials/{copy['id']}/model").content == b"weights"
    assert second.experiment()["progress"]["epochs_spent"] == 0


OWN = SPEC | {"task": {"name": "mine:task", "epochs": 3}}


@pytest.mark.parametrize(
    ("change", "reused"),
    [
        ({}, True),
        ({"spec": OWN | {"name": "renamed", "priority": 3}}, True),
        ({"spec": OWN | {"reuse": False}}, False),
        ({"spec": OWN | {"task": OWN["task"] | {"epochs": 4}}}, False),
        ({"spec": OWN | {"task": OWN["task"] | {"weight_decay": 0.1}}}, False),
        ({"spec": OWN | {"requirements": ["six"]}}, False),
        ({"facts": {"fingerprint": "data-2"}}, False),
        ({"facts": {"software": "code-2"}}, False),
        ({"facts": {"precision": "bfloat16"}}, False),
    ],
)
def test_what_makes_a_different_trial(service, api, change, reused):
    same = {"spec": OWN, "code": {"mine.py": "task = 1"}}
    built = {"built": "model-1"}
    finish_one(Job(service, api, **same, facts=built))
    again = Job(service, api, **same | change | {"facts": built | change.get("facts", {})})
    assert (again.declare()[0]["state"] == "completed") == reused
    assert again.declare(seed=1)[0]["state"] == "queued"


def test_a_task_that_no_worker_has_hashed_is_never_reused(service, api):
    finish_one(Job(service, api, OWN))
    assert Job(service, api, OWN).declare()[0]["state"] == "queued"


def test_a_trial_that_ends_after_an_upgrade_is_reused_by_neither_version(service, api):
    job = Job(service, api)
    trial = job.declare()[0]
    job.call("PUT", "/facts", json=FACTS | {"software": "code-2"}).raise_for_status()
    job.report(progress(trial, [0.5, 0.6, 0.7]), ending="succeeded")
    for software in ("code-1", "code-2"):
        assert Job(service, api, facts={"software": software}).declare()[0]["state"] == "queued"


def test_a_pruned_trial_is_reopened_with_its_probes_and_no_other_is(service, api):
    job, other = Job(service, api), Job(service, api)
    pruned, completed = job.declare()
    theirs = other.declare()[0]
    job.report(progress(pruned, [0.5], "pruned", probes={1: 0.6}), progress(completed, [0.1, 0.2, 0.3]))
    other.report(progress(theirs, [0.5], "pruned"))
    for _ in range(2):
        job.call("POST", "/reopen", json=[pruned["id"], completed["id"], theirs["id"]]).raise_for_status()
    assert job.declare()[0] == pruned | {"probes": {"1": 0.6}}
    assert api.get(f"/trials/{pruned['id']}/metrics").json()["items"] == []
    assert job.experiment()["progress"]["states"] == {"completed": 1, "queued": 1}
    assert other.trials()[0]["state"] == "pruned"


def test_resuming_a_success_retries_its_failed_trials_and_every_board_follows(service, api):
    job = Job(service, api, SPEC | {"confirm": 0, "group": "mine"})
    failed, completed = job.declare()
    job.report(progress(failed, [0.1], "failed", error="crashed"), progress(completed, [0.1, 0.2, 0.3]))
    job.report(ending="succeeded")
    path = f"/experiments/{job.id}"

    def winners():
        boards = [f"{path}/leaderboard", f"/leaderboards/{job.experiment()['comparison']}"]
        return [api.get(board).json()["rows"][0]["params"]["lr"] for board in boards]

    assert winners() == [0.01, 0.01]
    assert "Retry failed trials" in api.get(f"http://testserver{path}").text
    resumed = api.post(f"{path}/resume").json()
    assert (resumed["state"], resumed["progress"]["states"]) == ("queued", {"completed": 1, "queued": 1})
    assert job.report(ending="succeeded").json()["leave"]  # the old job repeats itself, and is sent away
    assert job.experiment()["state"] == "queued"

    with service.database.transaction(write=True) as db:
        attempts.remove(db, job.attempt.id)
    job.start()
    assert job.declare()[0] == failed
    job.report(progress(failed, [0.7, 0.8, 0.9]), ending="succeeded")
    assert winners() == [0.1, 0.1]
    assert api.post(f"{path}/resume").status_code == 409


def test_trials_beyond_the_plan_raise_it(service, api):
    job = Job(service, api, SPEC | {"confirm": 0})
    job.report(*(progress(trial, [0.1, 0.2, 0.3]) for trial in job.declare()))
    job.declare([0.1], phase="confirm")
    found = job.experiment()["progress"]
    assert (found["finished"], found["planned"], found["fraction"]) == (2, 3, pytest.approx(2 / 3))
