"""Setting a model's mode. Users' overrides of `train` often return nothing, so calls cannot be chained."""

from torch import nn


def for_training(model: nn.Module) -> nn.Module:
    model.train()
    return model


def for_scoring(model: nn.Module) -> nn.Module:
    model.eval()
    return model
