"""The pages' script, in Chromium, against a service that queues but does not train."""

import threading
import time

import pytest
import uvicorn
from playwright.sync_api import expect

from tests.pages.conftest import WRITER
from tests.verdict.synthetic import NASTY, store
from theotune_service.app import create_app
from theotune_service.storage import experiments
from theotune_spaces.presets import preset_text


@pytest.fixture
def site(idle_service, tab):
    """The service's address, with the tab logged in through the form."""
    server = uvicorn.Server(uvicorn.Config(create_app(idle_service), port=0, log_config=None))
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        while thread.is_alive() and not server.started:
            time.sleep(0.02)
        address = "http://{}:{}".format(*server.servers[0].sockets[0].getsockname())
        tab.goto(address)
        tab.get_by_label("Token").fill(WRITER)
        tab.get_by_role("button", name="Log in").click()
        expect(tab.get_by_text("No experiments yet")).to_be_visible()
        yield address
        tab.goto("about:blank")
    finally:
        server.should_exit = True
        thread.join()
    assert tab.complaints == []


def test_the_form_shows_mistakes_and_plans_and_then_submits(site, tab):
    tab.goto(f"{site}/new")
    tab.select_option("#preset", "toy")
    expect(tab.locator("#spec")).to_have_value(preset_text("toy"))
    tab.fill("#spec", "task: digts\noptimizers: {adam: {<b>: 1}}")
    tab.get_by_role("button", name="Submit").click()
    expect(tab.locator("#outcome li")).to_have_count(2)
    expect(tab.locator("#outcome")).to_contain_text("digits")
    expect(tab.locator("#outcome")).to_contain_text("<b>")

    tab.fill("#spec", f"name: '{NASTY}'\ntask: digits\noptimizers: {{theopoula: {{λ: [0.1, 1e-2]}}}}")
    tab.get_by_role("button", name="Check the plan").click()
    expect(tab.locator("#outcome")).to_contain_text("Search trials: 2. Confirmation trials: 10.")
    tab.get_by_role("button", name="Submit").click()
    expect(tab.locator("h1")).to_have_text(NASTY)

    tab.on("dialog", lambda dialog: dialog.accept())
    for button, state in (("Pause", "paused"), ("Resume", "queued"), ("Cancel", "cancelled")):
        tab.get_by_role("button", name=button).click()
        expect(tab.locator("#status .state")).to_have_text(state)
    tab.get_by_role("link", name="Edit and run again").click()
    tab.get_by_role("button", name="Submit").click()
    expect(tab.locator("#status .state")).to_have_text("queued")
    expect(tab.locator("h1")).to_have_text(NASTY)


def test_pages_follow_the_service_without_reloading(idle_service, site, tab):
    spec = {"name": "watched", "group": NASTY, "optimizers": {"sgd": {"lr": 0.03}, "adam": {"lr": 0.3}}}
    id = store(idle_service.database, spec, "running").id
    tab.get_by_role("link", name="watched").click()
    expect(tab.locator(".verdict")).to_contain_text("So far")
    tab.evaluate("window.stayed = true")
    with idle_service.database.transaction(write=True) as db:
        revision = experiments.move(db, id, "succeeded").revision
    expect(tab.locator(".verdict")).to_contain_text("SGD wins")
    figure = tab.locator("#figure-scores img")
    expect(figure).to_have_attribute("src", f"/experiments/{id}/figures/scores.svg?v={revision}")
    assert figure.evaluate("(image) => image.naturalWidth") > 0
    assert tab.evaluate("window.stayed")
    tab.get_by_role("link", name=f"Group {NASTY}").click()
    expect(tab.locator("#group tbody th")).to_have_text(["SGD", "Adam"])
