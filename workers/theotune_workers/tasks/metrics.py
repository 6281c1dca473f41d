"""The metrics that read outputs as the loss does: accuracy, and scikit-learn's functions."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from theotune_workers.tasks.criterion import Criterion, Formula, argument_names
from theotune_workers.tasks.pairing import Pairing

Paired = Sequence[tuple[Tensor, Tensor, Pairing]]
"""The outputs and targets of each batch, and how the loss pairs them."""


def accuracy(criterion: Criterion, batches: Paired) -> float:
    """The share of the targets that the loss counts whose class has the largest output."""
    right, counted = [], []
    for outputs, targets, pairing in batches:
        if pairing.axis is not None:
            chosen = outputs.argmax(pairing.axis)
        elif criterion.chance and (outputs.ndim == 1 or 1 in outputs.shape[1:]):
            chosen = criterion.chance(outputs) > 0.5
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


def scikit_learn_score(metric: Any, criterion: Criterion, batches: Paired) -> float:
    """Calls it with the true values, and then the classes, probabilities or values that it takes."""
    rows = [_rows(metric, criterion, *batch) for batch in batches]
    truth, guesses = (torch.cat(parts).cpu().numpy() for parts in zip(*rows, strict=True))
    return metric(truth, guesses)


def _rows(
    metric: Formula, criterion: Criterion, outputs: Tensor, targets: Tensor, pairing: Pairing
) -> tuple[Tensor, Tensor]:
    function = from_scikit_learn(metric)
    assert function is not None
    takes = argument_names(metric)[1]
    of_values = function.__module__.endswith("_regression")
    of_margins = takes == "pred_decision"
    of_classes = not (of_margins or takes in ("y_score", "y_proba") or "log_loss" in function.__name__)
    outputs = outputs.double()

    if pairing.axis is not None:
        table = outputs.movedim(pairing.axis, -1).flatten(0, -2)[pairing.counted.flatten()]
        truth = targets[pairing.counted].long()
        if of_classes:
            return truth, table.argmax(1)
        if of_margins:
            return truth, table[:, 1] - table[:, 0] if table.shape[1] == 2 else table
        normalised = (table >= 0).all() and torch.allclose(table.sum(1), table.new_ones(()), atol=1e-2)
        chances = table / table.sum(1, keepdim=True) if normalised else table.softmax(1)
        return truth, chances[:, 1] if table.shape[1] == 2 else chances

    if outputs.numel() != targets.numel():
        raise _unreadable(function.__name__, outputs, targets)
    guesses = outputs.reshape(targets.shape)
    if criterion.chance and not of_margins:
        guesses = criterion.chance(guesses)
        guesses = (guesses > 0.5).long() if of_classes and not of_values else guesses
    elif not (of_values or of_margins or takes == "y_score"):
        raise _unreadable(function.__name__, outputs, targets)
    # scikit-learn reads a table as several outputs or labels. Sequences are pooled, without their padding.
    table_like = targets.ndim == 2 and targets.shape[1] > 1 and bool(pairing.counted.all())
    return (targets, guesses) if table_like else (targets[pairing.counted], guesses[pairing.counted])


def _unreadable(name: str, outputs: Tensor, targets: Tensor) -> ValueError:
    return ValueError(
        f"Task: {name} needs class numbers as targets, and a loss that raises the output of each target's "
        f"class at the target's own place, but got outputs {tuple(outputs.shape)} and {targets.dtype} "
        f"targets {tuple(targets.shape)}. If the loss shifts or renumbers the targets, do that in the data. "
        'Or pass metric="loss" or a function of your own.'
    )
