"""Where state and data sets live on this machine."""

import os
from pathlib import Path


def home() -> Path:
    """The folder that holds all state: `THEOTUNE_HOME`."""
    return Path(os.environ.get("THEOTUNE_HOME") or "~/.theotune").expanduser().absolute()


def data() -> Path:
    """The folder that holds data sets: `THEOTUNE_DATA`."""
    return Path(os.environ.get("THEOTUNE_DATA") or home() / "data").expanduser().absolute()
