"""A user's small model that played no part in tuning theotune: a regression network with norm and dropout."""

import torch
from torch import nn

from theotune import Task


def network():
    hidden = [nn.Linear(10, 48), nn.LayerNorm(48), nn.GELU(), nn.Dropout(0.1), nn.Linear(48, 48), nn.GELU()]
    return nn.Sequential(*hidden, nn.Linear(48, 1))


# Friedman's first regression problem (1991), scaled to about unit variance.
x = torch.rand(1500, 10)
y = 10 * torch.sin(torch.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3] + 5 * x[:, 4]
y = (y + torch.randn(1500) - 14) / 5

task = Task(model=network, train=(x, y[:, None]), loss=nn.MSELoss(), metric="loss")
