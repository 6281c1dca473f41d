"""The peer of `gpu.py`: one trial as people usually write it. Eager, a DataLoader, a per-tensor optimizer."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any
from unittest import mock

import torch
from PIL import Image
from step import PlainTheoPouLa
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from theotune_workers.tasks import awd_lstm
from theotune_workers.tasks.cifar import DEVIATION, MEAN, PADDING, SIDE, Cifar
from theotune_workers.tasks.workload import Batch, Workload


class Images(Dataset):
    def __init__(self, images: Tensor, labels: Tensor, augment: bool) -> None:
        self.images, self.labels = images.cpu().numpy(), labels.tolist()
        steps = [transforms.RandomCrop(SIDE, PADDING), transforms.RandomHorizontalFlip()] if augment else []
        self.transform = transforms.Compose(
            [*steps, transforms.ToTensor(), transforms.Normalize(MEAN, DEVIATION)]
        )

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(Image.fromarray(self.images[index])), self.labels[index]


class UsualTrial:
    def __init__(self, workload: Workload, model: nn.Module, setting: dict[str, Any], bfloat16: bool) -> None:
        self.workload, self.device, self.bfloat16 = workload, workload.device, bfloat16
        self.model = model.to(self.device, memory_format=torch.contiguous_format)
        self.lr = setting["lr"]
        self.optimizer = PlainTheoPouLa(
            model.parameters(), **setting, weight_decay=workload.task.weight_decay
        )
        self.loaders: dict[str, DataLoader] = {}

    def epoch(self) -> None:
        """Train and validate."""
        with torch.backends.cudnn.flags(enabled=True, benchmark=isinstance(self.workload, Cifar)):
            if isinstance(self.workload, Cifar):
                self.train(self._images("train"))
                self._validate_on(self._images("validation"))
            else:  # scripts for language models keep the text on the device, as we do
                self.train(self.workload.batches(torch.default_generator))
                with torch.no_grad(), self._forward():
                    self.workload.evaluate([self.model.eval()], "validation")

    def train(self, batches: Iterable[Batch]) -> float:
        """The mean loss."""
        self.model.train()
        carried, losses = None, []
        for batch in batches:
            self.optimizer.zero_grad()
            with self._forward():
                objective, carried = self.workload.loss(self.model, batch, carried)
            objective.backward()
            if self.workload.task.clip:
                nn.utils.clip_grad_norm_(self.model.parameters(), self.workload.task.clip)
            self.optimizer.param_groups[0]["lr"] = self.lr * batch.rate_scale
            self.optimizer.step()
            losses.append(objective.detach())
        return float(torch.stack(losses).mean())

    @torch.no_grad()
    def _validate_on(self, batches: Iterable[Batch]) -> int:
        self.model.eval()
        with self._forward():
            return int(sum((self.model(batch.inputs).argmax(1) == batch.targets).sum() for batch in batches))

    def _images(self, split: str) -> Iterable[Batch]:
        if split not in self.loaders:
            self.loaders[split] = DataLoader(
                Images(*self.workload.splits[split], augment=split == "train"),
                batch_size=self.workload.task.batch_size,
                shuffle=split == "train",
                num_workers=min(8, os.cpu_count() or 1),
                persistent_workers=True,
                pin_memory=self.device.type == "cuda",
            )
        for tensors in self.loaders[split]:
            yield Batch(*(tensor.to(self.device, non_blocking=True) for tensor in tensors))

    @contextmanager
    def _forward(self) -> Iterator[None]:
        """Under autocast, and with the widths that `nn.LSTM` would use."""
        with (
            torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16),
            mock.patch.object(awd_lstm, "ALIGNING_DEVICES", ()) if self.workload.recurrent else nullcontext(),
        ):
            yield
