"""When settings are probed for pruning, and how many of them go on."""

from theotune_spaces.spec import Spec

PROBE_EPOCHS = 0.5
"""How long a probe's copy trains at a cooled-down rate."""
REDUCTION = 3
"""One in this many settings passes a rung, and each rung is this many times later than the one before."""

_LAST_RUNG = 0.3  # of the epochs
_AUTO_RUNGS = 3  # a fourth would judge a setting on a hundredth of its training
_AUTO_EARLIEST = 2  # after one epoch a probe measures little but the speed of the start
_AUTO_FINALISTS = 4  # probes tell good settings from bad ones, but not the best few from each other
_AUTO_WORTHWHILE = 0.75  # of the unpruned cost: a smaller saving is not worth the risk


def fewest_survivors(spec: Spec) -> int:
    """Pruning always leaves confirmation its candidates."""
    return max(spec.confirm.top, _AUTO_FINALISTS if spec.search.pruner == "auto" else 1)


def rungs(spec: Spec, settings: int, cheap: bool = False) -> list[int]:
    """The epochs at which one optimizer's settings are probed. Empty means no pruning.

    `cheap` says that a trial costs less than the stop at a rung would.
    """
    auto = spec.search.pruner == "auto"
    if spec.search.pruner == "none" or (auto and cheap):
        return []
    epochs = spec.task.epochs
    field = _field_sizes(settings, fewest_survivors(spec))
    ladder = [round(epochs * _LAST_RUNG / REDUCTION**back) for back in range(len(field) - 1)]
    if not auto:
        return sorted({epoch for epoch in ladder if epoch >= 1})

    chosen = sorted({epoch for epoch in ladder[:_AUTO_RUNGS] if epoch >= _AUTO_EARLIEST})
    stages = zip(field, [0, *chosen], [*chosen, epochs], strict=False)
    cost = sum(size * (end - start) for size, start, end in stages) + PROBE_EPOCHS * sum(field[: len(chosen)])
    return chosen if cost <= _AUTO_WORTHWHILE * settings * epochs else []


def _field_sizes(settings: int, fewest: int) -> list[int]:
    """How many settings train before the first rung and after each, until no more may go."""
    sizes = [settings]
    while sizes[-1] > fewest:
        sizes.append(max(fewest, (sizes[-1] + 1) // REDUCTION))
    return sizes
