"""The Python client. Replies are the REST API's JSON, as plain dictionaries."""

import json
import time
import uuid
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self
from urllib.parse import quote, urlsplit

import httpx

from theotune import address

if TYPE_CHECKING:
    import pandas

    from theotune.specs import Source

Json = dict[str, Any]
Table = Literal["leaderboard", "trials"]
AT_REST = ("succeeded", "failed", "cancelled", "paused")


class ServiceError(Exception):
    """The service refused a request, or could not be reached (then `status` is None)."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status

    @property
    def temporary(self) -> bool:
        return self.status in (None, 502, 503, 504)


class Client:
    """Talks to `url`, else to `THEOTUNE_URL`, else to the service that runs on this machine."""

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        url = url or address.service_url()
        if url is None:
            raise ServiceError("No service is running. Start `theotune serve`, or set THEOTUNE_URL.")
        self.url = url.rstrip("/")
        self.token = token or address.token_for(url)
        parts = urlsplit(url)
        self._http = httpx.Client(
            base_url=f"{self.url}/api/v1",
            headers={"Authorization": f"Bearer {self.token}"} if self.token else {},
            timeout=httpx.Timeout(120, connect=10),
            verify=parts.scheme
            == "https",  # plain HTTP has no use for the time that loading certificates takes
            trust_env=parts.hostname not in ("127.0.0.1", "localhost"),  # a proxy cannot reach our loopback
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def submit(self, spec: "Source", *, code: str | PathLike[str] | None = None, **overrides: Any) -> Json:
        """Queues a spec: a file, a preset's name, YAML text or a mapping.

        Your own modules are uploaded from the folder `code`, by default the spec's or the current one.
        `overrides` replace top-level fields, as in `priority=1` or `reuse=False`.
        """
        from theotune import specs
        from theotune.bundle import bundle

        resolved, folder = specs.load(spec)
        if overrides:
            resolved, _ = specs.load(resolved.model_dump(mode="json") | overrides)
        params = {}
        if archive := bundle(resolved, Path(code) if code else folder):
            params["code"] = self._send("POST", "/code", content=archive).json()["id"]
        headers = {"Content-Type": "application/json", "Idempotency-Key": uuid.uuid4().hex}
        request = {"content": resolved.model_dump_json(), "params": params, "headers": headers}
        try:
            return self._send("POST", "/experiments", **request).json()
        except ServiceError as error:
            if not error.temporary:
                raise
            time.sleep(1)  # it may have arrived all the same; the key keeps it from being queued twice
            return self._send("POST", "/experiments", **request).json()

    def run(self, spec: "Source", **options: Any) -> Json:
        """Submits a spec, waits for it, and returns its leaderboard."""
        experiment = self.wait(self.submit(spec, **options)["id"])
        if experiment["state"] != "succeeded":
            raise ServiceError(unfinished(experiment), 409)
        return self.leaderboard(experiment["id"])

    def watch(self, id: str, patience_seconds: float = 600) -> Iterator[Json]:
        """The experiment after each change, until it ends or is paused. Rides out a service restart."""
        deadline = time.monotonic()
        while True:
            try:
                for experiment in self._events(id):
                    deadline = float("inf")
                    yield experiment
                    if experiment["state"] in AT_REST:
                        return
            except ServiceError as error:
                deadline = min(deadline, time.monotonic() + patience_seconds)
                if not error.temporary or time.monotonic() >= deadline:
                    raise
            time.sleep(0.5)

    def wait(self, id: str) -> Json:
        for experiment in self.watch(id):  # noqa: B007 (the last one is the answer)
            pass
        return experiment

    def experiments(self, **filters: str) -> Iterator[Json]:
        """All experiments, newest first, optionally of one `state` or `group`."""
        return self._pages("/experiments", {"limit": 50, **filters})

    def experiment(self, id: str) -> Json:
        return self._send("GET", _of(id)).json()

    def trials(self, id: str, **filters: str) -> Iterator[Json]:
        """An experiment's trials, optionally of one `optimizer`, `state` or `phase`."""
        return self._pages(f"{_of(id)}/trials", {"limit": 1000, **filters})

    def metrics(self, trial_id: str) -> list[Json]:
        return self._send("GET", f"/trials/{quote(trial_id, safe='')}/metrics").json()["items"]

    def download_model(self, trial_id: str, path: str | PathLike[str]) -> Path:
        Path(path).write_bytes(self._send("GET", f"/trials/{quote(trial_id, safe='')}/model").content)
        return Path(path)

    def leaderboard(self, id: str) -> Json:
        return self._send("GET", f"{_of(id)}/leaderboard").json()

    def export(self, id: str, format: str = "csv", table: Table = "leaderboard") -> str:
        """The table as `csv`, `markdown` or `latex`, or the whole report as `html`."""
        return self._send("GET", f"{_of(id)}/export", params={"format": format, "table": table}).text

    def dataframe(self, id: str, table: Table = "leaderboard") -> "pandas.DataFrame":
        import pandas

        return pandas.json_normalize(
            list(self.trials(id)) if table == "trials" else self.leaderboard(id)["rows"]
        )

    def logs(self, id: str) -> str:
        return self._send("GET", f"{_of(id)}/logs").text

    def pause(self, id: str) -> Json:
        return self._send("POST", f"{_of(id)}/pause").json()

    def resume(self, id: str) -> Json:
        return self._send("POST", f"{_of(id)}/resume").json()

    def cancel(self, id: str) -> Json:
        return self._send("POST", f"{_of(id)}/cancel").json()

    def delete(self, id: str) -> None:
        self._send("DELETE", _of(id))

    def login_link(self) -> str:
        """An address that logs a browser in. It holds the token."""
        return f"{self.url}/login?token={quote(self.token or '')}"

    def request(self, method: str, path: str, **params: Any) -> Any:
        """Any other route under /api/v1, such as `request("GET", "/leaderboards")`."""
        reply = self._send(method, path, params=params)
        return reply.json() if reply.content else None

    def _pages(self, path: str, params: Json) -> Iterator[Json]:
        while True:
            page = self._send("GET", path, params=params).json()
            yield from page["items"]
            if page["next"] is None:
                return
            params["after"] = page["next"]

    def _events(self, id: str) -> Iterator[Json]:
        try:
            with self._http.stream("GET", f"{_of(id)}/events") as reply:
                for line in _checked(reply).iter_lines():
                    if line.startswith("data:"):
                        yield json.loads(line.removeprefix("data:"))
        except httpx.TransportError as error:
            raise self._unreachable(error) from error

    def _send(self, method: str, path: str, **options: Any) -> httpx.Response:
        try:
            return _checked(self._http.request(method, path, **options))
        except httpx.TransportError as error:
            raise self._unreachable(error) from error

    def _unreachable(self, error: Exception) -> ServiceError:
        return ServiceError(f"The service at {self.url} does not answer: {error}")


def unfinished(experiment: Json) -> str:
    """Why an experiment has no final leaderboard."""
    return f"Experiment {experiment['id']} is {experiment['state']}.\n{experiment['error'] or ''}".strip()


def _of(id: str) -> str:
    return f"/experiments/{quote(id, safe='')}"


def _checked(reply: httpx.Response) -> httpx.Response:
    if reply.is_success:
        return reply
    reply.read()
    ours = reply.headers.get("content-type") == "application/problem+json"
    detail = reply.json()["detail"] if ours else f"{reply.url} answered {reply.status_code}."
    raise ServiceError(detail, reply.status_code)
