"""A user's `Task` as a workload."""

import copy
import hashlib
from collections.abc import Iterator
from functools import cached_property
from itertools import starmap
from typing import Any

import torch
from torch import Tensor, nn

from theotune_spaces.messages import METHOD
from theotune_spaces.spec import TaskSpec
from theotune_workers.tasks.containers import check_columns, map_tensors
from theotune_workers.tasks.copying import copy_model
from theotune_workers.tasks.criterion import Criterion
from theotune_workers.tasks.custom import NAMED_METRICS, Task
from theotune_workers.tasks.datasets import Split
from theotune_workers.tasks.digests import Digest, gradient_hooks
from theotune_workers.tasks.joining import Batches
from theotune_workers.tasks.modes import for_scoring, for_training
from theotune_workers.tasks.scoring import Scorer, metric_name
from theotune_workers.tasks.sharing import check_ties, shares_layers
from theotune_workers.tasks.splitting import classes_of, hold_out
from theotune_workers.tasks.supervised import Supervised, full_steps
from theotune_workers.tasks.workload import Batch, Evaluation, HeldOut, Workload

_CHEAP_PARAMETER_STEPS = 10**8  # parameters × steps of a trial that takes a fraction of a second
_CONVOLUTIONS = nn.modules.conv._ConvNd


