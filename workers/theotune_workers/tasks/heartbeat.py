"""A sign of life from the thread that trains, by which another thread tells slow work from hung work."""

import time

_last = time.monotonic()
_longest = 0.0


def beat() -> None:
    """Note that a step, a batch of evaluation or a chunk of data is done."""
    global _last, _longest
    now = time.monotonic()
    if now - _last > _longest:
        _longest = now - _last
    _last = now


def silent_seconds() -> float:
    """The time since the last beat."""
    return time.monotonic() - _last


def longest_seconds() -> float:
    """The longest silence that ended in a beat."""
    return _longest


def excuse() -> None:
    """Discount the silence so far."""
    global _last
    _last = time.monotonic()


def forget() -> None:
    """Discount every silence so far."""
    global _longest
    excuse()
    _longest = 0.0
