"""Timing the parts of a step without waiting for the device."""

import time
from collections import defaultdict, deque
from typing import Any, Generic, TypeVar

import torch

T = TypeVar("T")


class Stopwatch(Generic[T]):
    """A GPU runs behind its host, so there the marks are events in its stream, read once they have passed."""

    def __init__(self, device: torch.device) -> None:
        self._on_gpu = device.type == "cuda"
        self._last = time.perf_counter()
        self._events: deque[tuple[T | None, Any]] = deque()
        self._totals: defaultdict[T | None, float] = defaultdict(float)

    def mark(self, owner: T | None) -> None:
        """The time since the last mark was `owner`'s."""
        if not self._on_gpu:
            start, self._last = self._last, time.perf_counter()
            self._totals[owner] += self._last - start
            return
        if owner is None:
            self._count_passed_events()
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        self._events.append((owner, event))

    def seconds(self, owner: T) -> float:
        """On a GPU, call it after something has waited for the device."""
        self._count_passed_events()
        return self._totals[owner]

    def _count_passed_events(self) -> None:
        while len(self._events) > 1 and self._events[1][1].query():
            (_, start), (owner, end) = self._events.popleft(), self._events[0]
            self._totals[owner] += start.elapsed_time(end) / 1000
