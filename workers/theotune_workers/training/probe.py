"""A look ahead: the score that a trial would have if it settled down now."""

import math
from collections.abc import Sequence

from theotune_spaces.rungs import PROBE_EPOCHS
from theotune_workers.tasks.seeding import derive_seed
from theotune_workers.tasks.workload import Workload
from theotune_workers.training.evaluation import validate
from theotune_workers.training.learner import Learner
from theotune_workers.training.lockstep import Lockstep

COOLING = 0.1


def probe(workload: Workload, learners: Sequence[Learner], seed: int) -> list[float | None]:
    """The validation score of a copy of each learner after `PROBE_EPOCHS` more, or None if it diverges."""
    copies = [_settling(learner) for learner in learners]
    lockstep = Lockstep(workload, copies)
    for lap in range(math.ceil(PROBE_EPOCHS)):
        share = min(1.0, PROBE_EPOCHS - lap)
        losses = lockstep.train(derive_seed(seed, lap), math.ceil(share * workload.steps_per_epoch))
    sound = [one for one, loss in zip(copies, losses, strict=True) if math.isfinite(loss) and not one.mishap]
    scores = {
        one: score
        for one, (score, _) in validate(workload, sound, seed).items()
        if score is not None and math.isfinite(score)
    }
    for learner, copy in zip(learners, copies, strict=True):
        learner.seconds += copy.seconds
    return [scores.get(one) for one in copies]


def _settling(learner: Learner) -> Learner:
    """A copy that settles as the trial itself will in the end: by averaging, or at a lower rate."""
    copy = learner.fork()
    if learner.options.schedule == "constant" and learner.options.averaging != "none":
        copy.start_averaging()
    else:
        copy.rate_factor = learner.rate_factor * COOLING
    return copy
