"""What a worker learns about a task before any trial runs. Mistakes in users' code surface here."""

import hashlib
import pickle
from importlib.metadata import version
from pathlib import Path

import torch
from torch import Tensor, nn

from theotune_spaces.messages import TaskFacts
from theotune_spaces.optimizers import OPTIMIZERS, split_setting
from theotune_spaces.rungs import PROBE_EPOCHS
from theotune_spaces.spec import Domain, Range, Spec, Value, is_own
from theotune_workers.optimizers.noise import Noise
from theotune_workers.tasks.workload import Workload
from theotune_workers.training.learner import Learner
from theotune_workers.training.lockstep import Lockstep, evaluate
from theotune_workers.training.precision import autocast, precision
from theotune_workers.training.saving import from_bytes, to_bytes
from theotune_workers.training.stack import can_stack
from theotune_workers.training.weights import initial_model, trainable

_COPIES = 12  # of the weights in one trial: gradient, three moments and mean, and all again for a probe
_STACK_BYTES = 64 * 2**20
_MOST_STACKED = 64
_MOST_UNSTACKED = 16
_HOST_BYTES = 2 * 2**30


def survey(spec: Spec, workload: Workload, device: torch.device, share: float) -> TaskFacts:
    """Try the task and the user's optimizers once. `share` is the part of the device that a pack may use."""
    model = initial_model(workload, spec.seed)
    activations = _activation_bytes(workload, model)
    if is_own(spec.task.name):
        evaluate(workload, [model], "validation")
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
        pack_size=_pack_size(workload, model, activations, share),
        cheap=workload.cheap,
    )


def _first(domain: Domain) -> Value:
    if isinstance(domain, Range):
        return int(domain.min) if domain.integer else domain.min
    return domain[0] if isinstance(domain, list) else domain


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


def _activation_bytes(workload: Workload, model: nn.Module) -> int:
    """Take one forward and backward pass, and count what the first keeps for the second."""
    kept: dict[int, int] = {}

    def keep(tensor: Tensor) -> Tensor:
        kept[id(tensor)] = tensor.numel() * tensor.element_size()
        return tensor

    batch = next(workload.batches(torch.Generator().manual_seed(0)))
    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor), autocast(workload):
        objective = workload.loss(model.train(), batch, None).objective
    objective.backward()
    model.zero_grad()
    return sum(kept.values())


def _pack_size(workload: Workload, model: nn.Module, activations: int, share: float) -> int:
    trial = _COPIES * sum(tensor.nbytes for tensor in trainable(model).values())
    stacked = can_stack(workload)
    if workload.device.type == "cuda":
        total = torch.cuda.get_device_properties(workload.device).total_memory
        room = int(0.8 * share * total) - torch.cuda.memory_allocated(workload.device)
    else:
        room = _STACK_BYTES if stacked else _HOST_BYTES
    # Stacked trials hold their activations all at once, the others in turn.
    if stacked:
        return max(1, min(_MOST_STACKED, room // (trial + 2 * activations)))
    return max(1, min(_MOST_UNSTACKED, (room - 2 * activations) // trial))


def _software() -> str:
    package = Path(__file__).parent.parent
    digest = hashlib.sha256()
    for folder in ("optimizers", "tasks", "training"):
        for source in sorted((package / folder).rglob("*.py")):
            digest.update(source.read_text(encoding="utf-8").encode())
    digest.update(repr((OPTIMIZERS, PROBE_EPOCHS)).encode())
    digest.update(repr([version(name) for name in ("torch", "pytorch-optimizer", "numpy")]).encode())
    return digest.hexdigest()[:16]
