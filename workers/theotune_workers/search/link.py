"""The line from a job, and from its workers, to the service."""

import os
import sys
from typing import Any

import httpx
import tenacity
from pydantic import TypeAdapter

from theotune_spaces.messages import (
    Assignment,
    Login,
    Orders,
    Report,
    TaskFacts,
    TrialIdentity,
    TrialRecord,
)

_MAX_FAILURES = 20
_ASSIGNMENT = TypeAdapter[Assignment | None](Assignment | None)
_WANTED = TypeAdapter(list[TrialIdentity])
_IDS = TypeAdapter(list[str])
_RECORDS = TypeAdapter(list[TrialRecord])


class Away(Exception):
    """The service cannot take the call now."""


class DiskFull(Exception):
    pass


class Refused(Exception):
    """The service will never take the call."""


def _say_why(retry: tenacity.RetryCallState) -> None:
    if retry.attempt_number % 100 == 5 and retry.outcome:
        print(f"Waiting for the service at {retry.args[0].url}: {retry.outcome.exception()}", file=sys.stderr)


_patiently = tenacity.retry(
    retry=tenacity.retry_if_exception_type(Away),
    wait=tenacity.wait_exponential(0.2, max=3),
    before_sleep=_say_why,
)


class Link:
    """Calls that the search cannot do without wait for as long as the service is away."""

    def __init__(self, url: str, credential: str) -> None:
        self.url, self.credential = url, credential
        self._failures = 0
        self._http = httpx.Client(
            base_url=f"{url}/job",
            headers={"Authorization": f"Bearer {credential}"},
            timeout=httpx.Timeout(120, connect=3),
            trust_env=url.startswith("https:"),  # for a lab's own certificates
        )

    @_patiently
    def log_in(self, code: str) -> None:
        self._call("POST", "/login", Login(code=code, credential=self.credential).model_dump_json())

    @_patiently
    def assignment(self, wait: bool = False) -> Assignment | None:
        """None while the job stands by. With `wait`, the service holds back that answer for a moment."""
        return _ASSIGNMENT.validate_json(self._call("GET", "/assignment", params={"wait": wait}).content)

    @_patiently
    def code(self) -> bytes:
        return self._call("GET", "/code").content

    @_patiently
    def send_facts(self, facts: TaskFacts) -> None:
        self._call("PUT", "/facts", facts.model_dump_json())

    @_patiently
    def declare(self, wanted: list[TrialIdentity]) -> list[TrialRecord]:
        return _RECORDS.validate_json(self._call("POST", "/trials", _WANTED.dump_json(wanted)).content)

    @_patiently
    def declared(self) -> list[TrialIdentity]:
        return _WANTED.validate_json(self._call("GET", "/trials").content)

    @_patiently
    def reopen(self, ids: list[str]) -> None:
        self._call("POST", "/reopen", _IDS.dump_json(ids))

    @_patiently
    def checkpoint(self, trial: TrialRecord) -> bytes | None:
        reply = self._call("GET", f"/trials/{trial.id}/checkpoints/{trial.checkpoint_epoch}", optional=True)
        return reply.content if reply.is_success else None

    @_patiently
    def save_model(self, id: str, model: bytes) -> None:
        self._call("PUT", f"/trials/{id}/model", model)

    def save_checkpoint(self, id: str, epoch: int, checkpoint: bytes) -> None:
        self._call("PUT", f"/trials/{id}/checkpoints/{epoch}", checkpoint)

    def report(self, report: Report) -> Orders:
        return Orders.model_validate_json(self._call("POST", "/report", report.model_dump_json()).content)

    def orders(self) -> Orders:
        return Orders.model_validate_json(self._call("GET", "/orders", timeout=2).content)

    def _call(
        self, method: str, path: str, body: str | bytes | None = None, optional: bool = False, **options: Any
    ) -> httpx.Response:
        try:
            reply = self._http.request(method, path, content=body, **options)
        except httpx.TransportError as error:
            raise Away(str(error)) from error
        if reply.status_code == 401:
            # Superseded, or the experiment has ended: nothing that this process does counts any more.
            sys.stdout.flush()
            os._exit(0)
        if reply.status_code == 507:
            raise DiskFull
        # A service that is being restarted answers its open requests with 500; only a run of them is a bug.
        self._failures = self._failures + 1 if reply.status_code == 500 else 0
        if self._failures > _MAX_FAILURES:
            raise Refused(f"The service keeps failing on {method} {path}. Its log says why.")
        if reply.is_server_error:
            raise Away(reply.text)
        if reply.is_error and not (optional and reply.status_code == 404):
            raise Refused(reply.json()["detail"])
        return reply
