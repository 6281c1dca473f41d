"""Why an errand ended early, read from an exception or from what a dead worker left behind."""

import functools
import re
import traceback
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from theotune_workers.training.allocator import is_out_of_memory

LOADING = "loading"
"""The first line of the last words of a worker that had not yet begun to train."""

_SIGNALS = {
    "Segmentation fault": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Illegal instruction": "SIGILL",
    "Floating point exception": "SIGFPE",
    "Floating-point exception": "SIGFPE",
}
_OURS = str(Path(__file__).parents[1]), functools.__file__
_HANG_REMEDY = "If it is only slow, raise `resources.hang_seconds`."


class Fault(BaseModel):
    kind: Literal["raised", "crashed", "hung", "memory", "crowded", "killed", "lost"]
    """`crowded`: ended for another worker's memory. `killed`: from outside. `lost`: with its node."""
    cause: str
    """What happened, as the rest of a sentence: `crashed with SIGSEGV.`"""
    details: str = ""
    """The stack, where there is one."""
    loading: bool = False
    """Whether the worker was still loading and checking the task, so that no trial can be the cause."""

    @property
    def rehearsing(self) -> bool:
        """Whether it came while a setting of the user's optimizer was tried, so that another may do."""
        return self.loading and ("in check_optimizer" in self.details or "in of_optimizer" in self.details)

    def told_of(self, subject: str) -> str:
        return f"{subject} {self.cause}\n{self.details}".rstrip()


def of_exception(error: BaseException, loading: bool = False) -> Fault:
    """The fault of an exception that a living worker has caught."""
    details = "".join(traceback.format_exception(error))
    if is_out_of_memory(error):
        return Fault(kind="memory", cause="ran out of memory.", details=details, loading=loading)
    cause = (
        f"exited with code {error.code!r}."
        if isinstance(error, SystemExit)
        else f"raised {type(error).__name__}."
    )
    return Fault(kind="raised", cause=cause, details=details, loading=loading)


def mistake(error: BaseException) -> str:
    """An error in the user's code or spec, with their frames alone, unless it may be a fault in ours."""
    told = traceback.TracebackException.from_exception(error)
    last = told.stack[-1]
    if not last.filename.startswith(_OURS) or (last.line or "").startswith("raise "):
        told.stack[:] = [frame for frame in told.stack if not frame.filename.startswith(_OURS)]
    return "".join(told.format())


def of_death(rays_report: str, pid: int, last_words: str | None) -> Fault:
    """The fault of a worker that died. Its last words are None if its node does not answer."""
    words = last_words or ""
    fault = Fault(kind="crashed", cause="", details=_stack(words), loading=words.startswith(LOADING))
    if found := re.search(r"^Fatal Python error: (.*)", words, re.MULTILINE):
        fault.cause = f"crashed with {_SIGNALS.get(found[1], 'a fatal error')} ({found[1]})."
    elif found := re.search(r"^Exit \((.*)\)", words, re.MULTILINE):
        fault.cause = f"ended its process with exit code {found[1]}."
    elif found := re.search(r"^Timeout \((\d+):(\d+):(\d+)", words, re.MULTILINE):
        hours, minutes, seconds = map(int, found.groups())
        fault.kind = "hung"
        fault.cause = (
            f"hung: it finished no step in {3600 * hours + 60 * minutes + seconds} s. {_HANG_REMEDY}"
        )
    elif "running low on memory" in rays_report:
        # Ray ends its newest workers first, and lists the largest processes in order.
        largest = re.search(r"(\d+)\s+[\d.]+\s+ray::", rays_report.partition("Top 10 memory users")[2])
        fault.kind = "crowded" if largest and int(largest[1]) != pid else "memory"
        fault.cause = "ran out of memory: its node was nearly full, and Ray ended its worker."
    elif last_words is None:
        fault.kind, fault.cause = "lost", "was lost with its node."
    else:
        fault.kind = "killed"
        fault.cause = (
            "was killed without a trace. The kernel does that, with SIGKILL, when memory runs out; "
            "a call of exit() in C looks the same."
        )
    return fault


def _stack(dump: str) -> str:
    """The frames below the bench, and those of a thread that crashed, from a dump by `faulthandler`."""
    stacks = []
    for thread in re.split(r"^(?=Thread|Current thread)", dump, flags=re.MULTILINE):
        frames = [
            line for line in thread.splitlines() if line.startswith("  File") and "/watchdog.py" not in line
        ]
        ours = [depth for depth, frame in enumerate(frames) if "/search/bench.py" in frame]
        if ours or (frames and thread.startswith("Current") and "Timeout" not in dump):
            below = frames[: ours[0] + 1] if ours else frames
            stacks.append("\n".join(["Stack (most recent call last):", *reversed(below)]))
    return "\n".join(stacks)
