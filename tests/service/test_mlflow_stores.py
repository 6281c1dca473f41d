"""The mirror when its store is changed, wiped or restored, or takes no files. The server is MLflow's own."""

import os
import shutil
import socket
import sqlite3
import sys
import threading
from contextlib import closing, contextmanager, suppress
from dataclasses import replace

import httpx
import pytest

from tests.service.jobs import Job, progress
from tests.stack.running import until
from theotune_service.embedded.child import Child
from theotune_service.mirror import files, loop, marks
from theotune_service.mirror.store import open_store
from theotune_service.settings import Settings, sqlite_url
from theotune_service.storage import backlog, experiments, tables

CURVE = [0.5, 0.6, 0.7]


def copy_database(source, target):
    with closing(sqlite3.connect(source)) as read, closing(sqlite3.connect(target, timeout=30)) as written:
        read.backup(written)


class Server:
    """A lab's MLflow, whose store can be swapped under it."""

    def __init__(self, folder):
        self.artifacts, self.database = folder / "artifacts", folder / "mlflow" / "mlflow.db"
        open_store(Settings(folder, ""))
        self.empty = self.back_up(folder / "empty.db")
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.uri = f"http://127.0.0.1:{port}"
        command = [sys.executable, "-P", "-m", "mlflow", "server", "--workers=1", f"--port={port}"]
        command += [
            f"--backend-store-uri={sqlite_url(self.database)}",
            f"--artifacts-destination={self.artifacts}",
        ]
        lean = {
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
            "MLFLOW_ENABLE_AI_GATEWAY": "false",
            "PATH": "",
        }
        self.process = Child(lambda _: (command, os.environ | lean), folder / "log")
        self.client = open_store(Settings(folder, "", mlflow_uri=self.uri))

    def answers(self):
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.uri}/health", trust_env=False).is_success

    def back_up(self, path):
        copy_database(self.database, path)
        return path

    def restore(self, path):
        copy_database(path, self.database)

    def add_stranger(self, name="a stranger's"):
        """Someone else's experiment, and a function that gives all there is to see of it."""
        id = self.client.create_experiment(name)
        self.client.log_text(self.client.create_run(id).info.run_id, "theirs", "notes.txt")

        def state():
            found = self.client.get_experiment(id)
            runs = [run.to_dictionary() for run in marks.runs(self.client, id)]
            return (
                found.lifecycle_stage,
                found.tags,
                runs,
                [p.name for p in self.artifacts.rglob("notes.txt")],
            )

        return id, state


@pytest.fixture(scope="module")
def running_server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("lab"))
    server.process.ensure_running()
    try:
        until(server.answers)
        yield server
    finally:
        server.process.stop()


@pytest.fixture
def lab(running_server, service, monkeypatch):
    for module in (loop, files):
        monkeypatch.setattr(module, "_RETRY_SECONDS", 0.1)
    running_server.restore(running_server.empty)
    shutil.rmtree(running_server.artifacts, ignore_errors=True)
    service.settings = replace(service.settings, mlflow_uri=running_server.uri)
    return running_server


@pytest.fixture
def home_store(service, running_server):
    """The settings of a service that keeps MLflow's store in its home."""
    service.settings.mlflow_folder.mkdir()
    shutil.copy(running_server.empty, service.settings.mlflow_folder / "mlflow.db")
    return replace(service.settings, mlflow_uri=None)


@contextmanager
def mirroring(service, settings=None):
    stop = threading.Event()
    thread = threading.Thread(
        target=loop.Mirror(replace(service, settings=settings or service.settings)).run, args=[stop]
    )
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def begin(service, api):
    """An experiment with one finished trial, and a function that ends it with a confirmation trial."""
    job = Job(service, api)
    job.report(progress(job.declare((0.1,))[0], CURVE))

    def finish():
        [confirmed] = job.declare((0.1,), seed=1000, phase="confirm")
        job.call("PUT", f"/trials/{confirmed['id']}/model", content=b"weights")
        job.report(progress(confirmed, CURVE, test=0.7), ending="succeeded")

    return job, finish


