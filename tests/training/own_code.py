"""Tasks and optimizers as users write them, mistakes included."""

import collections
import time

import torch
from torch import nn

from tests.training.packs import CPU, task_spec
from theotune import Task
from theotune_workers.tasks.own import OwnTask

HERE = "tests.training.own_code"


def blobs(count=96, seed=0):
    generator = torch.Generator().manual_seed(seed)
    targets = torch.arange(count) % 3
    return torch.randn(count, 6, generator=generator) + 2 * torch.eye(3, 6)[targets], targets


def linear():
    return nn.Linear(6, 3)


def normed():
    return nn.Sequential(nn.Linear(6, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.3), nn.Linear(16, 3))


def convolutional():
    layers = nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(0.2), nn.Flatten()
    return nn.Sequential(nn.Unflatten(1, (2, 3, 1)), *layers, nn.Linear(12, 3))


def plain_convolutional():
    return nn.Sequential(
        nn.Unflatten(1, (2, 3, 1)), nn.Conv2d(2, 4, 3, padding=1), nn.Flatten(), nn.Linear(12, 3)
    )


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(1, 8, batch_first=True), nn.Linear(8, 3)

    def forward(self, inputs):
        return self.head(self.lstm(inputs[..., None])[0].mean(1))


def own(model=normed, spec=None, device=CPU, **fields):
    data = {"train": blobs(), "validation": blobs(30, 1), "test": blobs(30, 2)}
    options = {"epochs": 4, "batch_size": 16} | (spec or {})
    return OwnTask(task_spec("own:task", **options), device, Task(model=model, **data | fields))


class Assigning(torch.optim.Optimizer):
    """Rebinds `.data`, keeps the last gradient without copying it, and draws from the global generator."""

    def __init__(self, params, lr, jitter=0.0):
        super().__init__(params, {"lr": lr, "jitter": jitter})

    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                direction = p.grad + 0.5 * self.state[p].get("previous", 0) / p.shape[-1]
                p.data = p.data - group["lr"] * direction + group["jitter"] * torch.randn_like(p)
                self.state[p]["previous"] = p.grad


class Breaking(torch.optim.SGD):
    def __init__(self, params, lr, at):
        super().__init__(params, lr)
        self.left = at

    def step(self):
        self.left -= 1
        if self.left < 0:
            raise ArithmeticError("the user's mistake")
        super().step()


class Unsaveable(torch.optim.SGD):
    def step(self):
        self.state[self.param_groups[0]["params"][0]]["history"] = (step for step in range(9))


class Counting(torch.optim.Optimizer):
    """Warms up by a count, and remembers past gradients, where `state_dict` does not look."""

    def __init__(self, params, lr, weight_decay=0.3):
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay})
        self.steps, self.recent = 0, collections.defaultdict(lambda: collections.deque(maxlen=3))

    @torch.no_grad()
    def step(self):
        self.steps += 1
        for group in self.param_groups:
            for p in (p for p in group["params"] if p.grad is not None):
                self.recent[p].append(p.grad + group["weight_decay"] * p)
                p.sub_(sum(self.recent[p]), alpha=group["lr"] * min(1, self.steps / 10))


class Sleepy(torch.optim.SGD):
    def step(self):
        time.sleep(0.02)
        super().step()
