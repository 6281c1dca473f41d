"""Getting a client: for the service that is running, or for one started inside this process."""

import errno
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from theotune import address, display
from theotune.address import LocalService
from theotune.client import Client, ServiceError

DEFAULT_PORT = 8765


@dataclass(frozen=True)
class Trainer:
    client: Client
    train: Callable[[str], None] | None = None
    """For a service of our own, which stops with us: names the one experiment that it trains."""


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
def trainer(id: str | None) -> Iterator[Trainer]:
    """A service that will train the experiment `id`, or a new one.

    Another command's service trains in that command's environment and stops with it, so we wait our turn.
    """
    announced = None
    while not (url := address.named_url()):
        service = address.local_service()
        if service and (service.lasting or (id and service.experiment == id)):
            url = service.url
            break
        if service is None:
            with address.sole_service() as ours:
                if ours:
                    with started("127.0.0.1", None, lasting=False) as own:
                        yield own
                    return
        elif service.experiment not in (None, announced):
            announced = service.experiment
            display.say(
                f"Waiting: another command is training experiment {announced} on this THEOTUNE_HOME. "
                "This one starts when that one ends.\n"
                "To train several side by side, keep `theotune serve` running."
            )
        time.sleep(0.2)
    yield Trainer(Client(url))


@contextmanager
def started(host: str, port: int | None, lasting: bool) -> Iterator[Trainer]:
    """The whole service. The caller holds `address.sole_service`."""
    from theotune_service.server import serve
    from theotune_service.settings import Settings

    settings = Settings.from_environment()
    settings = replace(settings, standby=settings.standby and lasting, whole_queue=lasting)
    with serve(settings, _listen(host, port)) as running, ExitStack() as adverts:
        service = LocalService(running.url, lasting, own_ray=settings.ray_address is None)
        adverts.enter_context(address.advertised(service))

        def train(id: str) -> None:
            running.train(id)
            adverts.enter_context(address.advertised(replace(service, experiment=id)))

        yield Trainer(Client(running.url, running.token), train)


def _listen(host: str, port: int | None) -> socket.socket:
    """With no port given, the usual one if it is free, else any."""
    try:
        return socket.create_server((host, DEFAULT_PORT if port is None else port), backlog=512)
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            return _listen(host, 0)
        raise ServiceError(f"Cannot listen on {host}:{port or DEFAULT_PORT}: {error.strerror}") from error
