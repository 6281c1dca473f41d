"""Tell three noisy spirals apart."""

import torch
from torch import nn

from theotune import Task


def network():
    return nn.Sequential(nn.Linear(2, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 3))


arm = torch.arange(2000) % 3
radius = 0.2 + 2 * torch.rand(2000)
angle = 2.5 * radius + 2 * torch.pi / 3 * arm + 0.35 * torch.randn(2000)
points = radius[:, None] * torch.stack([angle.cos(), angle.sin()], dim=1)

task = Task(model=network, train=(points, arm), loss=nn.CrossEntropyLoss(), metric="accuracy")