def mirrored(job):
    return until(lambda: (found := job.experiment())["mirrored"] and found)


def assert_whole(client, job):
    until(lambda: marks.find(client, job.id))
    runs = client.search_runs([mirrored(job)["mlflow_experiment_id"]])
    assert [run.info.status for run in runs] == ["FINISHED"] * 3
    for trial in job.trials():
        assert [
            point.value for point in client.get_metric_history(trial["mlflow_run_id"], "validation")
        ] == CURVE
        assert client.get_run(trial["mlflow_run_id"]).data.params["lr"] == "0.1"


def stored(folder):
    return sorted(path.suffix for path in folder.rglob("*.*") if path.suffix in (".pt", ".json"))


def settled(service):
    with service.database.transaction() as db:
        return not (backlog.pending_deletions(db) or backlog.unnamed_deletions(db))


def as_the_first_release_left_it(service, client, job):
    id = job.experiment()["mlflow_experiment_id"]
    for tag in (marks.MARK, marks.STAMP):
        client.delete_experiment_tag(id, tag)
    with service.database.transaction(write=True) as db:
        experiments.change(db, job.id, mlflow_stamp=0)
    return id


def test_a_new_server_gets_everything_afresh_and_its_own_experiments_stay(service, api, lab, home_store):
    (ended, finish_ended), (live, finish_live), (gone, finish_gone) = (begin(service, api) for _ in range(3))
    finish_ended(), finish_gone()
    with mirroring(service, home_store):
        old_ids = {job: mirrored(job)["mlflow_experiment_id"] for job in (ended, live, gone)}
    api.delete(f"/experiments/{gone.id}").raise_for_status()
    finish_live()
    names = ["a stranger's", "digits (0123456789)", f"{ended.experiment()['name']} ({ended.id})"]
    strangers = dict(map(lab.add_stranger, names))
    assert strangers.keys() == set(old_ids.values())
    before = [state() for state in strangers.values()]

    with mirroring(service):
        for job in (ended, live):
            assert_whole(lab.client, job)
        assert stored(lab.artifacts) == [".json"] * 4 + [".pt"] * 2
        copy = ended.experiment()["mlflow_experiment_id"]
        api.delete(f"/experiments/{ended.id}").raise_for_status()
        until(lambda: settled(service))
    assert lab.client.get_experiment(copy).lifecycle_stage == "deleted"
    assert stored(lab.artifacts) == [".json", ".json", ".pt"]
    assert [state() for state in strangers.values()] == before

    home = open_store(home_store)
    with mirroring(service, home_store):  # back on the first store, which missed two deletions and a trial
        until(lambda: [found.experiment_id for found in home.search_experiments()] == [old_ids[live], "0"])
        assert_whole(home, live)


def test_a_store_that_is_wiped_in_mid_search_is_filled_again(service, api, lab):
    job, finish = begin(service, api)
    with mirroring(service):
        old_id = mirrored(job)["mlflow_experiment_id"]
        lab.restore(lab.empty)
        id, state = lab.add_stranger()
        before = state()
        finish()
        assert_whole(lab.client, job)
    assert (id, state()) == (old_id, before)


