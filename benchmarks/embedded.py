"""A `theotune serve` of its own for a benchmark, on an empty home so that nothing is reused."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from theotune import Client

THEOTUNE = str(Path(sys.executable).with_name("theotune"))


@contextmanager
def empty_home() -> Iterator[dict[str, str]]:
    """The environment for a command."""
    with tempfile.TemporaryDirectory() as home:
        elsewhere = ("THEOTUNE_URL", "THEOTUNE_TOKEN", "THEOTUNE_DATABASE_URL", "THEOTUNE_RAY_ADDRESS")
        kept = {
            name: value
            for name, value in os.environ.items()
            if name not in (*elsewhere, "MLFLOW_TRACKING_URI")
        }
        yield kept | {"THEOTUNE_HOME": home}


@contextmanager
def warm_service(environment: dict[str, str], quiet: bool = True) -> Iterator[tuple[Client, psutil.Process]]:
    """A service that is ready and, with `quiet`, has also finished loading its workers."""
    home = Path(environment["THEOTUNE_HOME"])
    (home / "service.url").unlink(missing_ok=True)
    process = psutil.Popen([THEOTUNE, "serve", "--port", "0"], env=environment, stderr=subprocess.DEVNULL)
    try:
        while not (home / "service.url").exists():
            time.sleep(0.1)
        client = Client((home / "service.url").read_text(), (home / "token").read_text())
        while not client.request("GET", "/cluster")["nodes"]:
            time.sleep(0.1)
        if quiet:
            settle()
        yield client, process
    finally:
        process.terminate()
        process.wait()


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def settle() -> None:
    """Waits until the machine has been nearly idle for three seconds."""
    deadline, quiet = time.monotonic() + 120, 0
    while quiet < 3:
        quiet = quiet + 1 if psutil.cpu_percent(1) * os.cpu_count() < 35 else 0
        if time.monotonic() > deadline:
            sys.exit("The machine is busy. Run benchmarks while nothing else runs.")


def finish(client: Client, id: str) -> None:
    """Waits until an experiment has succeeded and all of it is in MLflow."""
    if client.wait(id)["state"] != "succeeded":
        sys.exit(client.logs(id))
    while not client.experiment(id)["mirrored"]:
        time.sleep(0.05)
