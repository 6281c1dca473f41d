"""Ray's REST API. Ray's own client has no timeout, and importing it would slow every start."""

import re
from contextlib import suppress
from typing import Any

import httpx
from click import unstyle
from pydantic import BaseModel

from theotune_service.errors import Unavailable

_OUTPUT_BYTES = 1_000_000
_OUTPUT_LINES = 50_000
_UNDER_WAY = ("PENDING", "RUNNING")
_CHATTER = re.compile("Running entrypoint for job|Runtime env is setting up")


class Node(BaseModel):
    address: str
    cpus: int
    gpus: int


class Job(BaseModel):
    submission_id: str | None
    job_id: str | None
    """Ray's own id, once the job has connected."""
    entrypoint: str
    status: str

    @property
    def over(self) -> bool:
        return self.status not in _UNDER_WAY


class Cluster:
    """Every method but `output` raises `Unavailable` when Ray does not answer."""

    def __init__(self, address: str, token: str | None) -> None:
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._http = httpx.Client(base_url=address, headers=headers, timeout=15, trust_env=False)

    def nodes(self) -> list[Node]:
        alive = {"filter_keys": "state", "filter_predicates": "=", "filter_values": "ALIVE", "limit": 10_000}
        listed = self._call("GET", "/api/v0/nodes", params=alive)["data"]["result"]["result"]
        resources = sorted(
            ((node["node_ip"], node["resources_total"]) for node in listed), key=lambda n: n[0]
        )
        return [Node(address=ip, cpus=has.get("CPU", 0), gpus=has.get("GPU", 0)) for ip, has in resources]

    def submit(self, id: str, command: str, code: str | None = None, python: str | None = None) -> None:
        """Starts a job. `code` reaches it by no command line; `python` starts its workers."""
        job = {
            "submission_id": id,
            "entrypoint": command,
            "metadata": {"code": code} if code else None,
            "runtime_env": {"py_executable": python} if python else None,
        }
        self._call("POST", "/api/jobs/", json=job)

    def jobs(self) -> list[Job]:
        return [Job.model_validate(job) for job in self._call("GET", "/api/jobs/") or []]

    def forget(self, id: str) -> None:
        """Deletes Ray's record of a finished job, which holds the end of its output."""
        self._call("DELETE", f"/api/jobs/{id}")

    def ending(self, id: str) -> str | None:
        """Why a job is over, or None while it is pending or running."""
        job = self._call("GET", f"/api/jobs/{id}")
        if job is None:
            return "Ray no longer knows the job."
        if job["status"] in _UNDER_WAY:
            return None
        return (job["message"] or job["status"]).split(", last available logs")[0]

    def stop(self, id: str) -> None:
        self._call("POST", f"/api/jobs/{id}/stop")

    def output(self, id: str) -> str:
        """The end of what a job has printed, as far as Ray can still tell."""
        end = b""
        with suppress(Unavailable, httpx.HTTPError):
            if node := (self._call("GET", f"/api/jobs/{id}") or {}).get("driver_node_id"):
                # The Jobs API has a route for logs too, but it reads and sends the whole file.
                file = {"node_id": node, "filename": f"job-driver-{id}.log", "lines": _OUTPUT_LINES}
                with self._http.stream("GET", "/api/v0/logs/file", params=file) as reply:
                    for chunk in reply.raise_for_status().iter_bytes(_OUTPUT_BYTES):
                        end = (end + chunk)[-_OUTPUT_BYTES:]
        lines = unstyle(end.decode(errors="replace")).splitlines()
        return "".join(f"{line}\n" for line in lines if not _CHATTER.search(line))

    def _call(self, method: str, path: str, **options: Any) -> Any:
        try:
            reply = self._http.request(method, path, **options)
            return None if reply.status_code == 404 and "/jobs/" in path else reply.raise_for_status().json()
        except httpx.HTTPError as error:
            raise Unavailable(str(error).partition("\n")[0] or type(error).__name__) from error
