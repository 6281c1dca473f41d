"""One trial as a competent script trains it: one model, its own loop, the library's fastest optimizer.

The data, the initial weights and the order of batches are theotune's, so that the scores can be compared.
"""

import functools
import inspect
import json
import math
import pkgutil
from collections.abc import Iterator
from pathlib import Path

import torch
from step import PlainTheoPouLa
from torch.utils.data import DataLoader

from theotune_spaces.optimizers import OPTIMIZERS, split_setting
from theotune_spaces.plan import grid
from theotune_spaces.spec import Params, Spec
from theotune_workers.tasks.cifar import Cifar
from theotune_workers.tasks.load import load_workload
from theotune_workers.tasks.seeding import derive_seed
from theotune_workers.tasks.workload import Batch, Workload
from theotune_workers.training.weights import initial_model


@functools.cache
def load(path: str) -> tuple[Spec, Workload]:
    torch.set_num_threads(1)  # there is one process for each core
    torch.set_flush_denormal(True)
    spec = Spec.model_validate(json.loads(Path(path).read_text()))
    workload = load_workload(spec.task, torch.device("cpu"))
    for label, entry in spec.optimizers.items():  # imports all that trials will need
        library_optimizer(spec, label, next(grid(entry.space)), workload.model())
    if isinstance(workload, Cifar):
        _loader(workload, "train")
    return spec, workload


def train(path: str, label: str, params: Params, seed: int, test: bool) -> Iterator[dict[str, float]]:
    """Yields each epoch's metrics, and stops early if training diverges. The last may hold `test`."""
    spec, workload = load(path)
    model = initial_model(workload, seed)
    if isinstance(workload, Cifar):
        model = model.to(memory_format=torch.contiguous_format)
    optimizer = library_optimizer(spec, label, params, model)
    drops = [round(spec.task.decay_at * spec.task.epochs)] if spec.task.schedule == "step" else []
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, drops, spec.task.decay_factor)
    sign, best, best_weights = 1 if workload.direction == "minimize" else -1, (math.inf, math.inf), {}
    for epoch in range(spec.task.epochs):
        model.train()
        losses = []
        for batch in _batches(workload, derive_seed(seed, "epoch", epoch)):
            optimizer.zero_grad()
            loss = workload.loss(model, batch, None).objective
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
        score, validation_loss = _evaluate(workload, model, "validation")
        if score is None or not math.isfinite(score):
            return
        metrics = {
            "train_loss": float(torch.stack(losses).mean()),
            "validation": score,
            "validation_loss": validation_loss,
            "lr": schedule.get_last_lr()[0],
        }
        schedule.step()
        if test and (sign * score, validation_loss) < best:
            best = sign * score, validation_loss
            best_weights = {name: tensor.clone() for name, tensor in model.state_dict().items()}
        if test and epoch == spec.task.epochs - 1:
            model.load_state_dict(best_weights)
            metrics["test"] = _evaluate(workload, model, "test")[0]
        yield metrics


def best_score(workload: Workload, scores: list[float]) -> float:
    return (min if workload.direction == "minimize" else max)(scores)


def library_optimizer(
    spec: Spec, label: str, params: Params, model: torch.nn.Module
) -> torch.optim.Optimizer:
    use = spec.optimizers[label].use
    own, options = split_setting(use, params, spec.task)
    if use == "theopoula":
        return PlainTheoPouLa(model.parameters(), own["lr"], own["eps"], own["beta"], options.weight_decay)
    if "beta1" in own:
        own["betas"] = own.pop("beta1"), own.pop("beta2")
    known = OPTIMIZERS[use]
    kind = pkgutil.resolve_name("pytorch_optimizer:AdamP" if use == "adamp" else known.implementation)
    fusable = "fused" in inspect.signature(kind).parameters
    fused = {"fused": True} if fusable and (use != "adagrad" or next(model.parameters()).is_cpu) else {}
    return kind(model.parameters(), **own, **known.arguments, **fused, weight_decay=options.weight_decay)


def _batches(workload: Workload, seed: int) -> Iterator[Batch]:
    if isinstance(workload, Cifar):
        torch.manual_seed(seed)
        return (Batch(*tensors) for tensors in _loader(workload, "train"))
    return workload.batches(torch.Generator().manual_seed(seed))  # indexes tensors: no DataLoader


@torch.no_grad()
def _evaluate(workload: Workload, model: torch.nn.Module, split: str) -> tuple[float | None, float]:
    model.eval()
    if not isinstance(workload, Cifar):
        return workload.evaluate([model], split)[0]
    outputs, labels = map(torch.cat, zip(*((model(x), y) for x, y in _loader(workload, split)), strict=True))
    loss = float(torch.nn.functional.cross_entropy(outputs, labels))
    return float((outputs.argmax(1) == labels).float().mean()) if math.isfinite(loss) else None, loss


@functools.cache
def _loader(workload: Cifar, split: str) -> DataLoader:
    """torchvision's usual transforms. Every core already runs a trial, so it gets no processes of its own."""
    from usual_training import Images

    training = split == "train"
    images = Images(*workload.splits[split], augment=training)
    return DataLoader(images, workload.task.batch_size, shuffle=training, drop_last=training)