class OwnTask(Supervised):
    def __init__(self, task: TaskSpec, device: torch.device, given: Task, method: int = METHOD) -> None:
        """An experiment that began under an earlier `method` keeps that one's split and fingerprint."""
        Workload.__init__(self, task, device)  # the examples need not fit on the device
        self.given = given
        self.data = _splits(given, method)
        for name, split in self.data.items():
            split.settle(self.placed)
            if getattr(given, name) is None and split.varies():
                raise ValueError(
                    f"Task: train gives another example at each reading, so {name} data held out of it would "
                    "be scored with that augmentation. Pass validation and test without it, for example as "
                    "torch.utils.data.Subset of a second Dataset. collate serves every split."
                )
        self.examples = {name: len(split) for name, split in self.data.items()}
        self.steps_per_epoch = full_steps(self.examples["train"], task.batch_size)
        self.metric = metric_name(given.metric)
        self.direction = given.direction or NAMED_METRICS[self.metric]
        # A loss may hold tensors, such as class weights.
        loss = self.converted(copy.deepcopy(given.loss)) if isinstance(given.loss, nn.Module) else given.loss
        self.formula = Criterion(loss, self.dtype)
        self._scorers: dict[HeldOut, Scorer] = {}

        self._channels_last = self._shares_layers = False
        model = self.model()
        self._shares_layers = shares_layers(model, self.model())
        check_ties(model, self._try_out)
        convolves = any(isinstance(module, _CONVOLUTIONS) for module in model.modules())
        parameters = sum(tensor.numel() for tensor in model.parameters())
        self._channels_last = convolves and self._runs_channels_last(model)
        self.recurrent = any(isinstance(module, nn.RNNBase) for module in model.modules())
        inside = [value for module in model.modules() for value in vars(module).values() if callable(value)]
        self.draws_by_itself = Digest(([*map(type, model.modules())], inside, loss)).random
        self.compilable = given.compile
        hooked = any(map(gradient_hooks, model.parameters()))
        switches = any(type(module).train is not nn.Module.train for module in model.modules())
        # A stack heeds neither hooks nor freezing, and a test pass misses those that act only later.
        self.stackable = not (hooked or switches)
        # Some of torch's layers read values on the host. A tape notices that, but a CUDA graph fails.
        stock = device.type == "cpu" and not hooked and all(map(_is_stock, [*model.modules(), loss]))
        self.replayable = given.replay or (stock and self.data["train"].resident)
        steps = self.steps_per_epoch * task.epochs * max(1, task.batch_size / 32)
        self.cheap = not convolves and parameters * steps <= _CHEAP_PARAMETER_STEPS
        # Without gradients, a few times the training batch fits wherever that does.
        self.evaluation_batch_size = max(4 * task.batch_size, 512 if self.cheap else 1)

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        """Made on demand, because it reads every example of a Dataset that is not in memory."""
        parts = "".join(split.contents.fingerprint for split in self.data.values())
        return hashlib.sha256(parts.encode()).hexdigest()[:16]

    def model(self) -> nn.Module:
        model = self.given.model()
        if not isinstance(model, nn.Module):
            raise TypeError(f"Task: model must return a torch.nn.Module, not a {type(model).__name__}.")
        if any(map(nn.parameter.is_lazy, [*model.parameters(), *model.buffers()])):
            self._try_out(model)
        if self._shares_layers:
            model = copy_model(model)
        return _channels_last(model) if self._channels_last else model

    def batches(self, generator: torch.Generator) -> Iterator[Batch]:
        order = torch.randperm(self.examples["train"], generator=generator).split(self.task.batch_size)
        seed = int(torch.randint(2**32, (), generator=generator))
        return starmap(Batch, self.data["train"].batches(order[: self.steps_per_epoch], seed, self.placed))

    def held_out(self, split: HeldOut) -> Iterator[Batch]:
        return starmap(Batch, self.data[split].batches(self._held_out_order(split), 0, self.placed))

    def predict(self, model: nn.Module, inputs: Any) -> Tensor:
        # The pack shares the batch, and a first layer may work in place.
        outputs = model(map_tensors(Tensor.clone, inputs))
        if not isinstance(outputs, Tensor):
            raise TypeError(f"Task: the model must return one tensor, not a {type(outputs).__name__}.")
        return outputs

    def criterion(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.formula(outputs, targets)

    def judge(self, outputs: list[Tensor], targets: list[Tensor], split: HeldOut) -> Evaluation:
        examples = list(map(len, self._held_out_order(split)))
        guesses, truth = Batches(outputs, examples), Batches(targets, examples)
        if split not in self._scorers or not self._scorers[split].serves(guesses, truth):
            self._scorers[split] = Scorer(self.formula, self.given.metric, guesses, truth)
        return self._scorers[split](guesses)

    def _held_out_order(self, split: HeldOut) -> tuple[Tensor, ...]:
        """No batch is left with one example, whose axis a model's `squeeze()` would take."""
        count, size = self.examples[split], self.evaluation_batch_size
        return torch.arange(count).tensor_split(list(range(size, count - 1, size)))

    def _sample(self) -> Batch:
        """A batch, read without disturbing the generator that initialises the model."""
        with torch.random.fork_rng(devices=[]):
            return next(self.batches(torch.Generator().manual_seed(0)))

    @torch.no_grad()
    def _try_out(self, model: nn.Module) -> None:
        training = model.training
        self.predict(for_scoring(self.converted(model)), self._sample().inputs)
        model.train(training)

    def _runs_channels_last(self, model: nn.Module) -> bool:
        """That format is faster, but a model that calls `view` on its feature maps refuses it."""
        try:
            model = self.converted(_channels_last(copy.deepcopy(model)))
            self.loss(for_training(model), self._sample(), None).objective.backward()
            self.predict(for_scoring(model), self._sample().inputs)
        except RuntimeError:
            return False
        return True


def _is_stock(code: Any) -> bool:
    """Whether calling a layer or function runs only torch's code, which does the same at every step."""
    if not isinstance(code, nn.Module):
        return code is vars(nn.functional).get(getattr(code, "__name__", ""))
    classes = all(kind.__module__.startswith("torch.nn.") for kind in type(code).__mro__[:-1])
    hooks = code._forward_hooks, code._forward_pre_hooks, code._backward_hooks, code._backward_pre_hooks
    return classes and not any(hooks) and all(map(_is_stock, filter(callable, vars(code).values())))


def _channels_last(model: nn.Module) -> nn.Module:
    return nn.utils.convert_conv2d_weight_memory_format(model, torch.channels_last)


def _splits(given: Task, method: int) -> dict[str, Split]:
    """Train, validation and test. What is missing is held out of train."""
    sources = {"train": given.train, "validation": given.validation, "test": given.test}
    check_columns(sources)
    missing = [name for name in ("validation", "test") if sources[name] is None]
    splits = {
        name: Split.of(name, data, given.collate, method)
        for name, data in sources.items()
        if name not in missing
    }
    if missing:
        whole = splits["train"]
        targets = whole.short_targets() if method > 1 else None
        parts = hold_out(len(whole), len(missing), None if targets is None else classes_of(targets))
        splits |= {name: whole.subset(rows) for name, rows in zip([*missing, "train"], parts, strict=True)}
    return {name: splits[name] for name in sources}
