"""A model's loss and metric over a whole split of the user's data."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from theotune_spaces import limits
from theotune_workers.tasks import metrics
from theotune_workers.tasks.criterion import Criterion, Formula, outputs_first
from theotune_workers.tasks.joining import FILLER, Batches, ignored_target
from theotune_workers.tasks.pairing import Pairing, pairing
from theotune_workers.tasks.workload import Evaluation


def metric_name(metric: str | Formula) -> str:
    if isinstance(metric, str):
        return metric
    named = metrics.from_scikit_learn(metric) or metric
    name = getattr(named, "__name__", type(named).__name__)
    if name == "accuracy":  # ours is a fraction and is shown times 100; theirs may be in percent
        return "own accuracy"
    return name[: limits.TEXT_CHARACTERS] if name and name.isprintable() and name != "<lambda>" else "score"


class Scorer:
    """Scores outputs against one split's targets. What depends on the targets alone is worked out once."""

    def __init__(self, criterion: Criterion, metric: str | Formula, like: Batches, targets: Batches) -> None:
        self._criterion, self._metric, self._targets = criterion, metric, targets
        self._shapes = [part.shape for part in like.parts]
        even = like.even and targets.even
        self._fill = 0 if even else ignored_target(criterion, like, targets)
        """The target that pads batches to one length, or None if the loss would count any."""
        self._pairings: list[Pairing] = []
        if metric == "accuracy" if isinstance(metric, str) else metrics.from_scikit_learn(metric):
            pairs = zip(like.parts, targets.parts, strict=True)
            self._pairings = [pairing(criterion, *pair) for pair in pairs]
        elif callable(metric) and self._fill is None:
            raise ValueError(
                "Task: a metric gets a whole split at once, but the batches have different lengths and the "
                "loss counts their padding. Pad the targets with a value that the loss ignores."
            )

    def serves(self, outputs: Batches, targets: Batches) -> bool:
        """Whether these are still the targets that it was made for."""
        pairs = zip(targets.parts, self._targets.parts, strict=True)
        return self._shapes == [part.shape for part in outputs.parts] and all(
            torch.equal(*two) for two in pairs
        )

    def __call__(self, outputs: Batches) -> Evaluation:
        if self._fill is None:
            loss = self._mean_of_batches(outputs.parts)
        else:
            whole = outputs.joined(FILLER)
            loss = self._criterion(whole, self._joined_targets)
        if not loss.isfinite():  # metrics from libraries raise on NaN, but a divergence is no error
            return Evaluation(None, float(loss))
        paired = list(zip(outputs.parts, self._targets.parts, self._pairings, strict=False))
        if isinstance(self._metric, str):
            score = loss if self._metric == "loss" else metrics.accuracy(paired)
        elif self._pairings:
            score = metrics.scikit_learn_score(self._metric, paired)
        else:
            score = outputs_first(self._metric)(whole.cpu(), self._joined_targets.to("cpu", copy=True))
        return Evaluation(None if score is None else float(score), float(loss))

    @cached_property
    def _joined_targets(self) -> Tensor:
        assert self._fill is not None
        return self._targets.joined(self._fill)

    def _mean_of_batches(self, outputs: Sequence[Tensor]) -> Tensor:
        targets = self._targets.parts
        losses = torch.stack(list(map(self._criterion, outputs, targets)))
        sizes = losses.new_tensor([part.numel() for part in targets])
        return (losses * sizes).sum() / sizes.sum()
