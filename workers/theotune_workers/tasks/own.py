"""A user's `Task` as a workload."""

import copy
import hashlib
import math
from collections.abc import Iterator
from functools import cached_property
from itertools import starmap
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from theotune_spaces import limits
from theotune_spaces.spec import TaskSpec
from theotune_workers.tasks.custom import NAMED_METRICS, Task
from theotune_workers.tasks.datasets import Split
from theotune_workers.tasks.supervised import Supervised, full_steps
from theotune_workers.tasks.workload import Batch, HeldOut, Workload

HELD_OUT_SHARE = 0.1
_CHEAP_PARAMETER_STEPS = 10**8  # parameters × steps of a trial that takes a fraction of a second
_PADDING = -100  # the target that torch's losses ignore by default
_CONVOLUTIONS = nn.modules.conv._ConvNd


class OwnTask(Supervised):
    stackable = True

    def __init__(self, task: TaskSpec, device: torch.device, given: Task) -> None:
        Workload.__init__(self, task, device)  # the examples need not fit on the device
        self._given = given
        self._data = _splits(given)
        for split in self._data.values():
            split.settle(self.placed)
        self.examples = {name: len(split) for name, split in self._data.items()}
        self.steps_per_epoch = full_steps(self.examples["train"], task.batch_size)
        if callable(given.metric):
            name = getattr(given.metric, "__name__", type(given.metric).__name__)
            named = name and name.isprintable() and name != "<lambda>"
            self.metric = name[: limits.TEXT_CHARACTERS] if named else "score"
            if name == "accuracy":  # ours is a fraction and is shown times 100; theirs may be in percent
                self.metric = "own accuracy"
        else:
            self.metric = given.metric
        self.direction = given.direction or NAMED_METRICS[self.metric]
        # A loss may hold tensors, such as class weights.
        loss = given.loss
        self._criterion = self.converted(copy.deepcopy(loss)) if isinstance(loss, nn.Module) else loss

        self._channels_last = False
        model = self.model()
        convolves = any(isinstance(module, _CONVOLUTIONS) for module in model.modules())
        parameters = sum(tensor.numel() for tensor in model.parameters())
        self._channels_last = convolves and self._runs_channels_last(model)
        self.recurrent = any(isinstance(module, nn.RNNBase) for module in model.modules())
        self.compilable = given.compile
        # Some of torch's layers read values on the host. A tape notices that, but a CUDA graph fails.
        stock = device.type == "cpu" and all(map(_is_stock, [*model.modules(), loss]))
        self.replayable = given.replay or (stock and self._data["train"].resident)
        steps = self.steps_per_epoch * task.epochs * max(1, task.batch_size / 32)
        self.cheap = not convolves and parameters * steps <= _CHEAP_PARAMETER_STEPS
        # Without gradients, a few times the training batch fits wherever that does.
        self.evaluation_batch_size = max(4 * task.batch_size, 512 if self.cheap else 1)

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        """Made on demand, because it reads every example of a Dataset that is not in memory."""
        parts = "".join(split.fingerprint for split in self._data.values())
        return hashlib.sha256(parts.encode()).hexdigest()[:16]

    def model(self) -> nn.Module:
        model = self._given.model()
        if not isinstance(model, nn.Module):
            raise TypeError(f"Task: model must return a torch.nn.Module, not a {type(model).__name__}.")
        if any(map(nn.parameter.is_lazy, [*model.parameters(), *model.buffers()])):
            with torch.no_grad():
                self.predict(self.converted(model).eval(), self._sample().inputs)
        return _channels_last(model) if self._channels_last else model

    def batches(self, generator: torch.Generator) -> Iterator[Batch]:
        order = torch.randperm(self.examples["train"], generator=generator).split(self.task.batch_size)
        seed = int(torch.randint(2**32, (), generator=generator))
        return starmap(Batch, self._data["train"].batches(order[: self.steps_per_epoch], seed, self.placed))

    def held_out(self, split: HeldOut) -> Iterator[Batch]:
        order = torch.arange(self.examples[split]).split(self.evaluation_batch_size)
        return starmap(Batch, self._data[split].batches(order, 0, self.placed))

    def predict(self, model: nn.Module, inputs: Any) -> Tensor:
        # The pack shares the batch, and a first layer may work in place.
        outputs = model(tree_map_only(Tensor, Tensor.clone, inputs))
        if not isinstance(outputs, Tensor):
            raise TypeError(f"Task: the model must return one tensor, not a {type(outputs).__name__}.")
        return outputs

    def criterion(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if self._criterion is nn.functional.cross_entropy or type(self._criterion) is nn.CrossEntropyLoss:
            if outputs.ndim < 2 or outputs.shape[1] < 2:  # over one class it is 0, whatever the weights
                raise ValueError(
                    f"Task: cross-entropy needs one output for each class, but got {tuple(outputs.shape)}. "
                    "Pass a loss such as nn.MSELoss() or nn.BCEWithLogitsLoss()."
                )
            loss = self._criterion(outputs, targets)
        else:
            # Some losses raise on NaN, such as binary cross-entropy, but a divergence is no error.
            broken = outputs.isnan()
            with torch.autocast(self.device.type, enabled=False):
                loss = self._criterion(outputs.to(self.dtype).masked_fill(broken, 0.5), targets)
            loss = torch.where(broken.any(), math.nan, loss)
        if loss.numel() != 1:
            raise ValueError(f"Task: loss must return one number for a batch, not {tuple(loss.shape)}.")
        return loss.reshape(())

    def score(self, outputs: Tensor, targets: Tensor) -> float | None:
        if callable(self._given.metric):
            score = self._given.metric(outputs.cpu(), targets.to("cpu", copy=True))
            return None if score is None else float(score)
        if self.metric == "loss":
            return float(self.criterion(outputs, targets))
        shaped = outputs.ndim > 1 and targets.shape == (len(outputs), *outputs.shape[2:])
        if not shaped or outputs.shape[1] < 2 or targets.is_floating_point():
            raise ValueError(
                "Task: accuracy needs one output for each class and class numbers as targets, but got "
                f"outputs {tuple(outputs.shape)} and {targets.dtype} targets {tuple(targets.shape)}. "
                'Pass metric="loss" or a function.'
            )
        counted = targets != getattr(self._criterion, "ignore_index", _PADDING)
        return int((outputs.argmax(1) == targets)[counted].sum()) / int(counted.sum())

    def _sample(self) -> Batch:
        """A batch, read without disturbing the generator that initialises the model."""
        with torch.random.fork_rng(devices=[]):
            return next(self.batches(torch.Generator().manual_seed(0)))

    def _runs_channels_last(self, model: nn.Module) -> bool:
        """That format is faster, but a model that calls `view` on its feature maps refuses it."""
        try:
            model = self.converted(_channels_last(copy.deepcopy(model)))
            self.loss(model, self._sample(), None).objective.backward()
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


def _splits(given: Task) -> dict[str, Split]:
    """Train, validation and test. What is missing is held out of train, the same way every time."""
    train = Split.of("train", given.train, given.collate)
    rest = torch.randperm(len(train), generator=torch.Generator().manual_seed(0))
    size = math.ceil(HELD_OUT_SHARE * len(train))
    held_out = {}
    for name, data in (("validation", given.validation), ("test", given.test)):
        if data is None:
            held_out[name], rest = train.subset(rest[:size]), rest[size:]
        else:
            held_out[name] = Split.of(name, data, given.collate)
    if not len(rest):
        raise ValueError(f"Task: {len(train)} examples are too few to hold out validation and test data.")
    return {"train": train.subset(rest.sort().values), **held_out}
