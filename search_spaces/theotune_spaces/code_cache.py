"""Users' unpacked code on a node. A worker holds a lock on the code that it uses, so the rest can go."""

import fcntl
import os
import shutil
from contextlib import suppress
from pathlib import Path


def hold(home: Path, id: str) -> Path:
    """The folder for this code, which `drop_idle` leaves alone for as long as this process lives."""
    folder = home / "cache" / f"code-{id}"
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    never_closed = os.open(folder.with_suffix(".held"), os.O_RDWR | os.O_CREAT, 0o600)
    fcntl.flock(never_closed, fcntl.LOCK_SH)
    return folder


def drop_idle(home: Path) -> None:
    """Removes the code that no worker holds. A worker that needs it again downloads it again."""
    for folder in {found.with_suffix("") for found in (home / "cache").glob("code-*/")}:
        with folder.with_suffix(".held").open("a") as lock, suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            draft = folder.with_suffix(".draft")
            shutil.rmtree(draft, ignore_errors=True)
            with suppress(FileNotFoundError):
                shutil.rmtree(folder.rename(draft), ignore_errors=True)  # never half there under its name
