"""The metrics that read outputs as the loss does: accuracy, and scikit-learn's functions."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from theotune_workers.tasks.criterion import Formula, argument_names
from theotune_workers.tasks.pairing import Pairing

Paired = Sequence[tuple[Tensor, Tensor, Pairing]]
"""The outputs and targets of each batch, and how the loss pairs them."""


def accuracy(batches: Paired) -> float:
    """The share of the targets that the loss counts whose class has the largest output."""
    right, counted = [], []
    for outputs, targets, pairing in batches:
        if pairing.axis is not None:
            chosen, targets = outputs.argmax(pairing.axis), _classes(targets, pairing)
        elif pairing.chance and (outputs.ndim == 1 or 1 in outputs.shape[1:]):
            chosen, targets = pairing.chance(outputs) > 0.5, _binary(targets, pairing)
        else:
            raise _unreadable("accuracy", outputs, targets)
        right.append(((chosen.reshape(targets.shape) == targets) & pairing.counted).sum())
        counted.append(pairing.counted.sum())
    if not (total := int(torch.stack(counted).sum())):
        raise ValueError("Task: accuracy has nothing to count, because the loss ignores every target.")
    return int(torch.stack(right).sum()) / total


def from_scikit_learn(metric: Any) -> Any | None:
    """The function of `sklearn.metrics` that a metric is, or that it is a partial of."""
    function = getattr(metric, "func", metric)
    return function if str(getattr(function, "__module__", "")).startswith("sklearn.metrics.") else None


def takes_values(metric: Any) -> bool:
    """Whether it is one of scikit-learn's regression metrics."""
    return getattr(from_scikit_learn(metric), "__module__", "").endswith("_regression")


def scikit_learn_score(metric: Any, batches: Paired) -> float:
    """Calls it with the true values, and then the classes, probabilities or values that it takes."""
    rows = [_rows(metric, *batch) for batch in batches]
    truth, guesses = (torch.cat(parts).cpu().numpy() for parts in zip(*rows, strict=True))
    return metric(truth, guesses)


def _rows(metric: Formula, outputs: Tensor, targets: Tensor, pairing: Pairing) -> tuple[Tensor, Tensor]:
    function = from_scikit_learn(metric)
    assert function is not None
    takes = argument_names(metric)[1]
    of_values = takes_values(metric)
    of_margins = takes == "pred_decision"
    of_classes = not (of_margins or takes in ("y_score", "y_proba") or "log_loss" in function.__name__)
    outputs = outputs.double()

    if pairing.axis is not None:
        table = outputs.movedim(pairing.axis, -1).flatten(0, -2)[pairing.counted.flatten()]
        normalised = (table >= 0).all() and torch.allclose(table.sum(1), table.new_ones(()), atol=1e-2)
        chances = table / table.sum(1, keepdim=True) if normalised else table.softmax(1)
        if pairing.one_hot and (of_values or "dcg" in function.__name__):
            return targets.movedim(pairing.axis, -1)[pairing.counted], chances
        truth = _classes(targets, pairing)[pairing.counted].long()
        if of_classes:
            return truth, table.argmax(1)
        if of_margins:
            return truth, table[:, 1] - table[:, 0] if table.shape[1] == 2 else table
        return truth, chances[:, 1] if table.shape[1] == 2 else chances

    if outputs.numel() != targets.numel():
        raise _unreadable(function.__name__, outputs, targets)
    guesses = outputs.reshape(targets.shape)
    if pairing.chance and not of_margins:
        guesses = pairing.chance(guesses)
        if of_classes and not of_values:
            guesses = (guesses > 0.5).long()
        if not of_values:
            targets = _binary(targets, pairing).long()
    elif not (of_values or of_margins or takes == "y_score"):
        raise _unreadable(function.__name__, outputs, targets)
    if targets.ndim != 2 or targets.shape[1] == 1:
        return targets[pairing.counted], guesses[pairing.counted]
    if not pairing.counted.all():
        raise ValueError(
            f"Task: {function.__name__} scores each column of the targets apart, and cannot leave out the "
            "cells that the loss ignores. Call it from a function of your own that picks them."
        )
    return targets, guesses


def _classes(targets: Tensor, pairing: Pairing) -> Tensor:
    return targets.double().argmax(pairing.axis) if pairing.one_hot else targets


def _binary(targets: Tensor, pairing: Pairing) -> Tensor:
    """Labels, also from smoothed ones."""
    counted = targets[pairing.counted]
    if ((counted < 0) | (counted > 1)).any():
        raise ValueError("Task: binary cross-entropy needs targets from 0 to 1. Turn labels of -1 into 0.")
    return targets > 0.5


def _unreadable(name: str, outputs: Tensor, targets: Tensor) -> ValueError:
    return ValueError(
        f"Task: {name} needs class numbers as targets, and a loss that raises the output of each target's "
        f"class at the target's own place, but got outputs {tuple(outputs.shape)} and {targets.dtype} "
        f"targets {tuple(targets.shape)}. If the loss shifts or renumbers the targets, do that in the data. "
        'Or pass metric="loss" or a function of your own.'
    )
