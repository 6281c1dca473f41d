"""Homes with awkward names or loose modes, and where their token may go."""

import json
import shutil
import socket
import stat
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from theotune import Client, ServiceError, address, stack
from theotune_service.server import serve
from theotune_service.settings import Settings

RELEASE = Path(__file__).parents[1] / "releases" / "0.1.0"


@pytest.fixture
def use(monkeypatch):
    def use(home):
        monkeypatch.setenv("THEOTUNE_HOME", str(home))
        return home

    return use


def names():
    with stack.reader() as client:
        return [experiment["name"] for experiment in client.experiments()]


@contextmanager
def own_service():
    """This home's service without Ray, advertised as `theotune serve` does it."""
    listener = socket.create_server(("127.0.0.1", 0))
    with (
        serve(Settings.from_environment(), listener, train=False) as running,
        address.advertised(address.LocalService(running.url)),
    ):
        yield running


@contextmanager
def another_program():
    """A server on loopback, and the credentials that it has been sent."""
    heard = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(self.headers["Authorization"])
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", heard
        server.shutdown()


def test_every_home_has_a_database_of_its_own(tmp_path, use):
    homes = ["h?a", "h?b", "a b", "a%20b", "a%2520b", "c#d", "100%", "é'\"$x;@:{y}"]
    for name in homes:
        use(tmp_path / name)
        with stack.reader() as client:
            client.submit("toy", name=name)
        assert names() == [name]
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(homes)


@pytest.mark.parametrize(("name", "misread"), [("h?a", "h"), ("a%20b", "a b/theotune.db")])
def test_what_the_first_release_stored_outside_such_a_home_is_brought_in(tmp_path, use, name, misread):
    home = use(shutil.copytree(RELEASE, tmp_path / name))
    (home / "token").write_text("made by that release")
    (tmp_path / misread).parent.mkdir(exist_ok=True)
    (home / "theotune.db").rename(tmp_path / misread)
    assert names() == ["paused", "succeeded"]
    with stack.reader() as client:
        finished = next(client.experiments(state="succeeded"))["id"]
        [trial] = client.leaderboard(finished)["rows"][0]["trial_ids"]
        assert client.download_model(trial, tmp_path / "model.pt").stat().st_size
        client.delete(finished)
    assert names() == ["paused"]


def test_a_new_home_takes_nothing_from_where_the_first_release_would_have_looked(tmp_path, use):
    shutil.copy(RELEASE / "theotune.db", tmp_path / "h")
    use(tmp_path / "h?new")
    assert names() == names() == []


def test_a_folder_with_other_things_keeps_its_mode_and_closes_only_our_state(tmp_path, use):
    home = use(shutil.copytree(RELEASE, tmp_path / "project"))
    (home / "notes.txt").touch()
    for path in (home, *home.rglob("*")):
        path.chmod(0o755)
    with own_service(), address.sole_service():
        Client().submit("toy")
        open_to_others = {path.name for path in (home, *home.iterdir()) if path.stat().st_mode & 0o077}
    assert open_to_others == {"project", "notes.txt"}

    (home / "notes.txt").unlink()
    assert len(names()) == 3
    assert stat.S_IMODE(home.stat().st_mode) == 0o700


def test_the_token_goes_to_this_homes_service_and_to_no_other_on_loopback(tmp_path, use, monkeypatch):
    use(tmp_path)
    with own_service() as ours, another_program() as (theirs, heard):
        for url in (ours.url, f"{ours.url}/", ours.url.replace("http://127.0.0.1", "localhost")):
            monkeypatch.setenv("THEOTUNE_URL", url)
            assert (Client().url, list(Client().experiments())) == (ours.url, [])
        for url in (theirs, theirs.replace("127.0.0.1", "localhost")):
            monkeypatch.setenv("THEOTUNE_URL", url)
            for call in (lambda client: client.experiment("x"), Client.login_link):
                with pytest.raises(ServiceError, match="THEOTUNE_TOKEN"):
                    call(Client())
        assert heard == []

        monkeypatch.setenv("THEOTUNE_TOKEN", "meant for it")
        with pytest.raises(ServiceError, match="404"):
            Client().experiment("x")
        assert heard == ["Bearer meant for it"]


def test_a_program_that_follows_the_service_on_its_port_gets_no_token(tmp_path, use):
    use(tmp_path)
    (tmp_path / "token").write_text("secret")
    with another_program() as (url, heard):
        with address.advertised(address.LocalService(url)):
            client = Client()
            assert client.token == "secret"
        with pytest.raises(ServiceError) as refused:
            client.experiment("x")
    assert (heard, refused.value.temporary) == ([], True)


def test_an_event_stream_ends_with_its_token(tmp_path, use):
    use(tmp_path)
    with own_service() as running:
        owner = Client()
        id = owner.submit("toy")["id"]
        guest = Client(running.url, owner.request("POST", "/tokens", name="guest", write=False)["token"])
        changes = guest.watch(id)
        assert next(changes)["state"] == "queued"
        owner.request("DELETE", "/tokens/guest")
        owner.request("POST", "/tokens", name="guest")  # the name is someone else's now
        owner.pause(id)
        with pytest.raises(ServiceError, match="revoked"):
            next(changes)


def test_a_request_that_is_held_open_past_its_tokens_revocation_is_refused(tmp_path, use):
    use(tmp_path)
    with own_service() as running:
        owner = Client()
        token = owner.request("POST", "/tokens", name="guest")["token"]
        spec = json.dumps({"extends": "toy"}).encode()
        head = f"Authorization: Bearer {token}\r\nContent-Length: {len(spec)}\r\nExpect: 100-continue"
        with socket.create_connection(("127.0.0.1", int(running.url.rpartition(":")[2]))) as connection:
            connection.sendall(f"POST /api/v1/experiments HTTP/1.1\r\nHost: x\r\n{head}\r\n\r\n".encode())
            assert connection.recv(1000).startswith(b"HTTP/1.1 100")
            owner.request("DELETE", "/tokens/guest")
            connection.sendall(spec)
            assert connection.recv(1000).startswith(b"HTTP/1.1 401")
        assert list(owner.experiments()) == []
