"""Finding the service, and the token for it."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from theotune_spaces import folders


@contextmanager
def sole_service() -> Iterator[bool]:
    """Whether this process is now the one service of this home. The system frees the lock if we die."""
    folders.home().mkdir(mode=0o700, parents=True, exist_ok=True)
    with (folders.home() / "service.lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            yield False
        else:
            yield True


@contextmanager
def advertised(url: str) -> Iterator[None]:
    """Lets other commands find the service. The file is locked while it holds, so a stale one is known."""
    path = folders.home() / "service.url"
    with path.with_suffix(".new").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(url)
        file.flush()
        path.with_suffix(".new").replace(path)
        yield


def service_url() -> str | None:
    """`THEOTUNE_URL`, or else the address of the service that is running on this home."""
    if url := os.environ.get("THEOTUNE_URL"):
        return url if "://" in url else f"http://{url}"
    try:
        with (folders.home() / "service.url").open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return file.read()
    except FileNotFoundError:
        pass
    return None


def token_for(url: str) -> str | None:
    """`THEOTUNE_TOKEN`, or else this home's token, which is never sent to another machine."""
    if token := os.environ.get("THEOTUNE_TOKEN"):
        return token.strip()
    path = folders.home() / "token"
    ours = urlsplit(url).hostname in ("127.0.0.1", "localhost", "::1") or (
        not os.environ.get("THEOTUNE_URL") and url == service_url()
    )
    return path.read_text().strip() if ours and path.exists() else None
