"""Loads the tasks that download, without ever letting them."""

import os
from pathlib import Path

import pytest
import torch

from theotune_spaces.resolve import resolve
from theotune_workers.tasks.load import load_workload


def load(name, **options):
    spec = resolve({"task": {"name": name, **options}, "optimizers": {"sgd": None}})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("THEOTUNE_DATA_MIRROR", "no-downloads-in-tests:")  # fails before any connection
        return load_workload(spec.task, torch.device("cpu"))


def require(folder):
    root = os.environ.get("THEOTUNE_DATA")
    if not root or not (Path(root) / folder).is_dir():
        pytest.skip(f"needs real data: set THEOTUNE_DATA to a folder that holds {folder}")


def losses_on_one_batch(workload, steps, rate):
    """The training loss before each of a few SGD steps on the first batch, with the same dropout in all."""
    torch.manual_seed(0)
    model = workload.model()
    optimizer = torch.optim.SGD(model.parameters(), rate)
    batch = next(workload.batches(torch.Generator().manual_seed(0)))
    losses = []
    for _ in range(steps):
        torch.manual_seed(1)
        objective = workload.loss(model, batch, None).objective
        optimizer.zero_grad()
        objective.backward()
        optimizer.step()
        losses.append(objective.item())
    return losses
