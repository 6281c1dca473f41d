"""Scoring models on held-out data, so that one that raises does not take the others with it."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import nn

from theotune_workers.tasks.modes import for_scoring
from theotune_workers.tasks.seeding import derive_seed, seed_globals
from theotune_workers.tasks.workload import Evaluation, HeldOut, Workload
from theotune_workers.training import mishaps
from theotune_workers.training.learner import Learner
from theotune_workers.training.precision import autocast


def evaluate(workload: Workload, models: Sequence[nn.Module], split: HeldOut) -> list[Evaluation]:
    if not models:
        return []
    seed_globals(0, workload.device)
    with torch.no_grad(), autocast(workload):
        return workload.evaluate([*map(for_scoring, models)], split)


def validate(workload: Workload, learners: Sequence[Learner], seed: int) -> dict[Learner, Evaluation]:
    """The validation result of each learner, or of its mean iterate. One that raises gets a mishap."""

    def score(some: Sequence[Learner]) -> list[Evaluation]:
        return evaluate(workload, [_measured(workload, one, seed) for one in some], "validation")

    try:
        return dict(zip(learners, score(learners), strict=True))
    except Exception as error:
        mishaps.spare_the_trial(error)
        if len(learners) > 1:
            return {
                one: found for each in learners for one, found in validate(workload, [each], seed).items()
            }
        (learner,) = learners
        learner.mishap = mishaps.of_model(error, workload, learner.scored, partial(score, learners))
        return {}


def _measured(workload: Workload, learner: Learner, seed: int) -> nn.Module:
    """The model that is scored. A mean of iterates first gets batch-norm statistics of its own."""
    if learner.mean:
        seed_globals(derive_seed(seed, "mean"), workload.device)
        with autocast(workload):
            learner.mean.measure(workload.batches(torch.Generator().manual_seed(seed)))
    return learner.scored.model
