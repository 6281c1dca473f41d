"""Driving the shipped compose files, each time as a project of its own."""

import json
import os
import secrets
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path

import httpx

from theotune.client import Client, ServiceError

ROOT = Path(__file__).parents[2]
SEALED = ("docker-compose.yml", "tests/containers/sealed.yml")
_STAND_INS = {
    "THEOTUNE_PYTHON_IMAGE": "theotune-stand-in/python",
    "THEOTUNE_POSTGRES_IMAGE": "theotune-stand-in/postgres",
}


def run(*command, env=None, check=True):
    result = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, input="")
    assert not (check and result.returncode), f"{command} failed:\n{result.stdout}\n{result.stderr[-1500:]}"
    return result


def until(condition, what, seconds=300):
    """The first true value of `condition`. A service that is away counts as not yet."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(ServiceError, httpx.HTTPError):
            if value := condition():
                return value
        time.sleep(0.5)
    raise AssertionError(f"Gave up waiting for {what}.")


class Project:
    def __init__(self, *files, **variables):
        self.name = f"theotune-test-{secrets.token_hex(3)}"
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        ours = ("THEOTUNE_", "COMPOSE_", "RAY_", "MLFLOW_")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        self.env |= _STAND_INS if os.environ.get("CONTAINER_STAND_INS") == "1" else {}
        self.env |= {
            "COMPOSE_PROJECT_NAME": self.name,
            "COMPOSE_FILE": os.pathsep.join(files),
            "COMPOSE_DISABLE_ENV_FILE": "1",
            "THEOTUNE_IMAGE": "theotune-test",
            "THEOTUNE_PORT": str(self.port),
            "THEOTUNE_CPUS": "1",
            **variables,
        }

    def compose(self, *arguments):
        return run("docker", "compose", *arguments, env=self.env).stdout.strip()

    def up(self):
        self.compose("up", "--detach", "--wait", "--wait-timeout=400")

    def execute(self, service, *command):
        return self.compose("exec", "-T", service, *command)

    def containers(self, *services):
        """What `docker inspect` says of the running containers."""
        return json.loads(run("docker", "inspect", *self.compose("ps", "--quiet", *services).split()).stdout)

    def workers(self):
        """The workers' containers, by the name that trials record as their node."""
        return {worker["Config"]["Hostname"]: worker for worker in self.containers("worker")}

    @cached_property
    def client(self):
        return Client(f"http://127.0.0.1:{self.port}", self.execute("service", "theotune", "token"))

    @cached_property
    def web(self):
        """For the pages and MLflow, which are not under /api/v1."""
        headers = {"Authorization": f"Bearer {self.client.token}"}
        return httpx.Client(base_url=self.client.url, headers=headers, timeout=60, trust_env=False)


@contextmanager
def project(*files, **variables):
    """A project that leaves no container, network or volume behind."""
    _build()
    made = Project(*files, **variables)
    try:
        yield made
    finally:
        print(made.compose("logs", "--tail=40"))  # pytest shows it after a failure
        made.compose("down", "--volumes", "--timeout=0")


@cache
def _build():
    """What `docker compose build` runs. Compose itself refuses conda-forge's Buildx, which has no version."""
    run("docker", "buildx", "bake", "--file=docker-compose.yml", "--load", env=Project().env)
