"""A user's module, which the tests upload."""

import ctypes
import os
import signal
import sys
import time
import weakref
from pathlib import Path

import psutil
import torch
from torch import nn

from theotune import Task

CLASSES = 2
HELD = weakref.WeakSet()

inputs = torch.randn(200, 4)
targets = inputs[:, :CLASSES].argmax(1)
task = Task(model=lambda: nn.Linear(4, CLASSES), train=(inputs, targets))


def broken():
    return Task(model=lambda: nn.Linear(5, 2), train=(inputs, targets))


def nosy():
    """Prints what a user's code can see, and scores by a metric with an awkward name."""
    print("environment:", dict(os.environ))

    def score(outputs, targets):
        return (outputs.argmax(1) == targets).float().mean().item()

    score.__name__ = "acc@1"
    return Task(model=lambda: nn.Linear(4, 2), train=(inputs, targets), metric=score, direction="maximize")


class Gated(torch.optim.SGD):
    """Crawls for as long as the file `gate` exists."""

    def __init__(self, params, lr, gate):
        super().__init__(params, lr, momentum=0.9)
        self.gate = Path(gate)

    def step(self):
        if self.gate.exists():
            time.sleep(0.15)
        super().step()


class Fatal(torch.optim.SGD):
    """Has its worker killed once for each file in the folder `lives`, and with the last its job too."""

    def __init__(self, params, lr, lives):
        super().__init__(params, lr, momentum=0.9)
        self.lives, self.steps = Path(lives), 0

    def step(self):
        self.steps += 1
        if self.steps == 20 and (life := next(self.lives.iterdir(), None)):
            life.unlink()
            if not any(self.lives.iterdir()):
                _own_job().kill()
            os.kill(os.getpid(), signal.SIGKILL)
        super().step()


def _own_job():
    """The job under the Ray node that this worker belongs to."""
    family = psutil.Process().parent().children(recursive=True)
    living = [process for process in family if process.status() != psutil.STATUS_ZOMBIE]
    [job] = [process for process in living if "theotune_workers.search.entry" in process.cmdline()]
    return job


def segfault():
    ctypes.string_at(0)


def exit_at_once():
    os._exit(7)


def exit_politely():
    sys.exit(9)


def be_killed():
    os.kill(os.getpid(), signal.SIGKILL)


def sleep_for_ever():
    time.sleep(10**6)


def keep_the_gil():
    ctypes.PyDLL(None).sleep(10**6)


def fill_memory():
    held = []
    for _ in range(70):  # 7 GB at most
        held.append(b"x" * 10**8)
        time.sleep(0.02)
    time.sleep(10)


class Unruly(torch.optim.SGD):
    """Calls the function named `deed` at its tenth step, for as long as the file `gate` exists."""

    def __init__(self, params, lr, deed, gate):
        super().__init__(params, lr)
        self.deed, self.gate, self.steps = globals().get(deed), Path(gate), 0

    def step(self):
        self.steps += 1
        if self.steps == 10 and self.deed and self.gate.exists():
            self.deed()
        super().step()


class Hungry(torch.optim.SGD):
    """Runs out of memory when a worker holds more than two of it."""

    def __init__(self, params, lr):
        super().__init__(params, lr)
        HELD.add(self)

    def step(self):
        if len(HELD) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory")
        super().step()


class Brittle(torch.optim.SGD):
    """Ends its worker at the first step of a large rate."""

    def step(self):
        if self.defaults["lr"] > 1:
            os._exit(3)
        super().step()
