"""A Ray head for this machine alone: on loopback, behind a token, and calling nobody."""

import os
import re
import secrets
import socket
import sys
from contextlib import ExitStack
from pathlib import Path

from theotune_service.embedded.child import Child
from theotune_service.embedded.environments import Environment
from theotune_spaces import folders

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",  # one report is sent even when they are disabled
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # listen on loopback only, on Linux too
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or under `uv run` Ray rebuilds the environment
}
# Besides these, a command's `Environment` has what Ray and users' code may see.
_SHARED = re.compile(r"RAY_(?!ADDRESS|AUTH_).*|\w+_VISIBLE_DEVICES|CUDA_DEVICE_ORDER|THEOTUNE_DATA_MIRROR")


class RayHead(Child):
    def __init__(self, home: Path) -> None:
        super().__init__(self._command, home / "logs" / "ray.log")
        self._home = home
        self._dashboard_port, self._port = _free_ports(2)
        self.address = f"http://127.0.0.1:{self._dashboard_port}"
        self.token = secrets.token_hex(32)
        self.environment = Environment.current()

    def _command(self, scratch: Path) -> tuple[list[str], dict[str, str]]:
        # This file in HOME is the only thing that keeps Ray from probing cloud metadata addresses.
        (scratch / "ray_bootstrap_config.yaml").write_text("{}")
        with folders.open_private(scratch / "token", "w") as file:
            file.write(self.token)
        environment = {name: value for name, value in os.environ.items() if _SHARED.fullmatch(name)}
        environment |= self.environment.variables
        environment |= QUIET | {
            "HOME": str(scratch),
            "THEOTUNE_HOME": str(self._home),
            "THEOTUNE_DATA": str(folders.data()),
            # Nobody reads Ray's own metrics and task events here, and they cost a little of every core.
            "RAY_enable_metrics_collection": "0",
            "RAY_task_events_report_interval_ms": "0",
            "REPORTER_UPDATE_INTERVAL_MS": "600000",
            "METRICS_RECORD_INTERVAL_S": "600",
            "RAY_prestart_worker_first_driver": "0",  # a process for each core, which no job would use
            # Short of memory, Ray would end workers until a twentieth of it is free, and the job with them.
            "RAY_max_kill_memory_buffer_bytes": str(10**8),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN_PATH": str(scratch / "token"),  # not by value: code may print its environment
        }
        options = {
            "node-ip-address": "127.0.0.1",
            "port": self._port,
            "include-dashboard": "true",  # or Ray would carry on without its Jobs API if that failed to start
            "dashboard-host": "127.0.0.1",
            "dashboard-port": self._dashboard_port,
            # Zero picks a free port, so that two stacks can share a machine.
            "dashboard-agent-listen-port": 0,
            "min-worker-port": 0,
            "max-worker-port": 0,
            "temp-dir": scratch / "ray",  # Ray opens it to everyone, so it lies within a closed folder
            "object-store-memory": 100 * 2**20,  # only small messages pass through it
        }
        if cpus := os.environ.get("THEOTUNE_CPUS"):
            options["num-cpus"] = cpus
        ray = [sys.executable, "-P", str(Path(__file__).with_name("ray_start.py"))]
        start = [*ray, "start", "--head", "--block", "--no-monitor"]
        return [*start, *(f"--{name}={value}" for name, value in options.items())], environment


def _free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        return [
            held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]
