"""A user's module, which the tests upload."""

import os
import time
import weakref
from pathlib import Path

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
            time.sleep(0.05)
        super().step()


class Fatal(torch.optim.SGD):
    """Kills its worker now and then, once for each file in the folder `lives`."""

    def __init__(self, params, lr, lives):
        super().__init__(params, lr, momentum=0.9)
        self.lives, self.steps = Path(lives), 0

    def step(self):
        self.steps += 1
        if self.steps == 20 and (life := next(self.lives.iterdir(), None)):
            life.unlink()
            os._exit(1)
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
