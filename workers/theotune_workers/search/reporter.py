"""Sends the job's news to the service in batches, and holds them while the service is away."""

import os
import threading
import time
import traceback
from typing import Literal

from theotune_spaces.messages import Orders, Report, TrialUpdate
from theotune_workers.search.link import Away, Link

_HEARTBEAT_SECONDS = 1
_GATHER_SECONDS = 0.2  # so that many workers make larger reports, not more of them
_BATCH = 500


class Reporter:
    """A thread of its own, so that no training ever waits for the service."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._held: dict[str, TrialUpdate] = {}
        self._held_lock = threading.Lock()
        self._sending = threading.Lock()
        self._news = threading.Event()
        self.wanted_slots: int | None = None
        self.unplaced = False
        self.orders = Orders(slots=0)
        self.flush()
        threading.Thread(target=self._run, daemon=True).start()

    def add(self, updates: list[TrialUpdate]) -> None:
        with self._held_lock:
            for update in updates:
                self._held[update.id] = _merged(self._held.get(update.id), update)
        self._news.set()

    def flush(self, ending: Literal["succeeded", "failed"] | None = None, error: str | None = None) -> None:
        """Returns when the service has all that was added, and then the ending."""
        while True:
            try:
                while self._send():
                    pass
                if ending:
                    self._link.report(Report(ending=ending, error=error))
                return
            except Away:
                time.sleep(_HEARTBEAT_SECONDS)

    def _run(self) -> None:
        try:
            while True:
                self._news.wait(_HEARTBEAT_SECONDS)
                self._news.clear()
                self.flush()
                time.sleep(_GATHER_SECONDS)
        except Exception:  # training on unheard would be wasted; the service replaces a job that dies
            traceback.print_exc()
            os._exit(1)

    def _send(self) -> bool:
        """Sends one batch, and says whether more is held."""
        with self._sending:
            with self._held_lock:
                batch = list(self._held.values())[:_BATCH]
            report = Report(updates=batch, wanted_slots=self.wanted_slots, unplaced=self.unplaced)
            self.orders = self._link.report(report)
            with self._held_lock:
                for update in batch:
                    if self._held[update.id] is update:  # else it has grown meanwhile, and goes again whole
                        del self._held[update.id]
                return bool(self._held)


def _merged(earlier: TrialUpdate | None, later: TrialUpdate) -> TrialUpdate:
    if earlier is None:
        return later
    epochs = {epoch.epoch: epoch for epoch in (*earlier.epochs, *later.epochs)}
    return later.model_copy(update={"epochs": list(epochs.values()), "node": later.node or earlier.node})
