"""The base of tasks that map inputs to targets. As it stands, it is classification."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from theotune_spaces.messages import Direction
from theotune_spaces.spec import TaskSpec
from theotune_workers.tasks.heartbeat import beat
from theotune_workers.tasks.seeding import seed_globals
from theotune_workers.tasks.workload import Batch, Evaluation, HeldOut, Loss, Workload, fingerprint


class Examples(NamedTuple):
    inputs: Tensor
    targets: Tensor


class Supervised(Workload):
    """Examples that stay on the device. A subclass adds `model`, and may replace the batch methods."""

    metric = "accuracy"
    direction: Direction = "maximize"
    evaluation_batch_size = 512

    def __init__(
        self, task: TaskSpec, device: torch.device, train: Examples, validation: Examples, test: Examples
    ) -> None:
        """Floating-point tensors are converted to `dtype`; others, such as uint8 images, stay as given."""
        super().__init__(task, device)
        given = {"train": train, "validation": validation, "test": test}
        self.fingerprint = fingerprint(*train, *validation, *test)
        self.examples = {name: len(split.targets) for name, split in given.items()}
        self.splits = {name: Examples(*map(self.placed, split)) for name, split in given.items()}
        self.steps_per_epoch = full_steps(self.examples["train"], task.batch_size)

    def placed(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device, self.dtype if tensor.is_floating_point() else None)

    def shuffled(self, generator: torch.Generator) -> Sequence[Tensor]:
        """The indices of each of an epoch's training batches, on the device."""
        order = torch.randperm(self.examples["train"], generator=generator).to(self.device)
        return order.split(self.task.batch_size)[: self.steps_per_epoch]

    def batches(self, generator: torch.Generator) -> Iterator[Batch]:
        inputs, targets = self.splits["train"]
        for indices in self.shuffled(generator):
            yield Batch(inputs.index_select(0, indices), targets.index_select(0, indices))

    def held_out(self, split: HeldOut) -> Iterator[Batch]:
        inputs, targets = (tensor.split(self.evaluation_batch_size) for tensor in self.splits[split])
        return map(Batch, inputs, targets)

    def predict(self, model: nn.Module, inputs: Any) -> Tensor:
        return model(inputs)

    def criterion(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return nn.functional.cross_entropy(outputs, targets)

    def loss(self, model: nn.Module, batch: Batch, carried: Any) -> Loss:
        return Loss(self.criterion(self.predict(model, batch.inputs), batch.targets))

    def evaluate(self, models: Sequence[nn.Module], split: HeldOut) -> list[Evaluation]:
        outputs, targets = self.predictions(models, split)
        results = []
        for parts in outputs:
            seed_globals(0, self.device)
            results.append(self.judge(parts, targets, split))
        return results

    def predictions(
        self, models: Sequence[nn.Module], split: HeldOut
    ) -> tuple[list[list[Tensor]], list[Tensor]]:
        """Each model's outputs, and the targets, batch by batch. Models that are random all draw alike."""
        targets = []
        outputs: list[list[Tensor]] = [[] for _ in models]
        for number, batch in enumerate(self.held_out(split)):
            targets.append(batch.targets)
            for model, parts in zip(models, outputs, strict=True):
                seed_globals(number, self.device)
                parts.append(self.predict(model, batch.inputs).to(self.dtype))
                beat()
        return outputs, targets

    def judge(self, outputs: list[Tensor], targets: list[Tensor], split: HeldOut) -> Evaluation:
        """The metric and the loss over a whole split."""
        guesses, truth = torch.cat(outputs), torch.cat(targets)
        loss = self.criterion(guesses, truth)
        accuracy = int((guesses.argmax(1) == truth).sum()) / truth.numel()
        return Evaluation(accuracy if loss.isfinite() else None, float(loss))


def full_steps(examples: int, batch_size: int) -> int:
    """Steps in an epoch. A last batch under half the size is left out: it would upset batch norm."""
    steps, rest = divmod(examples, batch_size)
    return max(1, steps + (rest >= max(2, batch_size / 2)))
