"""Handing this process's environment to the service of this home, for the user's own code to train in."""

from collections.abc import Iterator
from contextlib import contextmanager

from theotune import address
from theotune_service.embedded.environments import Environment, Environments, submission
from theotune_spaces import folders


def possible(token: str | None) -> bool:
    """Whether the service that takes this token is this home's, and trains on this machine."""
    service = address.local_service()
    return token is not None and token == address.home_token() and (service is None or service.own_ray)


@contextmanager
def offered(idempotency_key: str) -> Iterator[None]:
    """Leaves the environment for the experiment that is submitted under this key."""
    _stored().write(submission(idempotency_key), Environment.current())
    try:
        yield
    finally:
        _stored().drop(submission(idempotency_key))


def replace(id: str) -> None:
    """Makes this process's environment the one that an experiment goes on in."""
    _stored().write(id, Environment.current())


def changes(id: str) -> list[str] | None:
    """How this process's environment differs from an experiment's. None if it has none of its own."""
    stored = _stored().read(id) if id.isalnum() else None
    return stored.differences(Environment.current()) if stored else None


def _stored() -> Environments:
    return Environments(folders.home())
