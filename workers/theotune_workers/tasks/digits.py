"""scikit-learn's 8×8 digits, with a 64-128-128-10 network."""

from importlib.metadata import distribution

import numpy as np
import torch
from torch import nn

from theotune_spaces.spec import TaskSpec
from theotune_workers.tasks.supervised import Examples, Supervised

HELD_OUT = 360  # a fifth of the images for validation, and another for test


class Digits(Supervised):
    official = True
    stackable = True
    replayable = True
    cheap = True

    def __init__(self, task: TaskSpec, device: torch.device) -> None:
        # Read from its file, because importing scikit-learn takes longer than a pack's training.
        path = distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")
        table = torch.from_numpy(np.loadtxt(str(path), delimiter=",", dtype=np.int64))
        table = table[torch.randperm(len(table), generator=torch.Generator().manual_seed(0))]
        parts = table.split([len(table) - 2 * HELD_OUT, HELD_OUT, HELD_OUT])
        splits = (Examples(part[:, :-1] / 16, part[:, -1].contiguous()) for part in parts)
        super().__init__(task, device, *splits)

    def model(self) -> nn.Module:
        return nn.Sequential(
            nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 10)
        )
