"""One optimizer's settings as they stand: which to confirm, and which to bring back when others fall."""

from collections import Counter
from dataclasses import dataclass, field

from theotune_spaces.messages import Direction, Phase, TrialRecord
from theotune_spaces.ranking import rank_settings
from theotune_workers.search.pruning import Pruner
from theotune_workers.search.sampling import Setting

MOST_FAILURES = 12
"""Once this many settings have ended in errors after promotion, or in confirmation, no more are tried."""


@dataclass(eq=False)
class Contender:
    """A setting, with its trials by phase and seed."""

    setting: Setting
    trials: dict[Phase, dict[int, TrialRecord]] = field(default_factory=lambda: {"search": {}, "confirm": {}})
    stopped_at: int | None = None
    """The rung that it did not pass, unless it has been promoted since."""
    promoted: bool = False

    @property
    def first(self) -> TrialRecord:
        """The trial on which it is pruned."""
        return next(iter(self.trials["search"].values()))

    @property
    def pruned(self) -> bool:
        """Whether it reached the rung at which it stopped."""
        return self.stopped_at in self.first.probes

    def lost(self, phase: Phase) -> list[TrialRecord]:
        return [trial for trial in self.trials[phase].values() if trial.state != "completed"]

    def failed(self, phase: Phase) -> bool:
        return any(trial.state == "failed" for trial in self.trials[phase].values())


class Contest:
    """All the settings of one optimizer, in the order of their numbers."""

    def __init__(self, pruner: Pruner, direction: Direction) -> None:
        self.pruner = pruner
        self.contenders: list[Contender] = []
        self._direction = direction

    def ranked(self) -> list[Contender]:
        """The settings that completed a search trial, best first."""
        trials = (trial for one in self.contenders for trial in one.trials["search"].values())
        return [self.contenders[seeds[0].setting] for seeds in rank_settings(trials, self._direction)]

    def unconfirmed(self) -> list[Contender]:
        """The candidates for confirmation that are left, best first."""
        if self._hopeless:
            return []
        return [one for one in self.ranked() if one.stopped_at is None and not one.trials["confirm"]]

    def promote(self, wanted: int) -> list[Contender]:
        """Brings back as many pruned settings as are missing from `wanted` candidates that lost no seed."""
        missing = wanted - sum(not one.lost("search") for one in self.unconfirmed())
        promoted: list[Contender] = []
        for group in self._reserve() if missing > 0 else []:
            if len(promoted) < missing:
                promoted += group
        for one in promoted:
            one.stopped_at, one.promoted = None, True
        return promoted

    @property
    def needs_another(self) -> bool:
        """Whether every setting that went to confirmation lost a seed there."""
        return bool(self._confirmed) and all(one.lost("confirm") for one in self._confirmed)

    @property
    def has_more(self) -> bool:
        return bool(self.unconfirmed() or self._reserve())

    @property
    def hardest_seed(self) -> int:
        """The confirmation seed that was lost most often."""
        losses = Counter(trial.seed for one in self._confirmed for trial in one.lost("confirm"))
        return losses.most_common(1)[0][0]

    @property
    def _confirmed(self) -> list[Contender]:
        return [one for one in self.contenders if one.trials["confirm"]]

    @property
    def _hopeless(self) -> bool:
        return sum(one.failed("confirm") for one in self.contenders) >= MOST_FAILURES

    def _reserve(self) -> list[list[Contender]]:
        """The pruned settings in tied groups: those that went furthest first, and then by their probes."""
        failed = [one for one in self.contenders if one.promoted and one.failed("search")]
        if self._hopeless or len(failed) >= MOST_FAILURES:
            return []
        groups = []
        for rung in reversed(self.pruner.rungs):
            left = {
                one.setting.number: one for one in self.contenders if one.stopped_at == rung and one.pruned
            }
            groups += [[left.pop(n) for n in group if n in left] for group in self.pruner.ranking(rung)]
            groups += [list(left.values())]  # their probes diverged
        return [group for group in groups if group]
