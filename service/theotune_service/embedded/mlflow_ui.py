"""MLflow's server for the store in our home. It is on a private socket: the proxy is its only door."""

import asyncio
import os
import sys
import threading
from pathlib import Path

import httpx

from theotune_service.embedded.child import Child
from theotune_service.errors import Unavailable
from theotune_service.mirror.store import QUIET
from theotune_service.settings import Settings

_START_SECONDS = 120


class MlflowUi(Child):
    """Started by the first request for it: a search alone never pays for it."""

    def __init__(self, settings: Settings, store_ready: threading.Event) -> None:
        super().__init__(self._command, settings.home / "logs" / "mlflow.log")
        self._settings = settings
        self._store_ready = store_ready
        self._clients: dict[Path, httpx.AsyncClient] = {}

    async def client(self) -> httpx.AsyncClient:
        for _ in range(_START_SECONDS * 10):
            if self._store_ready.is_set():  # or the server would race the mirror to make the schema
                self.ensure_running()
                if (socket := self.scratch / "mlflow.sock").exists():
                    if socket not in self._clients:
                        transport = httpx.AsyncHTTPTransport(uds=str(socket))
                        self._clients = {
                            socket: httpx.AsyncClient(
                                transport=transport, base_url="http://localhost/mlflow", timeout=120
                            )
                        }
                    return self._clients[socket]
            await asyncio.sleep(0.1)
        raise Unavailable(f"MLflow did not start. Its log is {self.log}.")

    def _command(self, scratch: Path) -> tuple[list[str], dict[str, str]]:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("MLFLOW_")}
        environment |= QUIET | {
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
            "MLFLOW_ENABLE_AI_GATEWAY": "false",
            "PATH": str(scratch),  # with `docker` in sight it would contact the daemon
        }
        return [
            *(sys.executable, "-P", "-m", "mlflow", "server", "--workers=1", "--static-prefix=/mlflow"),
            f"--backend-store-uri={self._settings.mlflow_store}",
            f"--default-artifact-root={self._settings.mlflow_artifacts.as_uri()}",
            "--no-serve-artifacts",
            f"--uvicorn-opts=--uds {scratch / 'mlflow.sock'} --no-access-log",
        ], environment
