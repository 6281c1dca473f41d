"""A sign of life from the thread that trains, by which another thread tells slow work from hung work."""

import time

_last = time.monotonic()


def beat() -> None:
    """Note that a step, a batch of evaluation or a chunk of data is done."""
    global _last
    _last = time.monotonic()


def silent_seconds() -> float:
    """The time since the last beat."""
    return time.monotonic() - _last
