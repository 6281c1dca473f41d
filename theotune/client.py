"""The Python client. Replies are the REST API's JSON, as plain dictionaries."""

import json
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self
from urllib.parse import quote, urlsplit

import httpx

from theotune import address, handover

if TYPE_CHECKING:
    import pandas

    from theotune.specs import Source
    from theotune_spaces.spec import Spec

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


@dataclass(frozen=True)
class Submission:
    """A spec and its code as they were when read, however long they then wait."""

    spec: "Spec"
    archive: bytes | None

    @classmethod
    def read(cls, spec: "Source", code: str | PathLike[str] | None = None, **overrides: Any) -> Self:
        from theotune import specs
        from theotune.bundle import bundle

        resolved, folder = specs.load(spec)
        if overrides:
            resolved, _ = specs.load(resolved.model_dump(mode="json") | overrides)
        return cls(resolved, bundle(resolved, Path(code) if code else folder))


class Client:
    """Talks to `url`, else to `THEOTUNE_URL`, else to the service that runs on this machine."""

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        url = url or address.service_url()
        if url is None:
            raise ServiceError("No service is running. Start `theotune serve`, or set THEOTUNE_URL.")
        self._given_token = token or os.environ.get("THEOTUNE_TOKEN", "").strip() or None
        if not self._given_token and (service := address.service_at(url)):
            url = service.url  # `localhost` might lead to another user's listener on ::1
        self.url = url.rstrip("/")
        parts = urlsplit(url)
        self._http = httpx.Client(
            base_url=f"{self.url}/api/v1",
            auth=self._authorize,
            timeout=httpx.Timeout(120, connect=10),
            verify=parts.scheme
            == "https",  # plain HTTP has no use for the time that loading certificates takes
            trust_env=parts.hostname not in ("127.0.0.1", "localhost"),  # a proxy cannot reach our loopback
        )

    @property
    def token(self) -> str | None:
        """The token given or in `THEOTUNE_TOKEN`; else the home's, while its service is at this address."""
        if self._given_token:
            return self._given_token
        service = address.local_service()
        return address.home_token() if service and service.url == self.url else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def submit(self, spec: "Source", *, code: str | PathLike[str] | None = None, **overrides: Any) -> Json:
        """Queues a spec: a file, a preset's name, YAML text or a mapping.

        Your own modules are uploaded from the folder `code`, by default the spec's or the current one.
        `overrides` replace top-level fields, as in `priority=1` or `reuse=False`.
        """
        return self.queue(Submission.read(spec, code, **overrides))

    def queue(self, submission: Submission) -> Json:
        """Queues a spec that has been read already."""
        params, key = {}, uuid.uuid4().hex
        if submission.archive:
            params["code"] = self._send("POST", "/code", content=submission.archive).json()["id"]
        headers = {"Content-Type": "application/json", "Idempotency-Key": key}
        request = {"content": submission.spec.model_dump_json(), "params": params, "headers": headers}
        own_environment = submission.spec.needs_code and handover.possible(self.token)
        with handover.offered(key) if own_environment else nullcontext():
            try:
                return self._send("POST", "/experiments", **request).json()
            except ServiceError as error:
                if not error.temporary:
                    raise
                time.sleep(1)  # it may have arrived all the same; the key keeps it from being queued twice
                return self._send("POST", "/experiments", **request).json()

    def run(self, spec: "Source", **options: Any) -> Json:
        """Submits a spec, waits for it, and returns its leaderboard."""
        if (service := address.service_at(self.url)) and not service.lasting:
            raise ServiceError("This service trains one command's experiment alone. Start `theotune serve`.")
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
        if handover.possible(self.token) and (experiment := self.experiment(id))["state"] != "running":
            self.hand_over_environment(experiment)
        return self._send("POST", f"{_of(id)}/resume").json()

    def hand_over_environment(self, experiment: Json) -> None:
        """Has this home's service go on with the owner's unfinished experiment in this environment."""
        from theotune_spaces.messages import may_train_again
        from theotune_spaces.spec import Spec

        unfinished = may_train_again(experiment["state"], experiment["progress"]["states"])
        concerned = unfinished and experiment["owner"] == "owner"
        if concerned and handover.possible(self.token) and Spec(**experiment["spec"]).needs_code:
            handover.replace(experiment["id"])

    def cancel(self, id: str) -> Json:
        return self._send("POST", f"{_of(id)}/cancel").json()

    def delete(self, id: str) -> None:
        self._send("DELETE", _of(id))

    def login_link(self) -> str:
        """An address that logs a browser in. It holds the token."""
        return f"{self.url}/login?token={quote(self.required_token())}"

    def required_token(self) -> str:
        """The token, or a `ServiceError` that says why there is none."""
        if token := self.token:
            return token
        raise ServiceError(
            f"This home's service is not running at {self.url}, and THEOTUNE_TOKEN is not set."
        )

    def request(self, method: str, path: str, **params: Any) -> Any:
        """Any other route under /api/v1, such as `request("GET", "/leaderboards")`."""
        reply = self._send(method, path, params=params)
        return reply.json() if reply.content else None

    def _authorize(self, request: httpx.Request) -> httpx.Request:
        """Adds the token. It is looked up each time, since another program may follow ours on its port."""
        request.headers["Authorization"] = f"Bearer {self.required_token()}"
        return request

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
