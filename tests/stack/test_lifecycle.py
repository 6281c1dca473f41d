"""Starting and stopping the embedded stack, gently and not."""

import ipaddress
import json
import re
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from tests.stack.running import THEOTUNE, Stack, curves, environment, gated, living, theotune, until
from theotune import Client

pytestmark = pytest.mark.timeout(600)


def test_ctrl_c_and_kill_9_leave_no_process_and_lose_no_work(stack, code, gate, tmp_path):
    home = tmp_path / "home"
    (code / "spec.json").write_text(json.dumps(gated(gate, resources={"checkpoint_seconds": 1})))
    # From the folder that holds the user's workers.py, and in a process group of its own as under a shell.
    run = psutil.Popen(
        [*THEOTUNE, "run", "spec.json"], env=environment(home), cwd=code, start_new_session=True
    )
    until((home / "service.url").exists)
    client = Client((home / "service.url").read_text(), (home / "token").read_text())
    id = until(lambda: next(client.experiments(), None))["id"]
    until(lambda: client.experiment(id)["progress"]["states"].get("running") == 4)
    family = run.children(recursive=True)
    run.send_signal(signal.SIGINT)
    assert run.wait(120) == 1
    assert len(family) > 10
    assert living(family) == []
    paused = json.loads(theotune(home, "show", id, "--json").stdout)
    assert paused["state"] == "paused"

    with Stack(home) as second:
        second.client.resume(id)
        reached = paused["progress"]["epochs_spent"]
        until(lambda: sum(trial["checkpoint_epoch"] for trial in second.client.trials(id)) > reached)
        family = second.process.children(recursive=True)
        second.process.kill()
        until(lambda: not living(family), seconds=30)

    gate.unlink()
    with Stack(home) as third:
        assert third.client.wait(id)["progress"]["states"] == {"completed": 4}
        undisturbed = stack.finish(gated(gate), code=code)
        assert curves(third.client, id) == curves(stack.client, undisturbed["id"])
        mlflow, runs = third.mlflow_runs(id)
        assert [run.info.status for run in runs] == ["FINISHED"] * 5
        for trial in third.client.trials(id):
            assert len(mlflow.get_metric_history(trial["mlflow_run_id"], "validation")) == 150


def test_two_commands_at_once_on_an_empty_home_both_work(tmp_path):
    commands = []
    for epochs in (1, 2):
        spec = tmp_path / f"{epochs}.json"
        spec.write_text(
            json.dumps({"task": {"name": "digits", "epochs": epochs}, "optimizers": {"sgd": {"lr": 0.1}}})
        )
        command = [*THEOTUNE, "run", spec, "--json"]
        commands.append(subprocess.Popen(command, env=environment(tmp_path / "home"), stdout=subprocess.PIPE))
    for command in commands:
        assert json.loads(command.communicate()[0])["rows"][0]["test"]["n"] == 5
        assert command.returncode == 0


INSIDE = """
import sys, pathlib, httpx, psutil
from tests.stack.running import Stack
with Stack(pathlib.Path(sys.argv[1])) as stack:
    spec = {"task": {"name": "digits", "epochs": 1}, "optimizers": {"adabelief": {"lr": 0.01}}}
    stack.mlflow_runs(stack.finish(spec)["id"])
    page = httpx.get(stack.url + "/mlflow/", headers={"Authorization": "Bearer " + stack.token}, timeout=150)
    assert "MLflow" in page.text
    print(*{found.laddr.ip for found in psutil.net_connections() if found.status == "LISTEN"})
"""


def test_the_stack_listens_and_connects_on_loopback_alone(tmp_path):
    """In a network of its own that has only loopback, so a stray attempt is seen but goes nowhere."""
    isolated = ["unshare", "--map-root-user", "--net"]
    if (
        not all(map(shutil.which, ("strace", "unshare", "ip")))
        or subprocess.run([*isolated, "true"]).returncode
    ):
        pytest.skip("needs strace, ip and the right to make a network namespace")
    trace = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect,sendto,sendmsg,sendmmsg", "-s0"]
    script = [*trace, "-o", tmp_path / "trace", sys.executable, "-c", INSIDE, tmp_path]
    command = [*isolated, "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *script]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    contacted = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', (tmp_path / "trace").read_text()))
    assert contacted
    for text in contacted | set(done.stdout.split()):
        address = ipaddress.ip_address(text)
        assert (getattr(address, "ipv4_mapped", None) or address).is_loopback, text
    assert "htons(53)" not in (tmp_path / "trace").read_text()  # nor is any name looked up
