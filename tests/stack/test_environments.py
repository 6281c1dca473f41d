"""Whose environment trains an experiment, who else can see it, and what is left of it after `delete`."""

import json
import os
import re
import signal
import sqlite3
import subprocess
import sysconfig
import venv
from contextlib import closing, suppress
from pathlib import Path

import httpx
import psutil
import pytest

from tests.stack.running import THEOTUNE, environment, gated, theotune, until
from theotune import Client
from theotune_service.storage.tokens import digest

pytestmark = pytest.mark.timeout(600)

PRIVATE = b"a private word"
MODULE = f"""
import os, sys
import torch
from theotune import Task
import beside  # on PYTHONPATH, and not uploaded

print({PRIVATE.decode()!r}, sys.prefix, beside.NAME, os.environ.get("PGD_STEPS"), "STRAY" in os.environ)
inputs, width = torch.randn(200, 4), int(os.environ["WIDTH"])
task = Task(model=lambda: torch.nn.Linear(4, width), train=(inputs, inputs[:, :2].argmax(1)))
"""


class Project:
    """A user's folder, with a virtual environment and a `PYTHONPATH` of its own."""

    def __init__(self, folder):
        self.folder, self.prefix = folder, folder / "env"
        venv.create(self.prefix, symlinks=True)
        packages = Path(sysconfig.get_path("purelib", vars={"base": self.prefix}))
        (packages / "ours.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})")
        spec = {"task": {"name": "mine:task", "epochs": 2}, "optimizers": {"sgd": {"lr": 0.1}}, "confirm": 1}
        files = {"code/mine.py": MODULE, "code/spec.json": json.dumps(spec), "lib/beside.py": "NAME = 'lib'"}
        for name, text in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text)

    def run(self, home):
        command = [
            self.prefix / "bin" / "python",
            *THEOTUNE[1:],
            "run",
            "code/spec.json",
            "--fresh",
            "--json",
        ]
        variables = environment(home, WIDTH="64", PYTHONPATH="lib", PGD_STEPS="7", KEY=PRIVATE.decode())
        del variables["STRAY"]
        output = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        return psutil.Popen(command, env=variables, cwd=self.folder, **output)

    def assert_trained_here(self, home, said):
        id = re.search(r"^Experiment (\w+):", said, re.MULTILINE)[1]
        assert json.loads(theotune(home, "show", id, "--json").stdout)["facts"]["parameters"] == 5 * 64
        assert f"{self.prefix} lib 7 False" in theotune(home, "logs", id).stdout
        return id


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


def holding(word, *folders):
    """The files that have these bytes in them."""
    found = []
    for path in (path for folder in folders for path in folder.rglob("*")):
        with suppress(FileNotFoundError):
            found += [path] if path.is_file() and word in path.read_bytes() else []
    return found


def scratch_of(process):
    """The folder of a command's Ray."""
    keeper = next(child for child in process.children() if "--head" in child.cmdline())
    return Path(keeper.cwd())


def command_lines(process):
    lines = []
    for child in process.children(recursive=True):
        with suppress(psutil.Error):
            lines.append(" ".join(child.cmdline()))
    return "\n".join(lines)


