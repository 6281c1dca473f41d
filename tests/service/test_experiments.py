import json
import shutil
from pathlib import Path

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from sqlalchemy import MetaData, create_engine, inspect

from tests.service.jobs import SPEC, Job, archive, progress
from theotune_service import leftovers
from theotune_service.embedded.environments import Environment
from theotune_service.settings import sqlite_url
from theotune_service.storage import experiments
from theotune_service.storage.database import Database
from theotune_service.storage.tables import metadata
from theotune_spaces import code_cache, limits


def test_the_migrations_build_the_schema(service):
    with service.database.transaction() as db:
        assert compare_metadata(MigrationContext.configure(db), metadata) == []


def test_yaml_and_json_give_one_spec_under_any_content_type(api):
    text = "\ufefftask: {name: Digits, epochs: '3'}\r\noptimizers:\r\n  ADAM: {lr: [.1, 1e-2]}\r\n"
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    replies = [
        api.post("/experiments", json=SPEC),
        api.post("/experiments", content=text.encode()),
        api.post("/experiments", content=json.dumps(SPEC), headers=form),
    ]
    assert [reply.status_code for reply in replies] == [201] * 3
    assert all(reply.json()["spec"] == replies[0].json()["spec"] for reply in replies)
    assert replies[0].json()["spec"]["optimizers"]["adam"]["lr"] == [0.1, 0.01]


def test_the_examples_in_openapi_are_accepted(api):
    route = api.get("http://testserver/openapi.json").json()["paths"]["/api/v1/experiments"]["post"]
    content = route["requestBody"]["content"]
    assert api.post("/experiments", json=content["application/json"]["example"]).status_code == 201
    assert api.post("/experiments", content=content["application/yaml"]["example"]).status_code == 201


def test_mistakes_come_back_together_as_a_problem(api):
    reply = api.post("/experiments", json={"task": "digits", "optimizers": {"adam": {"lr": -1}}, "serch": {}})
    assert (reply.status_code, reply.headers["content-type"]) == (422, "application/problem+json")
    assert {error["field"] for error in reply.json()["errors"]} == {"serch", "optimizers.adam.lr"}
    assert api.get("/experiments").json()["items"] == []


def test_an_idempotency_key_queues_once(api):
    key = {"Idempotency-Key": "k"}
    first, second = (api.post("/experiments", json=SPEC, headers=key).json()["id"] for _ in range(2))
    assert first == second
    assert api.post("/experiments", json=SPEC | {"seed": 1}, headers=key).status_code == 409
    assert len(api.get("/experiments").json()["items"]) == 1


def test_pages_cover_every_experiment_once_newest_first(api):
    made = [api.post("/experiments", json=SPEC).json()["id"] for _ in range(5)]
    seen, params = [], {"limit": 2}
    while True:
        page = api.get("/experiments", params=params).json()
        seen += [item["id"] for item in page["items"]]
        if not page["next"]:
            break
        params["after"] = page["next"]
    assert seen == made[::-1]


def test_pause_resume_cancel_and_delete(api):
    path = f"/experiments/{api.post('/experiments', json=SPEC).json()['id']}"
    assert api.delete(path).status_code == 409
    states = [api.post(f"{path}/{verb}").json()["state"] for verb in ("pause", "pause", "resume", "cancel")]
    assert states == ["paused", "paused", "queued", "cancelled"]
    assert api.post(f"{path}/resume").status_code == 409
    assert json.loads(api.get(f"{path}/events").text.removeprefix("data:"))["state"] == "cancelled"
    assert "Now paused" in api.get(f"{path}/logs").text
    assert api.delete(path).status_code == 204
    assert [api.get(path + part).status_code for part in ("", "/trials", "/events", "/logs")] == [404] * 4


def test_cancelling_keeps_finished_trials_and_ends_the_rest(service, api):
    job = Job(service, api)
    first, second = job.declare()
    job.report(progress(first, [0.5, 0.6, 0.7]), progress(second, [0.1], "running"))
    api.post(f"/experiments/{job.id}/cancel")
    assert [trial["state"] for trial in job.trials()] == ["completed", "cancelled"]
    assert job.report(progress(second, [0.1, 0.2, 0.9])).status_code == 401


def test_a_full_queue_refuses(api, monkeypatch):
    monkeypatch.setattr(limits, "QUEUED_EXPERIMENTS", 2)
    assert [api.post("/experiments", json=SPEC).status_code for _ in range(3)] == [201, 201, 429]


def test_an_oversized_body_is_refused_with_or_without_a_length(api):
    body = b"#" * (limits.SPEC_BYTES + 1)
    for content in (body, iter([body])):
        reply = api.post("/experiments", content=content)
        assert reply.status_code == 413
        assert f"{limits.SPEC_BYTES:,}" in reply.json()["detail"]


