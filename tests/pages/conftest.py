"""A service that trains nothing, to fill with synthetic results, and a browser that stays on loopback."""

import shutil

import pytest
from fastapi.testclient import TestClient

from theotune_service.app import create_app
from theotune_service.context import Context
from theotune_service.settings import Settings, sqlite_url
from theotune_service.storage import tokens

WRITER, READER = "the-writers-secret", "the-readers-secret"


@pytest.fixture
def idle_service(tmp_path):
    service = Context.open(Settings(home=tmp_path, database_url=sqlite_url(tmp_path / "theotune.db")))
    service.database.migrate()
    with service.database.transaction(write=True) as db:
        tokens.store(db, "owner", WRITER, write=True)
        tokens.store(db, "reader", READER, write=False)
    yield service
    service.database.engine.dispose()


@pytest.fixture
def web(idle_service):
    return TestClient(create_app(idle_service), headers={"Authorization": f"Bearer {WRITER}"})


@pytest.fixture(scope="module")
def chromium():
    path = shutil.which("chromium")
    if path is None:
        pytest.skip("needs `chromium` on the PATH")
    from playwright.sync_api import sync_playwright

    only_loopback = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=only_loopback)


@pytest.fixture
def tab(chromium):
    """A page. `tab.complaints` collects script errors and all that the content policy blocked."""
    from playwright.sync_api import expect

    expect.set_options(timeout=90_000)
    with chromium.new_context(viewport={"width": 1280, "height": 900}) as context:
        page = context.new_page()
        page.set_default_timeout(90_000)
        page.complaints = []
        page.on("pageerror", lambda error: page.complaints.append(str(error)))
        page.on("console", lambda said: "Security Policy" in said.text and page.complaints.append(said.text))
        yield page
