"""Whatever changes a result changes what its trials are keyed on, and little else does."""

import itertools
import random
import sys

import pytest
import torch

from tests.training.packs import CPU
from theotune_spaces.messages import UNKNOWN_SOFTWARE
from theotune_spaces.resolve import resolve
from theotune_workers.tasks.load import load_workload
from theotune_workers.training.provenance import move_of
from theotune_workers.training.survey import survey

TASK = """
import os
from pathlib import Path

import torch
from torch import nn

import lab_settings
from theotune import Task

HERE = Path(__file__).parent


class Net(nn.Sequential):
    steps = 0

    def forward(self, inputs):
        self.steps += HERE.is_absolute()
        if self.steps > 100:
            from lab_late import factor

            inputs = inputs * factor * float(os.environ.get("LATE", 1))
        return super().forward(inputs)


def network():
    model = Net(nn.Linear(4, 4), nn.Dropout(float(os.environ.get("DROP" + "OUT", 0))), nn.Linear(4, 2))
    model[0].bias.data += torch.load(HERE.parent / "weights.pt") * lab_settings.SCALE
    return model


inputs = torch.randn(100, 4)
metric = os.environ.get("MET" + "RIC", "accuracy")
task = Task(model=network, train=(inputs, (inputs[:, 0] > 0).long()), metric=metric)
"""
OPTIMIZER = """
from pathlib import Path

import torch


class Mine(torch.optim.SGD):
    def __init__(self, params, lr):
        super().__init__(params, lr, momentum=float((Path(__file__).parent.parent / "momentum").read_text()))
"""


@pytest.fixture
def surveyed(tmp_path, monkeypatch):
    """Surveys the upload as a new worker would: from a folder of its own, with nothing imported."""
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab" / "lab_settings.py").write_text("SCALE = 1")
    (tmp_path / "lab" / "lab_late.py").write_text("factor = 1")
    (tmp_path / "momentum").write_text("0.9")
    torch.save(torch.ones(4), tmp_path / "weights.pt")
    monkeypatch.syspath_prepend(tmp_path / "lab")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    numbers = itertools.count()

    def surveyed(rates=(0.1,), **files):
        folder = tmp_path / f"upload-{next(numbers)}"
        folder.mkdir()
        for name, text in ({"lab_task": TASK, "lab_optimizer": OPTIMIZER} | files).items():
            (folder / f"{name}.py").write_text(text)
        monkeypatch.syspath_prepend(folder)
        spec = resolve(
            {"task": "lab_task:task", "optimizers": {"mine": {"use": "lab_optimizer:Mine", "lr": rates}}}
        )
        try:
            found = survey(spec, load_workload(spec.task, CPU), CPU, 1.0)
        finally:
            for name in [name for name in sys.modules if name.startswith("lab_")]:
                del sys.modules[name]
        return (found.built, found.software, found.metric), found.optimizers["mine"]

    return surveyed


def test_an_unrelated_file_or_another_search_space_changes_nothing(surveyed):
    task, optimizer = surveyed()
    assert UNKNOWN_SOFTWARE not in task and optimizer
    assert surveyed(rates=(0.3, 0.1), plot="import matplotlib") == (task, optimizer)


@pytest.mark.parametrize(
    "change",
    [
        lambda folder, patch: patch.setenv("DROPOUT", "0.1"),
        lambda folder, patch: patch.setenv("METRIC", "loss"),
        lambda folder, patch: patch.setenv("LATE", "2"),
        lambda folder, patch: (folder / "lab" / "lab_settings.py").write_text("SCALE = 2"),
        lambda folder, patch: (folder / "lab" / "lab_late.py").write_text("factor = 2"),
        lambda folder, patch: torch.save(torch.zeros(4), folder / "weights.pt"),
    ],
    ids=["variable", "metric", "variable read late", "module outside", "module imported late", "weights"],
)
def test_what_changes_the_task_changes_its_hash_alone(surveyed, change, tmp_path, monkeypatch):
    task, optimizer = surveyed()
    change(tmp_path, monkeypatch)
    other_task, other_optimizer = surveyed()
    assert other_task != task and other_optimizer == optimizer


class Unseeded(torch.optim.SGD):
    def step(self):
        self.param_groups[0]["lr"] = random.SystemRandom().random()
        super().step()


def test_an_optimizers_move_is_that_of_two_steps_down_a_bowl_unless_it_varies():
    def move(use):
        return move_of(resolve({"task": "toy", "optimizers": {"mine": {"use": use}}}).optimizers["mine"])

    start = torch.randn(4, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    assert move("torch.optim:SGD") == pytest.approx(float(start.norm()) * (1 - 0.999**2))
    assert move(f"{__name__}:Unseeded") is None


def test_what_changes_the_optimizer_changes_its_hash_alone(surveyed, tmp_path):
    task, optimizer = surveyed()
    edited = surveyed(lab_optimizer=OPTIMIZER.replace("params, lr, m", "params, 2 * lr, m"))
    (tmp_path / "momentum").write_text("0.5")
    configured = surveyed()
    assert edited[0] == configured[0] == task
    assert len({optimizer, edited[1], configured[1]}) == 3


@pytest.mark.parametrize(
    "line",
    [
        "model.config = lambda: (HERE.parent / 'momentum').read_text()",
        "model.config = lambda: __import__('pandas').read_json('table.json')",
        "model.opaque = lambda lock=__import__('threading').Lock(): lock",
        "model[0].bias.data += __import__('time').time() % 1",
    ],
)
def test_when_unsure_nothing_is_the_same(surveyed, line):
    source = TASK.replace("    return model", f"    {line}\n    return model")
    assert UNKNOWN_SOFTWARE in surveyed(lab_task=source)[0]


def test_what_a_gradient_hook_holds_counts(surveyed, tmp_path):
    line = "model[0].bias.register_hook(lambda g, k=(HERE.parent / 'momentum').read_text(): g * float(k))"
    source = TASK.replace("    return model", f"    {line}\n    return model")
    before = surveyed(lab_task=source)[0]
    (tmp_path / "momentum").write_text("0.5")
    assert UNKNOWN_SOFTWARE not in before and surveyed(lab_task=source)[0] != before
