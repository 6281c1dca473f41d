"""Calling the user's loss and metric: which argument comes first, and what torch's losses need."""

import inspect
import math
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

Formula = Callable[[Tensor, Tensor], Any]

_TRUTH = re.compile(
    r"(?<![a-z])y?(true|truth|targets?|labels?|actuals?|gold|gt|observed|references?)(?![a-z])"
)
_GUESS = re.compile(r"pred|output|logit|score|prob|estimat|hat$|^out$")
_SURE_TRUTH = re.compile(r"(y_?)?(true|truth|targets?|labels?|actuals?|gold|gt|observed)|ground_truth")
_SURE_GUESS = re.compile(r"(y_?)?(pred[a-z]*|hat|forecasts?)")
_PERHAPS_TRUTH = re.compile(r"y(_?(t|test|val|valid|obs))?|t|obs|expected")
_PERHAPS_GUESS = re.compile(r"(y_?)?(p|out|outputs?|logits?|scores?|prob[a-z]*|model|sim|est)")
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
    if not _GUESS.search(first) and (
        (_TRUTH.search(first) and _GUESS.search(second))
        or (_SURE_TRUTH.fullmatch(first) and not _TRUTH.search(second))
        or _SURE_GUESS.fullmatch(second)
        or second in (f"{first}_hat", f"{first}_pred")
        or (_PERHAPS_TRUTH.fullmatch(first) and _PERHAPS_GUESS.fullmatch(second))
    ):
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
        kind = type(loss) if isinstance(loss, nn.Module) else getattr(loss, "func", loss)  # a partial's
        self.cross_entropy = kind in _CROSS_ENTROPY
        """Whether it is torch's own, whose classes are on axis 1."""
        self._float_targets = kind in _ON_FLOATS
        options = loss.keywords if isinstance(loss, partial) else getattr(loss, "__dict__", {})
        self.ignore_index: int = options.get("ignore_index", -100)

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


def made_up(like: Tensor, seed: int) -> Tensor:
    """Outputs that favour no class, and that pass for logits, probabilities and values alike."""
    noise = torch.rand(like.shape, generator=torch.Generator().manual_seed(seed))
    return (0.495 + 0.01 * noise).to(like)


def gradient(criterion: Criterion, outputs: Tensor, targets: Tensor) -> Tensor:
    """That of the loss by the outputs, with 0 for NaN."""
    with torch.enable_grad(), torch.autocast(outputs.device.type, enabled=False):
        (found,) = torch.autograd.grad(criterion(outputs.requires_grad_(), targets), outputs)
    return found.nan_to_num()
