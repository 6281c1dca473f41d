"""The mirror against MLflow's real store, which is made to lose requests and replies."""

import itertools
import threading

import pytest

from tests.service.jobs import Job, progress
from tests.stack.running import until
from theotune_service.mirror import loop
from theotune_service.mirror.store import open_store
from theotune_service.settings import Settings, sqlite_url


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    home = tmp_path_factory.mktemp("mlflow")
    return open_store(Settings(home, sqlite_url(home / "unused.db")))


class Unreliable:
    """Carries out every call, but loses the reply to the first of each kind, and to its third."""

    def __init__(self, client):
        self.client, self.calls = client, {}

    def __getattr__(self, name):
        def call(*arguments, **options):
            result = getattr(self.client, name)(*arguments, **options)
            if next(self.calls.setdefault(name, itertools.count())) in (0, 2):
                raise ConnectionError("the reply was lost")
            return result

        return call


@pytest.fixture
def mirror(service, store, monkeypatch):
    monkeypatch.setattr(loop, "open_store", lambda _: Unreliable(store))
    monkeypatch.setattr(loop, "_RETRY_SECONDS", 0)
    stop = threading.Event()
    thread = threading.Thread(target=loop.Mirror(service).run, args=[stop])
    thread.start()
    yield lambda job: store.search_runs(
        [until(lambda: (e := job.experiment())["mirrored"] and e)["mlflow_experiment_id"]]
    )
    stop.set()
    thread.join()


def test_everything_arrives_once_and_no_run_stays_running(service, api, store, mirror):
    job = Job(service, api)
    first, second = job.declare()
    job.call("PUT", f"/trials/{second['id']}/checkpoints/1", content=b"")
    job.report(progress(first, [0.5, 0.6, 0.7]), progress(second, [0.1, 0.2], "running"))
    mirror(job)
    job.report(progress(second, [0.3], "running", first=2))  # repeated from the checkpoint, and not the same
    api.post(f"/experiments/{job.id}/cancel")

    runs = {run.info.run_id: run for run in mirror(job)}
    assert sorted(run.info.status for run in runs.values()) == ["FINISHED", "KILLED", "KILLED"]
    histories = [store.get_metric_history(trial["mlflow_run_id"], "validation") for trial in job.trials()]
    assert [[point.value for point in history] for history in histories] == [[0.5, 0.6, 0.7], [0.1, 0.3]]
    assert [runs[trial["mlflow_run_id"]].data.params["lr"] for trial in job.trials()] == ["0.1", "0.01"]

    mirrored = job.experiment()["mlflow_experiment_id"]
    api.delete(f"/experiments/{job.id}").raise_for_status()
    until(lambda: store.get_experiment(mirrored).lifecycle_stage == "deleted")


def test_an_experiment_deleted_in_mlflow_does_not_block_the_mirror(service, api, store, mirror):
    job = Job(service, api)
    trial = job.declare()[0]
    mirror(job)
    store.delete_experiment(job.experiment()["mlflow_experiment_id"])
    job.report(progress(trial, [0.5, 0.6, 0.7]), ending="succeeded")
    assert mirror(job) == []
