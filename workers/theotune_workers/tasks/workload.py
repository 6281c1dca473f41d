"""The contract that every task fulfils.

A workload holds data and formulas, and nothing that belongs to a trial: one instance serves every
pack of a worker. Training owns the seeds, train and eval modes, autocast, gradients and optimizers.
"""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from theotune_spaces.messages import Direction
from theotune_spaces.spec import TaskSpec

HeldOut = Literal["validation", "test"]


class Batch(NamedTuple):
    """One step's data, on the device. Every trial of a pack reads it, so none may change it."""

    inputs: Any
    targets: Any
    rate_scale: float = 1.0
    """Multiplies the learning rate for this step alone."""


class Loss(NamedTuple):
    objective: Tensor
    """The scalar to differentiate, penalties included. Its mean over an epoch is the training loss."""
    carried: Any = None
    """Detached state for the same trial's next step, such as a hidden state."""


class Evaluation(NamedTuple):
    score: float | None
    """The task's metric. None or a value that is not finite means that the trial has diverged."""
    loss: float


class Workload(ABC):
    """A task, loaded. The constructor sets every attribute below that has no default."""

    metric: str
    direction: Direction
    examples: dict[str, int]
    """The size of `train`, `validation` and `test`. Under `protocol: paper`, validation is the test set."""
    fingerprint: str
    """A hash of the data, the same on every machine and device."""
    steps_per_epoch: int
    """How many batches `batches` yields; an estimate will do where that varies."""
    official: bool = False
    """Whether the data is the complete published set."""
    stackable: bool = False
    """Whether to try one batched pass over a pack's stacked weights. It rules out `Loss.carried`."""
    compilable: bool = False
    """Whether `loss` may go through `torch.compile` on CUDA: few batch shapes, and no cuDNN RNN."""
    replayable: bool = False
    """Whether `loss` runs the same kernels for every batch of one shape, so that they can be recorded."""
    recurrent: bool = False
    """Whether the model has cuDNN's recurrent layers, which rules out autocast under `precision: auto`."""
    cheap: bool = False
    """Whether a trial costs so little that pruning cannot pay for itself."""
    draws_by_itself: bool = False
    """Whether the model or the loss has a generator that all trials share, so that no step repeats."""
    share: float = 1.0
    """The part of a GPU's memory that a pack may use."""
    scored_at_end: bool = False
    """Whether a trial's score is that of its last epoch instead of its best."""

    def __init__(self, task: TaskSpec, device: torch.device) -> None:
        self.task = task
        self.device = device
        self.dtype = torch.float64 if task.precision == "float64" else torch.float32
        """Of the weights, and so of floating-point inputs."""

    def converted(self, module: nn.Module) -> nn.Module:
        """The module on `device` and in `dtype`. `Module.to` would make its complex tensors real."""
        return (module.double() if self.dtype == torch.float64 else module.float()).to(self.device)

    @abstractmethod
    def model(self) -> nn.Module:
        """A new model on the CPU, initialised from torch's global generator, which is already seeded.

        Training moves it to `device` and `dtype`, keeps its memory format and tied weights, and
        makes a deep copy for each trial.
        """

    @abstractmethod
    def batches(self, generator: torch.Generator) -> Iterator[Batch]:
        """One epoch of training data. Order and augmentation come from `generator`, which is on the CPU.

        Draw for the whole epoch and move the draws to the device once: a copy per step would make
        the host wait for the GPU. The caller may stop early.
        """

    @abstractmethod
    def loss(self, model: nn.Module, batch: Batch, carried: Any) -> Loss:
        """The training loss, without reading a tensor on the host. `carried` is None as an epoch starts.

        Dropout draws from the device's global generator, which is seeded alike for every trial.
        """

    @abstractmethod
    def evaluate(self, models: Sequence[nn.Module], split: HeldOut) -> list[Evaluation]:
        """Score each model, independently of the others. They are in eval mode, and gradients are off."""


def fingerprint(*tensors: Tensor) -> str:
    """A hash of the tensors' types, shapes and values."""
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(f"{tensor.dtype}{tuple(tensor.shape)}".encode())
        digest.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()[:16]
