"""Starting and stopping the service, with or without the parts that train."""

import gc
import logging
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from filelock import FileLock

from theotune_service.embedded.ray_head import RayHead
from theotune_service.settings import HOME_DATABASE, Settings, sqlite_url
from theotune_spaces import folders

if TYPE_CHECKING:
    from fastapi import FastAPI

    from theotune_service.app import MlflowClientSource
    from theotune_service.context import Context

logger = logging.getLogger("theotune")
_RAY_STARTS = 3
_GARBAGE_THRESHOLD = 50_000
"""At Python's 700, walking libraries and trials that are no garbage takes a quarter of loading them."""


@dataclass(frozen=True)
class Running:
    url: str
    token: str
    train: Callable[[str], None]
    """Has an experiment trained by a service that does not train the whole queue."""


@contextmanager
def serve(settings: Settings, listener: socket.socket, train: bool = True) -> Iterator[Running]:
    """The service on `listener`, in background threads. Only one at a time may `train` on a database."""
    gc.set_threshold(_GARBAGE_THRESHOLD)
    # Connections inherit this. Without it, each reply on a kept-alive one waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    host, port = listener.getsockname()[:2]
    url = f"http://{'127.0.0.1' if host == '0.0.0.0' else host}:{port}"
    with ExitStack() as stack:
        folders.make_home(settings.home)
        head = RayHead(settings.home) if train and settings.ray_address is None else None
        if head:
            stack.callback(head.stop)
            head.ensure_running()  # before the imports below, which take a second

        from theotune_service import leftovers
        from theotune_service.app import create_app

        service, token = _open(settings)
        stack.callback(service.database.engine.dispose)
        stack.callback(leftovers.expire, service)
        app = create_app(service)
        if train:
            app.state.mlflow_ui = _start_mirror(stack, service)
            _start_dispatcher(stack, service, head, settings.worker_url or url)
        _start_http(stack, app, listener, wait_at_end=train)

        def choose(id: str) -> None:
            service.chosen.add(id)
            service.queue_changed.set()

        yield Running(url, token, choose)


def _open(settings: Settings) -> tuple["Context", str]:
    from theotune_service.auth import owner_secret
    from theotune_service.context import Context
    from theotune_service.storage import home_database, tokens

    with FileLock(settings.home / "setup.lock", mode=0o600):
        if settings.database_url == sqlite_url(settings.home / HOME_DATABASE):
            home_database.prepare(settings.home / HOME_DATABASE)
        service = Context.open(settings)
        service.database.migrate()
        token = owner_secret(settings.home / "token")
        with service.database.transaction(write=True) as db:
            if tokens.find(db, token) is None:
                tokens.store(db, tokens.OWNER, token, write=True)
    return service, token


def _start_mirror(stack: ExitStack, service: "Context") -> "MlflowClientSource":
    import httpx

    from theotune_service.embedded.mlflow_ui import MlflowUi
    from theotune_service.mirror.loop import Mirror

    mirror = Mirror(service)
    _start_thread(stack, mirror.run)
    if service.settings.mlflow_uri is None:
        ui = MlflowUi(service.settings, mirror.store_ready)
        stack.callback(ui.stop)
        return ui.client
    client = httpx.AsyncClient(base_url=service.settings.mlflow_uri, timeout=120, trust_env=False)

    async def external() -> httpx.AsyncClient:
        return client

    return external


def _start_dispatcher(stack: ExitStack, service: "Context", head: RayHead | None, worker_url: str) -> None:
    from theotune_service.queue.cluster import Cluster
    from theotune_service.queue.dispatcher import Dispatcher
    from theotune_service.queue.supervisor import Supervisor
    from theotune_service.queue.sweeper import Sweeper

    settings = service.settings
    service.files.drop_incoming()
    service.cluster = Cluster(
        *((head.address, head.token) if head else (settings.ray_address or "", settings.ray_token))
    )
    supervisor = Supervisor(service, service.cluster, worker_url, head.environment if head else None)
    if head:
        supervisor.forget_jobs()
        stack.callback(supervisor.forget_jobs)
        _start_thread(stack, lambda stop: _keep_alive(head, supervisor.give_up, stop))
    _start_thread(stack, Dispatcher(service, service.cluster, supervisor).run, wake=service.queue_changed)
    sweeper = Sweeper(service, service.cluster, worker_url, head.environment.python if head else "python")
    _start_thread(stack, sweeper.run)


def _keep_alive(head: RayHead, give_up: Callable[[str], None], stop: threading.Event) -> None:
    """Starts Ray again when it dies. If it keeps dying at once, waiting experiments fail with its words."""
    quick_deaths, started = 0, time.monotonic()
    while not stop.wait(1):
        if head.ensure_running():
            quick_deaths = quick_deaths + 1 if time.monotonic() - started < 60 else 1
            started = time.monotonic()
            logger.warning("Ray stopped and is starting again. Its log is %s.", head.log)
            if quick_deaths >= _RAY_STARTS:
                give_up(
                    f"Ray keeps stopping. The end of its log:\n{head.log.read_text(errors='replace')[-1500:]}"
                )


def _start_http(stack: ExitStack, app: "FastAPI", listener: socket.socket, wait_at_end: bool) -> None:
    import uvicorn

    # No access log: the login link carries a token.
    config = uvicorn.Config(
        app, log_config=None, access_log=False, timeout_graceful_shutdown=1, lifespan="off"
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="http", daemon=True)
    thread.start()
    if wait_at_end:  # it takes 0.2 s, even with no request open
        stack.callback(thread.join)
    stack.callback(setattr, server, "should_exit", True)


def _start_thread(
    stack: ExitStack, run: Callable[[threading.Event], None], wake: threading.Event | None = None
) -> None:
    stop = threading.Event()
    thread = threading.Thread(target=run, args=(stop,), daemon=True)
    thread.start()
    stack.callback(thread.join, 5)  # one that waits on a dead server is left behind; the database has all
    stack.callback((wake or stop).set)
    stack.callback(stop.set)
