import html
import re
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
from sqlalchemy import event

from tests.pages.conftest import READER
from tests.verdict.synthetic import NASTY, store
from theotune_service.storage import experiments

SGD, ADAM = {"optimizers": {"sgd": {}}}, {"optimizers": {"adam": {}}}


def test_clients_share_one_computation_until_the_experiment_changes(idle_service):
    database, standings = idle_service.database, idle_service.standings
    experiment, reads = store(database, SGD, "running"), []
    event.listen(database.engine, "before_cursor_execute", lambda *call: reads.append(call[2]))
    with ThreadPoolExecutor(20) as clients:
        boards = list(clients.map(standings.of_experiment, [experiment] * 20))
    assert sum("FROM trials" in statement for statement in reads) == 1
    assert all(board.provisional for board in boards)
    with database.transaction(write=True) as db:
        experiment = experiments.move(db, experiment.id, "succeeded")
    assert not standings.of_experiment(experiment).provisional


def test_a_pooled_leaderboard_follows_its_experiments_and_takes_no_others(idle_service, web):
    def optimizers():
        return {row["optimizer"] for row in web.get("/api/v1/leaderboards/key").json()["rows"]}

    first = store(idle_service.database, SGD)
    store(idle_service.database, {"optimizers": {"rmsprop": {}}}, comparison="other")
    second = store(idle_service.database, ADAM, "running")
    assert optimizers() == {"sgd"}
    with idle_service.database.transaction(write=True) as db:
        experiments.move(db, second.id, "succeeded")
    assert optimizers() == {"sgd", "adam"}
    listed = web.get("/api/v1/leaderboards").json()["items"]
    assert [(item["key"], len(item["experiments"])) for item in listed] == [("key", 2), ("other", 1)]
    web.delete(f"/api/v1/experiments/{first.id}")
    assert optimizers() == {"adam"}


def test_an_empty_pooled_leaderboard_follows_the_state_of_its_experiment(idle_service, web):
    only = store(idle_service.database, SGD, "running")
    assert "is running" in web.get("/api/v1/leaderboards/key").json()["notes"][0]
    with idle_service.database.transaction(write=True) as db:
        experiments.move(db, only.id, "cancelled")
    assert "was cancelled" in web.get("/api/v1/leaderboards/key").json()["notes"][0]


def test_a_group_is_found_by_any_name_and_holds_only_its_own(idle_service, web):
    store(idle_service.database, SGD | {"group": NASTY})
    store(idle_service.database, SGD | {"group": NASTY, "task": "toy"}, comparison="other")
    store(idle_service.database, SGD | {"group": NASTY}, "queued")
    store(idle_service.database, ADAM)
    assert web.get("/api/v1/groups").json() == {"items": [NASTY]}
    group = web.get(f"/api/v1/groups/{quote(NASTY, safe='')}").json()
    assert (group["name"], [task["title"] for task in group["tasks"]]) == (NASTY, ["digits", "toy"])
    assert [(row["optimizer"], row["mean_rank"]) for row in group["rows"]] == [("sgd", 1)]


def test_the_analysis_finds_that_only_the_rate_matters(idle_service, web):
    analysis = web.get(f"/api/v1/experiments/{store(idle_service.database, ADAM).id}/analysis").json()
    (adam,) = analysis["optimizers"]
    assert adam["importance"]["lr"] > 0.8
    assert (len(adam["budget"]), len(adam["validation"]), adam["epochs_to_target"]["n"]) == (15, 6, 5)


@pytest.mark.parametrize("path", ["experiments/x", "leaderboards/x", "groups/x"])
def test_what_is_missing_is_a_problem_for_programs_and_a_page_for_people(web, path):
    for prefix, media_type in (("/api/v1/", "application/problem+json"), ("/", "text/html")):
        reply = web.get(prefix + path)
        assert (reply.status_code, reply.headers["content-type"].split(";")[0]) == (404, media_type)


@pytest.mark.parametrize("state", ["queued", "running", "paused", "succeeded", "failed", "cancelled"])
def test_every_page_keeps_names_as_text_under_a_strict_policy(idle_service, web, state):
    spec = {"name": NASTY, "group": NASTY, "optimizers": {NASTY: {"use": "sgd"}, "adam": {"lr": 1}}}
    id = store(idle_service.database, spec, state).id
    paths = [
        "/",
        f"/experiments/{id}",
        f"/new?like={id}",
        "/leaderboards",
        f"/groups/{quote(NASTY, safe='')}",
    ]
    for path in paths + ["/leaderboards/key"] * (state == "succeeded"):
        reply = web.get(path)
        assert reply.status_code == 200
        assert "<b>" not in reply.text and "&lt;b&gt;" in reply.text
        policy = reply.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy


def test_paging_through_a_filter_shows_each_trial_once(idle_service, web):
    space = {"lr": {"min": 1e-3, "max": 0.9, "log": True}}
    spec = {"optimizers": {"sgd": space, "adam": space}, "search": {"trials": 120}}
    address = f"/experiments/{store(idle_service.database, spec).id}"
    query, seen = "?optimizer=adam&state=&phase=search", []
    while query:
        table = web.get(address + query).text.partition('id="trial-list"')[2]
        seen += re.findall(r'<td class="name">(\w+)</td>\s*<td class="setting">(.*?)</td>', table)
        link = re.search(r'href="([^"#]+)#trials" rel="next"', table)
        query = link and html.unescape(link[1])
    assert len(seen) == 120 and {name for name, _ in seen} == {"Adam"}


def test_a_reader_gets_no_buttons_and_a_stranger_only_the_login_form(idle_service, web):
    address = f"/experiments/{store(idle_service.database, SGD, 'running').id}"
    assert "data-post" in web.get(address).text
    assert "data-post" not in web.get(address, headers={"Authorization": f"Bearer {READER}"}).text
    refused = web.get(address, headers={"Authorization": ""})
    assert refused.status_code == 401
    assert 'action="/login"' in refused.text and "synthetic" not in refused.text
