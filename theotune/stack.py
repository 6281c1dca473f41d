"""Getting a client: for the service that is running, or for one started inside this process."""

import errno
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager

from theotune import address
from theotune.client import Client, ServiceError

DEFAULT_PORT = 8765


@contextmanager
def reader() -> Iterator[Client]:
    """For commands that train nothing. With no service running, the database is opened without Ray."""
    if url := address.service_url():
        yield Client(url)
        return
    from theotune_service.server import serve
    from theotune_service.settings import Settings

    with serve(Settings.from_environment(), _listen("127.0.0.1", 0), train=False) as running:
        yield Client(running.url, running.token)


@contextmanager
def trainer() -> Iterator[tuple[Client, bool]]:
    """A client for a service that trains, and whether that service is ours and stops with us."""
    while (url := address.service_url()) is None:
        with address.sole_service() as ours:
            if ours:
                with started("127.0.0.1", None, lasting=False) as client:
                    yield client, True
                return
        time.sleep(0.2)  # another command is starting or stopping one
    yield Client(url), False


@contextmanager
def started(host: str, port: int | None, lasting: bool) -> Iterator[Client]:
    """The whole service. The caller holds `address.sole_service`."""
    from dataclasses import replace

    from theotune_service.server import serve
    from theotune_service.settings import Settings

    settings = Settings.from_environment()
    settings = replace(settings, standby=settings.standby and lasting)
    with serve(settings, _listen(host, port)) as running, address.advertised(running.url):
        yield Client(running.url, running.token)


def _listen(host: str, port: int | None) -> socket.socket:
    """With no port given, the usual one if it is free, else any."""
    try:
        return socket.create_server((host, DEFAULT_PORT if port is None else port), backlog=512)
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            return _listen(host, 0)
        raise ServiceError(f"Cannot listen on {host}:{port or DEFAULT_PORT}: {error.strerror}") from error
