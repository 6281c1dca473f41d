"""Builds and runs packs for the tests of training and tasks."""

import io

import torch

from theotune_spaces.messages import TrialRecord
from theotune_spaces.spec import Spec, TaskSpec
from theotune_spaces.tasks import TASKS
from theotune_workers.tasks.load import load_workload
from theotune_workers.training.pack import Pack
from theotune_workers.training.survey import survey

CPU = torch.device("cpu")


def task_spec(name="digits", **fields):
    return TaskSpec(name=name, **(TASKS[name].recipe if name in TASKS else {}) | fields)


def load(name="digits", device=CPU, **fields):
    return load_workload(task_spec(name, **fields), device)


def trial(use, seed=0, phase="confirm", **params):
    """Its id is its description, so that one trial has the same id in every pack."""
    name = f"{use} {params} {seed}"
    return TrialRecord(id=name, optimizer=use, setting=0, params=params, seed=seed, phase=phase)


def spec_of(workload, trials):
    optimizers = {one.optimizer: {"use": one.optimizer, **one.params} for one in trials}
    return Spec(name="test", task=workload.task, optimizers=optimizers)


def pack_of(workload, trials, checkpoints=None):
    return Pack(spec_of(workload, trials), workload, workload.device, trials, checkpoints or {})


def finish(pack):
    """Train to the end. Gives each trial's update, without its time."""
    while pack.live:
        pack.train_epoch()
    return {update.id: update.model_copy(update={"device_seconds": 0}) for update in pack.updates()}


def run(workload, trials):
    return finish(pack_of(workload, trials))


def loaded(saved):
    return torch.load(io.BytesIO(saved), weights_only=True)


def weights(pack):
    """The state_dict of each live trial."""
    return {name: loaded(saved)["learner"]["model"] for name, saved in pack.checkpoints()}


def facts(workload, *trials):
    """What the check before a search finds, or raises."""
    return survey(spec_of(workload, trials or [trial("sgd")]), workload, workload.device, 1.0)
