"""Where state and data sets live on this machine, and who may read them."""

import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import IO

ENVIRONMENTS = "theotune-environments"  # a project may well have an `environments` of its own
_FOLDERS = ("cache", ENVIRONMENTS, "files", "logs", "mlflow")
_FILES = (
    *("service.json", "service.lock", "service.new", "service.url", "setup.lock"),
    *("theotune.db", "theotune.db-shm", "theotune.db-wal", "theotune.new", "token", "token.new"),
)
STATE = frozenset([*_FOLDERS, *_FILES])
"""The names in a home that hold its state. A home may be a folder that has other things in it too."""


def home() -> Path:
    """The folder that holds all state: `THEOTUNE_HOME`."""
    return Path(os.environ.get("THEOTUNE_HOME") or "~/.theotune").expanduser().absolute()


def data() -> Path:
    """The folder that holds data sets: `THEOTUNE_DATA`."""
    return Path(os.environ.get("THEOTUNE_DATA") or home() / "data").expanduser().absolute()


def make_home(folder: Path) -> None:
    """Makes a home, or takes an existing folder as one, and closes its state to other users.

    A folder that also holds other things, such as a project's, keeps its own mode.
    """
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name in _FOLDERS:
        (folder / name).mkdir(mode=0o700, exist_ok=True)
    names = {entry.name for entry in folder.iterdir()}
    for name in names & STATE:
        close_to_others(folder / name)
    if names <= STATE | {"data"}:
        close_to_others(folder)


def close_to_others(path: Path) -> None:
    """Takes away the rights of the group and of others. A volume that root has mounted stays as it is."""
    with suppress(OSError):
        mode = stat.S_IMODE(path.stat().st_mode)
        if mode & 0o077 and not mode & stat.S_ISVTX:  # a sticky folder, such as /tmp, is everyone's
            path.chmod(mode & ~0o077)


def open_private(path: Path, mode: str) -> IO[str]:
    """Opens a text file that, if it is new, only this user can read."""
    return open(path, mode, opener=lambda name, flags: os.open(name, flags, 0o600))