@pytest.mark.parametrize("name", ["../up.py", "/etc/root.py", "a/../../up.py", "..\\up.py", "C:/up.py"])
def test_an_archive_may_not_leave_its_folder(api, name):
    assert api.post("/code", content=archive({name: ""})).status_code == 422


def test_an_archive_that_unpacks_too_large_is_refused(api, monkeypatch):
    monkeypatch.setattr(limits, "CODE_UNPACKED_BYTES", 1000)
    assert api.post("/code", content=archive({"a.py": "#" * 1001})).status_code == 413
    assert api.post("/code", content=b"no zip").status_code == 422


def test_nul_in_a_query_is_no_server_error(api):
    assert api.get("/experiments/a%00b").status_code in (404, 422)
    assert api.get("/experiments", params={"group": "a\0b"}).status_code in (200, 422)


def test_only_an_upload_that_no_experiment_names_expires(service, api, monkeypatch):
    used, unused = (api.post("/code", content=archive({name: ""})).json()["id"] for name in ("a.py", "b.py"))
    api.post("/experiments", json=SPEC, params={"code": used}).raise_for_status()
    api.post("/code", content=archive({"a.py": ""})).raise_for_status()
    leftovers.expire(service)
    assert service.files.code(unused).exists()
    monkeypatch.setattr(leftovers, "UNUSED_SECONDS", -1)
    leftovers.expire(service)
    assert [service.files.code(id).exists() for id in (used, unused)] == [True, False]


def test_an_environment_is_kept_only_while_its_experiment_can_go_on(service, api):
    paused, cancelled, retriable, done = jobs = [Job(service, api) for _ in range(4)]
    for job in jobs:
        service.environments.write(job.id, Environment("python", {"KEY": "secret"}))
    api.post(f"/experiments/{paused.id}/pause")
    api.post(f"/experiments/{cancelled.id}/cancel")
    retriable.report(progress(retriable.declare()[0], [0.5], "failed"), ending="succeeded")
    done.report(ending="succeeded")
    leftovers.expire(service)
    assert [bool(service.environments.read(job.id)) for job in jobs] == [True, False, True, False]


def test_a_project_that_is_a_home_keeps_its_own_files(service, monkeypatch):
    own = service.settings.home / "environments" / "maze.py"
    own.parent.mkdir()
    own.touch()
    monkeypatch.setattr(leftovers, "UNUSED_SECONDS", -1)
    leftovers.expire(service)
    assert own.exists()


def test_deleting_spares_an_upload_that_was_just_sent_again(service, api):
    job = Job(service, api, code={"a.py": ""})
    job.report(ending="succeeded")
    code = api.post("/code", content=archive({"a.py": ""})).json()["id"]
    api.delete(f"/experiments/{job.id}").raise_for_status()
    assert api.post("/experiments", json=SPEC, params={"code": code}).status_code == 201


def test_deleting_clears_the_cache_of_code_but_for_what_a_worker_holds(service, api):
    home = service.settings.home
    held = code_cache.hold(home, "held")
    for folder in (held, held.with_name("code-idle"), held.with_name("code-half.draft")):
        folder.mkdir()
        (folder / "mine.py").touch()
    path = f"/experiments/{api.post('/experiments', json=SPEC).json()['id']}"
    api.post(f"{path}/cancel")
    api.delete(path).raise_for_status()
    assert list(home.rglob("mine.py")) == [held / "mine.py"]


def test_the_first_releases_rows_outlive_the_migrations(database_url, tmp_path):
    released = shutil.copy(Path(__file__).parents[1] / "releases/0.1.0/theotune.db", tmp_path / "released.db")
    database, old = Database(database_url), MetaData()
    with database.transaction(write=True) as db, create_engine(sqlite_url(released)).connect() as source:
        config = Config(attributes={"connection": db})
        config.set_main_option("script_location", "theotune_service.storage:migrations")
        command.upgrade(config, "0001")
        old.reflect(source, only=list(metadata.tables.keys() & inspect(source).get_table_names()))
        before = {table: source.execute(table.select()).mappings().all() for table in old.sorted_tables}
        for table, rows in before.items():
            if rows:
                db.execute(table.insert(), rows)
    database.migrate()
    with database.transaction() as db:
        assert compare_metadata(MigrationContext.configure(db), metadata) == []
        assert {table: db.execute(table.select()).mappings().all() for table in before} == before
        assert [experiment.state for experiment in experiments.unmirrored(db)] == ["succeeded", "paused"]
    database.engine.dispose()
