"""Reuse and pooling follow what a worker found that the user's code builds, not the upload's bytes."""

import pytest

from tests.service.jobs import FACTS, Job, progress
from theotune_spaces.messages import METHOD, UNKNOWN_SOFTWARE

SPEC = {"task": {"name": "mine:task", "epochs": 3}, "optimizers": {"adam": {"use": "mine:Adam", "lr": 0.1}}}
CODE = {"mine.py": "task = 1", "table.csv": "1,2"}
OWN = {"method": METHOD, "built": "model-1", "untrained": [1.5, 1.25, 0.5], "optimizers": {"adam": "class-1"}}
OWN["moves"] = {"adam": 0.002}


def trained(service, api, facts=OWN):
    job = Job(service, api, SPEC, CODE, facts)
    job.report(progress(job.declare([0.1])[0], [0.5, 0.6, 0.7]))
    return job


@pytest.mark.parametrize(
    ("code", "facts", "reused", "pooled"),
    [
        ({}, {}, True, True),
        ({"plot.py": "import matplotlib"}, {}, True, False),
        ({"table.csv": "1,3"}, {}, False, False),
        ({}, {"built": "model-2"}, False, False),
        ({}, {"untrained": [1.7, 1.9, 0.5]}, False, False),
        ({}, {"metric": "loss"}, False, False),
        ({}, {"software": "code-2"}, False, True),
        ({}, {"optimizers": {"adam": "class-2"}}, False, True),
    ],
)
def test_what_ends_reuse_and_what_ends_pooling(service, api, code, facts, reused, pooled):
    first, second = trained(service, api), Job(service, api, SPEC, CODE | code, OWN | facts)
    assert (second.declare([0.1])[0]["state"] == "completed") is reused
    assert (second.experiment()["comparison"] == first.experiment()["comparison"]) is pooled


@pytest.mark.parametrize("unsure", [{"software": UNKNOWN_SOFTWARE}, {"optimizers": {"adam": None}}])
def test_when_unsure_it_trains(service, api, unsure):
    trained(service, api, OWN | unsure)
    assert Job(service, api, SPEC, CODE, OWN | unsure).declare([0.1])[0]["state"] == "queued"


def test_each_model_of_one_upload_keeps_its_own_pool(service, api):
    jobs = [trained(service, api, OWN | {"built": built}) for built in ("narrow", "wide", "narrow", "wide")]
    narrow, wide, *again = (job.experiment()["comparison"] for job in jobs)
    assert narrow != wide and again == [narrow, wide]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"parameters": 11}, "model"),
        ({"untrained": [1.51, 1.25, 0.5]}, "model or loss"),
        ({"metric": "f"}, "metric"),
        ({"moves": {"adam": 0.02}}, "optimizer adam"),
    ],
)
def test_a_worker_that_builds_another_task_is_refused(service, api, change, cause):
    reply = trained(service, api).call("PUT", "/facts", json=FACTS | OWN | change)
    assert reply.status_code == 409 and f"worker's {cause} differs" in reply.json()["detail"]


@pytest.mark.parametrize("change", [{"built": "model-2"}, {"optimizers": {"adam": "class-2"}}])
@pytest.mark.parametrize("state", ["queued", "pruned", "failed"])
def test_workers_that_disagree_unseen_end_reuse_and_say_so(service, api, change, state):
    job = Job(service, api, SPEC, CODE, OWN)
    (waiting,) = job.declare([0.1])
    job.report(progress(waiting, [0.5], state))
    job.call("PUT", "/facts", json=FACTS | OWN | change).raise_for_status()
    job.call("POST", "/reopen", json=[waiting["id"]]).raise_for_status()
    for verb in ("pause", "resume"):
        api.post(f"/experiments/{job.id}/{verb}").raise_for_status()
    job.start()
    job.report(progress(waiting, [0.5, 0.6, 0.7]))
    assert Job(service, api, SPEC, CODE, OWN).declare([0.1])[0]["state"] == "queued"
    assert "not the same on all workers" in " ".join(
        api.get(f"/experiments/{job.id}/leaderboard").json()["notes"]
    )


def test_an_experiment_of_the_first_method_stays_one_when_it_is_resumed(service, api):
    job = Job(service, api, SPEC, CODE)
    key = job.experiment()["comparison"]
    job.call("PUT", "/facts", json=FACTS | OWN).raise_for_status()
    assert (job.experiment()["facts"]["method"], job.experiment()["comparison"]) == (1, key)
    assert job.experiment()["facts"]["changed"] == ["adam"]
    assert trained(service, api).experiment()["comparison"] == key


def test_a_trial_whose_test_scoring_raised_is_trained_again(service, api):
    job = Job(service, api)
    (trial,) = job.declare([0.1], phase="confirm")
    job.call("PUT", f"/trials/{trial['id']}/model", content=b"weights").raise_for_status()
    job.report(progress(trial, [0.5, 0.6, 0.7], error="OSError: the test data is unreadable"))
    assert Job(service, api).declare([0.1], phase="confirm")[0]["state"] == "queued"