def test_a_store_that_is_restored_gets_what_its_backup_lacks(service, api, lab, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_AUDIT_SECONDS", 0.5)
    job, finish = begin(service, api)
    with mirroring(service):
        id = mirrored(job)["mlflow_experiment_id"]
        backup = lab.back_up(tmp_path / "backup.db")
        finish()
        mirrored(job)
        lab.restore(backup)
        until(lambda: len(lab.client.search_runs([id])) == 3)
        assert_whole(lab.client, job)


def test_the_first_releases_copies_are_known_and_marked(service, api, lab):
    (kept, finish), (gone, finish_gone) = begin(service, api), begin(service, api)
    finish_gone()
    with mirroring(service):
        mirrored(kept), mirrored(gone)
    ids = [as_the_first_release_left_it(service, lab.client, job) for job in (kept, gone)]
    api.delete(f"/experiments/{gone.id}").raise_for_status()
    finish()
    with mirroring(service):
        assert_whole(lab.client, kept)
        until(lambda: settled(service))
    first, second = map(lab.client.get_experiment, ids)
    assert (kept.experiment()["mlflow_experiment_id"], first.tags[marks.MARK]) == (ids[0], kept.id)
    assert second.lifecycle_stage == "deleted"


def test_a_deletion_that_the_first_release_left_pending_hits_only_its_own(service, api, lab, home_store):
    def leave_pending(*ids):
        with service.database.transaction(write=True) as db:
            db.execute(tables.mlflow_deletions.insert(), [{"mlflow_experiment_id": id} for id in ids])

    home, jobs = open_store(home_store), [begin(service, api)[0] for _ in range(2)]
    with mirroring(service, home_store):
        list(map(mirrored, jobs))
    ids = [as_the_first_release_left_it(service, home, job) for job in jobs]
    with service.database.transaction(write=True) as db:
        db.execute(tables.experiments.delete().where(tables.experiments.c.id == jobs[0].id))
    leave_pending(*ids)  # the second id is by now that of an experiment which still exists
    with mirroring(service, home_store):
        until(lambda: settled(service))
    assert [home.get_experiment(id).lifecycle_stage for id in ids] == ["deleted", "active"]

    id, state = lab.add_stranger("digits (0123456789)")
    before = state()
    leave_pending(id)
    with mirroring(service):
        until(lambda: settled(service))
    assert state() == before


def test_someone_elses_run_in_our_experiment_outlives_its_deletion(service, api, lab):
    job, finish = begin(service, api)
    finish()
    with mirroring(service):
        id = mirrored(job)["mlflow_experiment_id"]
        theirs = lab.client.create_run(id).info.run_id
        lab.client.log_text(theirs, "{}", "theirs.json")
        api.delete(f"/experiments/{job.id}").raise_for_status()
        until(lambda: settled(service))
    assert [run.info.run_id for run in lab.client.search_runs([id])] == [theirs]
    assert (lab.client.get_experiment(id).lifecycle_stage, stored(lab.artifacts)) == ("active", [".json"])


def test_files_that_cannot_be_stored_hold_up_nothing_and_follow_later(service, api, lab):
    job, finish = begin(service, api)
    finish()
    lab.artifacts.touch()  # where the server needs a folder
    with mirroring(service):
        assert_whole(lab.client, job)
        assert job.experiment()["mlflow_error"]
        assert "did not take all files" in api.get(f"/experiments/{job.id}/logs").text
        lab.artifacts.unlink()
        until(lambda: job.experiment()["mlflow_error"] is None)
    assert stored(lab.artifacts) == [".json", ".json", ".pt"]


def test_an_upload_that_hangs_holds_up_no_run(service, api, lab):
    (first, finish_first), (second, finish_second) = begin(service, api), begin(service, api)
    finish_first()
    [model] = service.settings.home.rglob("*.pt")
    model.unlink()
    os.mkfifo(model)  # reading it blocks until it is opened to write

    def finished_runs(job):
        id = job.experiment()["mlflow_experiment_id"]
        return id and len(lab.client.search_runs([id], "status = 'FINISHED'"))

    with mirroring(service):
        try:
            until(lambda: finished_runs(first) == 3, seconds=20)
            finish_second()
            until(lambda: finished_runs(second) == 3, seconds=20)
            assert not first.experiment()["mirrored"]
        finally:
            with model.open("wb"):
                model.unlink()


def test_a_retried_trial_gets_a_new_run_in_place_of_the_old(service, api, lab):
    job = Job(service, api)
    (trial,) = job.declare((0.1,))
    job.report(progress(trial, [0.1, 0.1], "failed"), ending="failed")
    with mirroring(service):
        mirrored(job)
        api.post(f"/experiments/{job.id}/resume").raise_for_status()
        job.start()
        job.report(progress(trial, CURVE), ending="succeeded")
        runs = lab.client.search_runs([mirrored(job)["mlflow_experiment_id"]])
    assert [run.info.status for run in runs] == ["FINISHED"] * 2
    history = lab.client.get_metric_history(job.trials()[0]["mlflow_run_id"], "validation")
    assert [point.value for point in history] == CURVE
