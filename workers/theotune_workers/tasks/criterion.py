"""Calling the user's loss and metric: which argument comes first, and what torch's losses need."""

import inspect
import math
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

Formula = Callable[[Tensor, Tensor], Any]

_TRUTH = re.compile(
    r"(?<![a-z])y?(true|truth|targets?|labels?|actuals?|gold|gt|observed|references?)(?![a-z])"
)
_GUESS = re.compile(r"pred|output|logit|score|prob|estimat|hat$|^out$")
_PERHAPS_TRUTH = re.compile(r"y(_?(test|val|valid))?|expected")
_SURE_GUESS = re.compile(r"(y_?)?(pred[a-z]*|hat)|y_(score|prob)[a-z]*")
_CROSS_ENTROPY = nn.CrossEntropyLoss, functional.cross_entropy
_ON_FLOATS = (
    *(nn.BCEWithLogitsLoss, functional.binary_cross_entropy_with_logits),
    *(nn.BCELoss, functional.binary_cross_entropy),
    *(nn.MSELoss, nn.L1Loss, nn.SmoothL1Loss, nn.HuberLoss),
    *(functional.mse_loss, functional.l1_loss, functional.smooth_l1_loss, functional.huber_loss),
)


def outputs_first(formula: Formula) -> Formula:
    """The formula as a function of `(outputs, targets)`, also if its signature is `(y_true, y_pred)`."""
    first, second = [*argument_names(formula), "", ""][:2]
    named = _TRUTH.search(first) and not _GUESS.search(first) and _GUESS.search(second)
    if named or (_PERHAPS_TRUTH.fullmatch(first) and _SURE_GUESS.fullmatch(second)):
        return lambda outputs, targets: formula(targets, outputs)
    return formula


def argument_names(formula: Formula) -> list[str]:
    try:
        signature = inspect.signature(formula.forward if isinstance(formula, nn.Module) else formula)
    except ValueError:  # a function written in C
        return []
    return [name.lower() for name in signature.parameters]


class Criterion:
    """The user's loss, as one number for `(outputs, targets)`."""

    def __init__(self, loss: Formula, dtype: torch.dtype) -> None:
        self.loss = loss
        self._call, self._dtype = outputs_first(loss), dtype
        kind = type(loss) if isinstance(loss, nn.Module) else loss
        self.cross_entropy = kind in _CROSS_ENTROPY
        """Whether it is torch's own, whose classes are on axis 1."""
        self._float_targets = getattr(kind, "func", kind) in _ON_FLOATS  # `func` is a partial's
        self.ignore_index: int = getattr(loss, "ignore_index", -100)

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if self.cross_entropy:
            if outputs.ndim < 2 or outputs.shape[1] < 2:  # over one class it is 0, whatever the weights
                raise ValueError(
                    f"Task: cross-entropy needs one output for each class, but got {tuple(outputs.shape)}. "
                    "Pass a loss such as nn.MSELoss() or nn.BCEWithLogitsLoss()."
                )
            loss = self._call(outputs, targets.long() if targets.dtype == torch.bool else targets)
        else:
            # Some losses raise on NaN, such as binary cross-entropy, but a divergence is no error.
            broken = outputs.isnan()
            targets = targets.to(self._dtype) if self._float_targets else targets.clone()
            with torch.autocast(outputs.device.type, enabled=False):
                loss = self._call(outputs.to(self._dtype).masked_fill(broken, 0.5), targets)
            loss = torch.where(broken.any(), math.nan, loss)
        if loss.numel() != 1:
            raise ValueError(f"Task: loss must return one number for a batch, not {tuple(loss.shape)}.")
        return loss.reshape(())
