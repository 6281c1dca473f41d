"""Ends a worker whose work hangs, and leaves the cause of any death in a file: its last words.

The work stays in the worker's own process, though a child's exit would be easier to see: Ray does not count
a child's memory, and would end every worker of a node to make room.
"""

import faulthandler
import os
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Literal, NamedTuple, NoReturn

import psutil

from theotune_workers.search.faults import LOADING
from theotune_workers.tasks import heartbeat

USUAL_SECONDS = 120
_TICK_SECONDS = 1
_BUSY_CORES = 0.05
_BUSY_BYTES = 2**14  # a second
_COMPILERS = (
    "torch._dynamo.convert_frame",
    "torch._inductor.compile_fx",
    "torch._inductor.codecache",
    "torch._inductor.runtime.triton_heuristics",
    "torch.utils.cpp_extension",
    "triton.compiler",
    "numba.core.compiler",
)

_exit = os._exit


class Patience(NamedTuple):
    """The seconds without a beat after which work has hung."""

    idle: float
    busy: float


def patience(allowed: float | Literal["auto"], slowest: float, loading: bool, suspect: bool) -> Patience:
    """How long to wait, given `resources.hang_seconds` and the slowest step so far.

    Before a suspect is blamed, a step that is still computing gets time to prove merely slow.
    """
    if allowed == "auto":
        allowed = USUAL_SECONDS if loading else max(USUAL_SECONDS, 10 * slowest)
    if loading:
        return Patience(idle=3 * allowed, busy=15 * allowed)
    return Patience(idle=allowed, busy=4 * allowed if suspect else allowed)


class Usage(NamedTuple):
    """Running totals of a process and its children."""

    at: float
    cpu_seconds: float
    bytes_moved: int


class Watchdog:
    """Watches the thread that makes it. It does nothing until it is started."""

    def __init__(self) -> None:
        self._thread, self._pid = threading.get_ident(), os.getpid()
        self._file: int | None = None
        self._arming = threading.Lock()
        self._allowed: float | Literal["auto"] = "auto"
        self._loading, self._suspect, self._watching = True, False, False

    def start(self, last_words: Path) -> None:
        self._file = os.open(last_words, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        faulthandler.disable()  # so that ours runs before the handler of Ray's C++ core
        faulthandler.enable(self._file)
        os._exit = self._exit_aloud  # only the parent could read the code
        self.expect("auto", loading=True)
        threading.Thread(target=self._run, daemon=True).start()

    def expect(self, allowed: float | Literal["auto"], loading: bool, suspect: bool = False) -> None:
        """Say what kind of work comes next."""
        self._allowed, self._loading, self._suspect = allowed, loading, suspect
        if self._file is not None:
            os.ftruncate(self._file, 0)
            os.write(self._file, f"{LOADING if loading else 'training'}\n".encode())
            self._arm()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Work that must beat. Waits for the service and for pip belong outside."""
        heartbeat.excuse()
        self._watching = True
        try:
            yield
        finally:
            self._watching = False
        heartbeat.beat()

    def _run(self) -> None:
        before: Usage | None = None
        idle_windows = 0
        while True:
            time.sleep(_TICK_SECONDS)
            limits = self._arm()
            window = limits.idle / 4  # long enough to even out the bursts of Ray's own threads
            if not self._watching or heartbeat.silent_seconds() < window:
                before, idle_windows = None, 0
                continue
            if self._excused():
                heartbeat.excuse()
            elif before is None:
                before = _usage()
            elif (seconds := time.monotonic() - before.at) >= window:
                now = _usage()
                moving = now.bytes_moved - before.bytes_moved > _BUSY_BYTES * seconds
                computing = now.cpu_seconds - before.cpu_seconds > _BUSY_CORES * seconds
                before, idle_windows = now, 0 if moving or computing else idle_windows + 1
                if moving and self._loading:  # a download may take any time
                    heartbeat.excuse()
            silent = heartbeat.silent_seconds()
            if self._watching and silent > (limits.idle if idle_windows >= 2 else limits.busy):
                self._die(f"Timeout ({timedelta(seconds=int(silent))})!", 1)

    def _arm(self) -> Patience:
        """Restarts a timer in C, which runs out only if some code keeps the GIL from this thread."""
        assert self._file is not None
        with self._arming:
            limits = patience(self._allowed, heartbeat.longest_seconds(), self._loading, self._suspect)
            faulthandler.dump_traceback_later(limits.busy + _TICK_SECONDS, file=self._file, exit=True)
        return limits

    def _excused(self) -> bool:
        """Whether the work is compiling or, while loading, waiting for another worker's download."""
        excused = (*_COMPILERS, "filelock") if self._loading else _COMPILERS
        frames = traceback.walk_stack(sys._current_frames()[self._thread])
        return any(str(frame.f_globals.get("__name__")).startswith(excused) for frame, _ in frames)

    def _exit_aloud(self, status: int) -> NoReturn:
        if os.getpid() != self._pid:  # a forked child, which ends this way as a rule
            _exit(status)
        self._die(f"Exit ({status})", status)

    def _die(self, words: str, status: int) -> NoReturn:
        assert self._file is not None
        try:
            os.write(self._file, f"{words}\n".encode())
            faulthandler.dump_traceback(self._file)
        finally:
            _exit(status)


def _usage() -> Usage:
    """What this process and its children have used, but for the calling thread's own time."""
    seconds, moved, process = -time.thread_time(), 0, psutil.Process()
    for one in [process, *process.children(recursive=True)]:
        with suppress(psutil.Error, AttributeError):  # not every system counts input and output
            seconds += sum(one.cpu_times()[:4])
            moved += one.memory_info().rss  # a download need not go to the disk
            moved += (io := one.io_counters()).write_chars + io.read_bytes
    return Usage(time.monotonic(), seconds, moved)
