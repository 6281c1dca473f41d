"""What a worker learns about a task before any trial runs. Mistakes in users' code surface here."""

import hashlib
import math
import pickle
import warnings
from importlib.metadata import version
from pathlib import Path

import torch
from torch import nn

from theotune_spaces.messages import TaskFacts
from theotune_spaces.optimizers import OPTIMIZERS, split_setting
from theotune_spaces.rungs import PROBE_EPOCHS
from theotune_spaces.spec import Domain, Range, Spec, Value, is_own
from theotune_workers.optimizers.noise import Noise
from theotune_workers.tasks.workload import Workload
from theotune_workers.training.learner import Learner
from theotune_workers.training.lockstep import Lockstep, evaluate
from theotune_workers.training.memory import footprint, pack_size
from theotune_workers.training.precision import precision
from theotune_workers.training.saving import from_bytes, to_bytes
from theotune_workers.training.stack import can_stack
from theotune_workers.training.weights import initial_model


def survey(spec: Spec, workload: Workload, device: torch.device, share: float) -> TaskFacts:
    """Try the task and the user's optimizers once. `share` is the part of the device that a pack may use."""
    workload.share = share
    model = initial_model(workload, spec.seed)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Using a target size")  # the loss would broadcast, and learn a mean
        needs = footprint(workload)
    if is_own(spec.task.name):
        _try_held_out(workload, model)
        if needs.lanes:
            _try_replay(workload, Learner(model, "sgd", *split_setting("sgd", {}, spec.task), Noise(0)))
    for entry in spec.optimizers.values():
        if is_own(entry.use):
            setting = {name: _first(domain) for name, domain in entry.space.items()}
            _try(workload, Learner(model, entry.use, *split_setting(entry.use, setting, spec.task), Noise(0)))
    return TaskFacts(
        metric=workload.metric,
        direction=workload.direction,
        examples=workload.examples,
        fingerprint=workload.fingerprint,
        official=workload.official,
        parameters=sum(tensor.numel() for tensor in model.parameters()),
        device="cuda" if device.type == "cuda" else "cpu",
        precision=precision(workload),
        software=_software(),
        pack_size=pack_size(workload, needs, can_stack(workload)),
        cheap=workload.cheap,
    )


def _first(domain: Domain) -> Value:
    if isinstance(domain, Range):
        return int(domain.min) if domain.integer else domain.min
    return domain[0] if isinstance(domain, list) else domain


def _try_held_out(workload: Workload, model: nn.Module) -> None:
    """The model is untrained and its scores are dropped. Bad test data must not wait for the search's end."""
    for split in ("validation", "test"):
        if math.isnan(evaluate(workload, [model], split)[0].loss):
            raise ValueError(f"Task: the {split} loss is NaN before any training. Does that data hold NaN?")


def _try_replay(workload: Workload, learner: Learner) -> None:
    try:
        Lockstep(workload, [learner]).train(0, steps=2)
    except RuntimeError as error:
        error.add_note(
            "Task: a step could not be recorded. If it reads a value on the host, drop replay=True."
        )
        raise


def _try(workload: Workload, learner: Learner) -> None:
    Lockstep(workload, [learner]).train(0, steps=2)
    if learner.error is not None:
        raise learner.error
    try:
        learner.load(from_bytes(to_bytes(learner.state())))
    except pickle.UnpicklingError as error:
        raise TypeError(
            f"{type(learner.optimizer).__name__} cannot be resumed: its state_dict may hold only tensors, "
            "Python numbers and text, and lists, tuples and dicts of those."
        ) from error


def _software() -> str:
    package = Path(__file__).parent.parent
    digest = hashlib.sha256()
    for folder in ("optimizers", "tasks", "training"):
        for source in sorted((package / folder).rglob("*.py")):
            digest.update(source.read_text(encoding="utf-8").encode())
    digest.update(repr((OPTIMIZERS, PROBE_EPOCHS)).encode())
    digest.update(repr([version(name) for name in ("torch", "pytorch-optimizer", "numpy")]).encode())
    return digest.hexdigest()[:16]
