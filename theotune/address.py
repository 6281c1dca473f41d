"""Finding the service, and the token for it."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from urllib.parse import urlsplit

from theotune_spaces import folders


@dataclass(frozen=True)
class LocalService:
    """The service that is running on this home."""

    url: str
    lasting: bool = True
    """Whether it trains the whole queue, as `theotune serve` does, and not one command's experiment alone."""
    experiment: str | None = None
    """That one experiment, once it is known."""
    own_ray: bool = False
    """Whether it trains on this machine, where a job can be given a command's environment."""


@contextmanager
def sole_service() -> Iterator[bool]:
    """Whether this process is now the one service of this home. The system frees the lock if we die."""
    folders.make_home(folders.home())
    with folders.open_private(folders.home() / "service.lock", "a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            yield False
        else:
            yield True


@contextmanager
def advertised(service: LocalService) -> Iterator[None]:
    """Lets other commands find the service. `service.url` holds the address alone, for scripts."""
    with _holding("service.json", json.dumps(asdict(service))), _holding("service.url", service.url):
        yield


def local_service() -> LocalService | None:
    """The service that is running on this home, if there is one."""
    if description := _held("service.json"):
        return LocalService(**json.loads(description))
    return LocalService(url) if (url := _held("service.url")) else None


def named_url() -> str | None:
    """`THEOTUNE_URL`."""
    url = os.environ.get("THEOTUNE_URL")
    return (url if "://" in url else f"http://{url}") if url else None


def service_url() -> str | None:
    """`THEOTUNE_URL`, or else the address of the service that is running on this home."""
    return named_url() or (service.url if (service := local_service()) else None)


def service_at(url: str) -> LocalService | None:
    """This home's service, if that is what runs at `url` now."""
    service = local_service()
    return service if service and _place(service.url) == _place(url) else None


def home_token() -> str | None:
    """The owner's token. It is for this home's service alone: any local user can listen on loopback."""
    try:
        return (folders.home() / "token").read_text().strip()
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None


def _place(url: str) -> tuple[str, str | None, int, str]:
    parts = urlsplit(url)
    host = "127.0.0.1" if parts.hostname == "localhost" else parts.hostname
    return parts.scheme, host, parts.port or 80, parts.path.rstrip("/")


@contextmanager
def _holding(name: str, text: str) -> Iterator[None]:
    """Writes a file in the home, and keeps it locked while it is true, so that a stale one is known."""
    draft = folders.home() / "service.new"
    with folders.open_private(draft, "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(text)
        file.flush()
        draft.replace(draft.with_name(name))
        yield


def _held(name: str) -> str | None:
    """The text of a file that a service of the home's owner is `_holding`."""
    token = folders.home() / "token"
    try:
        with (folders.home() / name).open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                writer = os.fstat(file.fileno()).st_uid
                return file.read() if writer == os.getuid() or writer == token.stat().st_uid else None
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        pass
    return None
