"""A few steps of a trial that does not count, to see whether it can be resumed and scheduled."""

from collections.abc import Callable
from itertools import cycle, islice

import torch

from theotune_workers.tasks.workload import Workload
from theotune_workers.training.counters import Counters
from theotune_workers.training.learner import Learner
from theotune_workers.training.lockstep import Lockstep
from theotune_workers.training.mishaps import Mishap
from theotune_workers.training.saving import from_bytes, to_bytes

_STEPS = 2
_MOST_ROUNDS = 10  # some optimizers gather statistics for a few steps before they move


class Rehearsal:
    def __init__(self, workload: Workload, new_learner: Callable[[], Learner]) -> None:
        self._workload, self._new_learner = workload, new_learner
        self._learner = new_learner()
        self._batches = list(islice(cycle(workload.batches(torch.Generator().manual_seed(0))), _STEPS))

    def begin(self) -> Mishap | None:
        """Takes the first steps, and gives what they raised."""
        self._train(self._learner)
        return self._learner.mishap

    def resumes(self) -> bool:
        """Whether a learner made from a checkpoint goes on as the original does, however much later."""
        learner, counters = self._learner, Counters()
        checkpoint, start = to_bytes(learner.checkpoint(self._workload)), learner.weights.vector.clone()
        self._train(learner)
        if learner.mishap or not learner.weights.vector.isfinite().all():
            return True  # the trials themselves will show that
        exact = self._workload.device.type == "cpu" and torch.get_num_threads() == 1
        tolerance = (1e-4 if exact else 0.2) * torch.dist(learner.weights.vector, start)

        def repeats() -> bool:
            resumed = self._new_learner()
            resumed.load(from_bytes(checkpoint))
            self._train(resumed)
            if resumed.mishap:
                raise resumed.mishap.error
            return bool(torch.dist(learner.weights.vector, resumed.weights.vector) <= tolerance)

        if not repeats():
            return False
        with counters.wound_forward() as any_moved:
            return not any_moved or repeats()

    def follows_its_rate(self) -> bool:
        """False if the weights move, and move just the same at a tenth of the rate."""
        learner, slowed = self._learner, self._learner.fork()
        start = learner.weights.vector.clone()
        for _ in range(_MOST_ROUNDS):
            self._train(learner)
            self._train(slowed, 0.1)
            if learner.mishap or not torch.equal(learner.weights.vector, slowed.weights.vector):
                return True
        return torch.equal(learner.weights.vector, start)

    def _train(self, learner: Learner, rate_scale: float = 1.0) -> None:
        batches = [batch._replace(rate_scale=rate_scale) for batch in self._batches]
        Lockstep(self._workload, [learner]).train_on(batches, 0)