def test_commands_on_one_home_take_turns_each_in_its_own_environment(project, code, gate, tmp_path):
    home = tmp_path / "a home?x=%20#é"
    old = theotune(home, "submit", "digits").stdout.strip()
    (code / "spec.json").write_text(json.dumps(gated(gate)))
    first = psutil.Popen(
        [*THEOTUNE, "run", code / "spec.json"],
        env=environment(home, WIDTH="2"),
        stderr=subprocess.PIPE,
        text=True,
    )
    second = None
    try:
        first_id = re.match(r"Experiment (\w+):", first.stderr.readline())[1]
        assert f"Left waiting, unfinished: {old}" in first.stderr.readline()
        second = project.run(home)
        assert f"Waiting: another command is training experiment {first_id}" in second.stderr.readline()
        (project.folder / "code" / "mine.py").write_text("raise SystemExit('edited while it waited')")

        client = Client((home / "service.url").read_text(), (home / "token").read_text())
        until(lambda: client.experiment(first_id)["progress"]["states"].get("running") == 4)
        assert client.experiment(first_id)["slots"] == 2
        client.pause(first_id)
        assert first.wait(120) == 1
        said = second.stderr.read()
        assert second.wait() == 0, said
    finally:
        for command in filter(None, (first, second)):
            with suppress(psutil.NoSuchProcess):
                command.send_signal(signal.SIGKILL)

    id = project.assert_trained_here(home, said)
    listed = {found["id"]: found for found in json.loads(theotune(home, "list", "--json").stdout)}
    assert (listed[old]["state"], listed[old]["started_at"]) == ("queued", None)
    assert (listed[id]["mirrored"], listed[id]["mlflow_error"]) == (True, None)
    with closing(sqlite3.connect(home / "theotune.db")) as db:
        query = "SELECT checkpoint_epoch = epochs_done, epochs_done > 0 FROM trials WHERE experiment_id = ?"
        assert db.execute(query, [first_id]).fetchall() == [(1, 1)] * 4
    assert list((home / "mlflow" / "artifacts" / id).rglob("*.pt"))
    assert {path.name for path in tmp_path.iterdir()} == {home.name, "project", "code", "gate"}

    assert holding(PRIVATE, home)
    theotune(home, "delete", id)
    assert holding(PRIVATE, home) == list(home.rglob(f"*{id}*")) == []


def test_a_running_service_trains_in_the_commands_environment_and_keeps_nothing_deleted(stack, project):
    run, seen = project.run(stack.home), ""
    while run.poll() is None:
        seen += command_lines(stack.process)
    said = run.stderr.read()
    assert run.returncode == 0, said
    assert "in the environment that it was submitted from" in said
    id = project.assert_trained_here(stack.home, said)
    assert "search.entry" in seen
    assert PRIVATE.decode() not in seen

    places = stack.home, scratch_of(stack.process)
    assert all(holding(PRIVATE, place) for place in places)
    stack.client.delete(id)
    until(lambda: not holding(PRIVATE, *places), seconds=90)
    assert stack.finish({"task": "toy", "optimizers": {"sgd": {"lr": 1e-9}}, "confirm": 0, "reuse": False})


@pytest.mark.skipif(os.getuid() != 0, reason="needs root, to act as a second user")
def test_another_local_user_gets_no_token_no_log_and_no_jobs_code(stack, code, gate):
    id = stack.client.submit(gated(gate), code=code)["id"]
    until(lambda: stack.client.experiment(id)["progress"]["states"].get("running"))
    try:
        scratch, lines = scratch_of(stack.process), command_lines(stack.process)
        with closing(sqlite3.connect(stack.home / "theotune.db")) as db:
            hashes = {
                hash for row in db.execute("SELECT code_hash, credential_hash FROM attempts") for hash in row
            }
        assert hashes
        assert not hashes & set(map(digest, re.findall(r"[\w-]{20,}", lines)))
        assert (scratch / "token").read_text() not in lines

        files = [path for path in scratch.rglob("*") if path.is_file()]
        assert any("job-driver" in path.name for path in files)
        readable = 'for file; do [ -r "$file" ] && echo "$file"; done'
        probe = ["sh", "-c", readable, "sh", "/bin/sh", *files]
        as_nobody = subprocess.run(
            probe, user="nobody", group=65534, extra_groups=[], capture_output=True, cwd="/"
        )
        assert as_nobody.stdout == b"/bin/sh\n"

        family = {process.pid for process in stack.process.children(recursive=True)}
        listening = {
            c.laddr.port for c in psutil.net_connections() if c.status == "LISTEN" and c.pid in family
        }
        statuses = set()
        for port in listening:
            for path in ("/logs/", "/api/jobs/", "/api/v0/logs"):
                with suppress(httpx.TransportError):  # most speak gRPC
                    statuses.add(
                        httpx.get(f"http://127.0.0.1:{port}{path}", timeout=2, trust_env=False).status_code
                    )
        assert statuses == {401}
    finally:
        stack.client.cancel(id)
