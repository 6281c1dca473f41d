"""The schedules that are known before a run begins, and which options a run is too short for."""

import math

from theotune_spaces.spec import Training


def ticks_before_the_drop(options: Training, total: int) -> int:
    return max(1, round(options.decay_at * total))


def planned_factor(options: Training, done: int, total: int) -> float:
    """What multiplies the initial rate once `done` of `total` ticks have passed. `plateau` plans nothing.

    A tick is an epoch or, in a run of one epoch, a step.
    """
    if options.schedule == "step":
        return options.decay_factor if done >= ticks_before_the_drop(options, total) else 1.0
    if options.schedule == "cosine":
        return (1 + math.cos(math.pi * min(done, total) / total)) / 2
    return 1.0


def idle_options(options: Training, epochs: int) -> list[str]:
    """Which of `schedule` and `averaging` is switched on, but cannot act before the last epoch has ended."""
    until_a_plateau = options.patience + 1
    schedule_idles = {
        "step": epochs > 1 and planned_factor(options, epochs - 1, epochs) == 1,
        "plateau": epochs <= until_a_plateau,
    }
    averaging_idles = {"patience": epochs <= until_a_plateau, "nonmonotone": epochs <= until_a_plateau + 1}
    idle = {
        "schedule": schedule_idles.get(options.schedule),
        "averaging": averaging_idles.get(options.averaging),
    }
    return [name for name, idles in idle.items() if idles]
