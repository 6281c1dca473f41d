"""Hashes of all the code that decides a result, by which a trial is known to repeat an earlier one."""

import hashlib
import inspect
import math
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn
from torch.optim.optimizer import required

from theotune_spaces.messages import UNKNOWN_SOFTWARE
from theotune_spaces.optimizers import OPTIMIZERS
from theotune_spaces.rungs import PROBE_EPOCHS
from theotune_spaces.schedules import planned_factor
from theotune_spaces.spec import OptimizerSpec
from theotune_workers.optimizers.arguments import step_with
from theotune_workers.optimizers.build import build_optimizer, named_class, optimizer_class
from theotune_workers.optimizers.noise import Noise
from theotune_workers.tasks.digests import Digest
from theotune_workers.tasks.own import OwnTask
from theotune_workers.tasks.seeding import seed_globals
from theotune_workers.training.optimizer_checks import some_settings, values_of
from theotune_workers.training.sources import installed_code, sources

_CPU = torch.device("cpu")


class Provenance(NamedTuple):
    built: str
    """Of a task's source files and the objects that they made: what makes it this task."""
    software: str
    """Of what else it runs on."""


def our_software() -> str:
    package = Path(__file__).parent.parent
    digest = hashlib.sha256()
    files = (
        file for folder in ("optimizers", "tasks", "training") for file in (package / folder).rglob("*.py")
    )
    for source in (*sorted(files), Path(inspect.getfile(planned_factor))):
        digest.update(source.read_text(encoding="utf-8").encode())
    digest.update(repr((OPTIMIZERS, PROBE_EPOCHS)).encode())
    digest.update(repr([version(name) for name in ("torch", "pytorch-optimizer", "numpy")]).encode())
    return digest.hexdigest()[:16]


def of_task(workload: OwnTask, initial: nn.Module) -> Provenance:
    """The model is hashed with its initial weights, so pretrained ones count wherever they came from."""
    given, files = workload.given, sources(workload.task.name.partition(":")[0])
    parts = initial, given.loss, given.metric, given.compile, given.replay
    built = Digest((parts, workload.direction, sorted(files.own.items())), files.folder)
    software = Digest((our_software(), installed_code(built.modules), sorted(files.surroundings.items())))
    sure = built.whole and all(split.contents.whole for split in workload.data.values())
    return Provenance(built.text, software.text if sure else UNKNOWN_SOFTWARE)


def of_optimizer(entry: OptimizerSpec, rehearsal: int) -> str | None:
    """A hash of the class, its source and what it does to a small problem; None where that is unsure."""
    values = (value for domain in entry.space.values() for value in values_of(domain))
    names = [entry.use, *sorted({str(value) for value in values if named_class(value)})]
    files = [sources(name.partition(":")[0]) for name in names]
    code = [
        (optimizer_class(name), sorted((f.own | f.surroundings).items()))
        for name, f in zip(names, files, strict=True)
    ]
    if (tried := _tried(entry, rehearsal)) is None:
        return None
    digest = Digest((code, *tried), files[0].folder)
    return Digest((digest.text, installed_code(digest.modules))).text if digest.whole else None


def move_of(entry: OptimizerSpec) -> float | None:
    """How far an optimizer moves the weights of a small problem; None unless every worker would agree."""
    if any(len(values_of(entry.space[name])) > 1 for name in _needed(entry) if name != "lr"):
        return None
    tries = _tried(entry, 0), _tried(entry, 0)
    moves = [torch.dist(weights, _start()).item() for _, weights in filter(None, tries)]
    return moves[0] if len(moves) == 2 and moves[0] == moves[1] and math.isfinite(moves[0]) else None


def _needed(entry: OptimizerSpec) -> list[str]:
    """Only arguments without a default come from the spec, so that another search space hashes alike."""
    parameters = inspect.signature(optimizer_class(entry.use)).parameters
    return [name for name, one in parameters.items() if _is_required(one) and name in entry.space]


def _tried(entry: OptimizerSpec, rehearsal: int) -> tuple[torch.optim.Optimizer, nn.Parameter] | None:
    first = some_settings(entry, rehearsal)[0]
    own = {name: 1e-3 if name == "lr" else first[name] for name in _needed(entry)}
    try:
        weights = nn.Parameter(_start())
        optimizer = build_optimizer(entry.use, [weights], own, 0.0, Noise(0))
        _step_twice(optimizer, weights)
    except (Exception, SystemExit):
        return None
    return optimizer, weights


def _start() -> torch.Tensor:
    seed_globals(0, _CPU)
    return torch.randn(4, 4, dtype=torch.float64)


def _is_required(parameter: inspect.Parameter) -> bool:
    return parameter.default is parameter.empty or parameter.default is required


def _step_twice(optimizer: torch.optim.Optimizer, weights: nn.Parameter) -> None:
    def closure() -> torch.Tensor:
        weights.grad = weights.detach().clone()
        return weights.detach().square().sum() / 2

    getattr(optimizer, "train", tuple)()
    for _ in range(2):
        closure()
        with torch.no_grad():
            step_with(closure, optimizer)
