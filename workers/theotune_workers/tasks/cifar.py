"""CIFAR-10 and CIFAR-100 (Krizhevsky, 2009), kept on the device as bytes and augmented in batches."""

import io
import pickle
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from theotune_spaces.spec import TaskSpec
from theotune_workers.tasks.convnets import CONVNETS
from theotune_workers.tasks.downloads import DataError, Published, obtain
from theotune_workers.tasks.supervised import Examples, Supervised
from theotune_workers.tasks.workload import Batch, HeldOut

SIDE = 32
PADDING = 4
MEAN = (0.4914, 0.4822, 0.4465)
DEVIATION = (0.2023, 0.1994, 0.2010)
HELD_OUT_ONE_IN = 10
STEPS_WORTH_COMPILING = 10_000
"""Of one trial. A few such trials win back the minute or two that compiling takes."""

_ADDRESS = "https://www.cs.toronto.edu/~kriz"
# By number of classes. The test file comes last.
PUBLISHED = {
    10: Published(
        "cifar-10-batches-py",
        {
            "data_batch_1": "c99cafc152244af753f735de768cd75f",
            "data_batch_2": "d4bba439e000b95fd0a9bffe97cbabec",
            "data_batch_3": "54ebc095f3ab1f0389bbae665268c751",
            "data_batch_4": "634d18415352ddfa80567beed471001a",
            "data_batch_5": "482c414d41f54cd18b22e5b47cb7c3cb",
            "test_batch": "40351d587109b95175f43aff81a1287e",
        },
        _ADDRESS,
        ("cifar-10-python.tar.gz", "c58f30108f718f92721af3b95e74349a"),
    ),
    100: Published(
        "cifar-100-python",
        {"train": "16019d7e3df5f24257cddd939b257f8d", "test": "f0ef6b0ae62326f3e7ffdfab6717acfc"},
        _ADDRESS,
        ("cifar-100-python.tar.gz", "eb9058c3a382ffc7106e4002c42a8d85"),
    ),
}


class Cifar(Supervised):
    """Images are stored height × width × colour, so batches are channels-last without a copy."""

    replayable = True

    def __init__(self, task: TaskSpec, device: torch.device) -> None:
        data_set, self.network = task.name.split("/")
        self.classes = int(data_set.removeprefix("cifar"))
        found = obtain(PUBLISHED[self.classes], partial(_parse, classes=self.classes))
        *parts, test = found.contents.values()
        everything = Examples(*map(torch.cat, zip(*parts, strict=True)))
        train, validation = (everything, test) if task.protocol == "paper" else _hold_out(everything)
        super().__init__(task, device, train, validation, test)
        self.official = found.official
        self.compilable = task.epochs * self.steps_per_epoch >= STEPS_WORTH_COMPILING
        if device.type == "cpu":
            self.evaluation_batch_size = 128  # larger activations fall out of the cache
        # Spelt out for a row of pixels: a broadcast over three values at a time is not vectorised.
        self._mean = self.placed(255 * torch.tensor(MEAN, dtype=torch.float64).repeat(SIDE, 1))
        self._deviation = self.placed(255 * torch.tensor(DEVIATION, dtype=torch.float64).repeat(SIDE, 1))

    def model(self) -> nn.Module:
        return CONVNETS[self.network](self.classes).to(memory_format=torch.channels_last)

    def batches(self, generator: torch.Generator) -> Iterator[Batch]:
        images, labels = self.splits["train"]
        order = self.shuffled(generator)
        corners = torch.randint(2 * PADDING + 1, (len(labels), 2), generator=generator).to(self.device)
        flips = (torch.rand(len(labels), generator=generator) < 0.5).to(self.device)
        for chosen in order:
            augmented = crop_and_flip(images.index_select(0, chosen), corners[chosen], flips[chosen])
            yield Batch(self._normalised(augmented), labels[chosen])

    def held_out(self, split: HeldOut) -> Iterator[Batch]:
        return (Batch(self._normalised(batch.inputs), batch.targets) for batch in super().held_out(split))

    def _normalised(self, images: Tensor) -> Tensor:
        return images.to(self.dtype).sub_(self._mean).div_(self._deviation).permute(0, 3, 1, 2)


def crop_and_flip(images: Tensor, corners: Tensor, flips: Tensor) -> Tensor:
    """Cut each image from its zero-padded self at its own (top, left) corner, and mirror some."""
    padded = nn.functional.pad(images, (0, 0, PADDING, PADDING, PADDING, PADDING))
    windows = padded.unfold(1, SIDE, 1).unfold(2, SIDE, 1).movedim(3, -1)
    crops = windows[torch.arange(len(images), device=images.device), corners[:, 0], corners[:, 1]]
    return torch.where(flips.view(-1, 1, 1, 1), crops.flip(2), crops).contiguous()


def _hold_out(examples: Examples) -> tuple[Examples, Examples]:
    """Training and validation images. The split keeps the classes' shares and is the same for every seed."""
    images, labels = examples
    if len(labels) < HELD_OUT_ONE_IN:
        raise DataError(f"{len(labels)} training images are too few to hold out one in {HELD_OUT_ONE_IN}.")
    shuffled = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    by_class = shuffled[labels[shuffled].argsort(stable=True)]
    held = torch.arange(len(labels)) % HELD_OUT_ONE_IN == HELD_OUT_ONE_IN - 1
    train, validation = (Examples(images[part], labels[part]) for part in (by_class[~held], by_class[held]))
    return train, validation


class _ArraysOnly(pickle.Unpickler):
    """An ordinary unpickler would run whatever code a file in the data folder names."""

    def find_class(self, module: str, name: str) -> Any:
        arrays = module.split(".")[0] == "numpy" and name in (
            "ndarray",
            "dtype",
            "_reconstruct",
            "_frombuffer",
        )
        if not arrays and (module, name) != ("_codecs", "encode"):
            raise pickle.UnpicklingError(f"it asks for {module}.{name}")
        return super().find_class(module, name)


def _parse(content: bytes, classes: int) -> Examples:
    try:
        entries = _ArraysOnly(io.BytesIO(content), encoding="latin1").load()
        entries = {key.decode() if isinstance(key, bytes) else key: value for key, value in entries.items()}
        pixels = np.asarray(entries["data"])
        labels = torch.tensor(entries["labels" if classes == 10 else "fine_labels"], dtype=torch.int64)
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise ValueError(f"not a CIFAR batch: {error!r}") from error
    if pixels.dtype != np.uint8 or labels.dim() != 1 or pixels.shape != (len(labels), 3 * SIDE * SIDE):
        raise ValueError(f"it needs {3 * SIDE * SIDE} bytes of pixels for each label")
    if not len(labels) or labels.min() < 0 or labels.max() >= classes:
        raise ValueError(f"it needs labels from 0 to {classes - 1}")
    return Examples(torch.from_numpy(pixels.reshape(-1, 3, SIDE, SIDE).transpose(0, 2, 3, 1).copy()), labels)
