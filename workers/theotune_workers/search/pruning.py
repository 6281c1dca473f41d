"""Which of an optimizer's settings go on after a rung: successive halving that never splits a tie."""

import json
import math
import zlib
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Mapping
from itertools import accumulate

from theotune_spaces.messages import Direction
from theotune_spaces.optimizers import split_setting
from theotune_spaces.ranking import badness
from theotune_spaces.rungs import REDUCTION, fewest_survivors
from theotune_spaces.schedules import ticks_before_the_drop
from theotune_spaces.spec import Params, Spec

_ROUNDING = 1e-5
"""Scores this close, relative to their size, are tied: another pack or device could swap them."""


class Pruner:
    """Judges one optimizer's settings, by their numbers. Each wave competes with those before it."""

    def __init__(self, spec: Spec, label: str, direction: Direction, rungs: list[int]) -> None:
        self.rungs = rungs
        self._spec, self._use, self._direction = spec, spec.optimizers[label].use, direction
        self._brackets: dict[int, int] = {}
        self._twins: dict[int, dict[Hashable, list[int]]] = {rung: defaultdict(list) for rung in rungs}
        self._scores: dict[int, dict[int, float]] = {rung: {} for rung in rungs}

    def enter(self, rung: int, number: int, params: Params, score: float | None) -> None:
        """Add a setting's probe to the field of a rung."""
        hyperband = self._spec.search.pruner == "hyperband"
        self._brackets[number] = _bracket(params, len(self.rungs)) if hyperband else 0
        self._twins[rung][self._in_effect(params, rung)].append(number)
        finite = score is not None and math.isfinite(score)
        self._scores[rung][number] = badness(score if finite else None, self._direction)

    def ranking(self, rung: int) -> list[list[int]]:
        """The field in groups that the probes cannot tell apart, best first, without the unscored."""
        scores = self._scores[rung]
        scored = [(min(scores[number] for number in twins), twins) for twins in self._twins[rung].values()]
        groups: list[list[int]] = []
        previous = math.inf
        for score, twins in sorted(pair for pair in scored if pair[0] < math.inf):
            if not math.isclose(score, previous, rel_tol=_ROUNDING):
                groups.append([])
            groups[-1] += twins
            previous = score
        return groups

    def survivors(self, rung: int) -> set[int]:
        """The settings that go on. Where one of a group does, all do."""
        groups = self.ranking(rung)
        places: dict[int, list[int]] = defaultdict(list)
        for place, group in enumerate(groups):
            for number in group:
                places[self._brackets[number]].append(place)
        passing = set(range(min(len(groups), fewest_survivors(self._spec))))
        for bracket, field in places.items():
            spared = bracket > self.rungs.index(rung)
            # Counted by groups too, so that a few large ones cannot take all the places.
            passing.update(field if spared else _best_third(field) + _best_third(sorted(set(field))))
        return {number for place in passing for number in groups[place]}

    def _in_effect(self, params: Params, rung: int) -> Hashable:
        """What of a setting has surely acted on its training by a rung. Settings equal in this are twins.

        Nobody can say beforehand when `plateau` or `averaging` will start, so they never count.
        """
        own, options = split_setting(self._use, params, self._spec.task)
        late = {"schedule", "decay_at", "decay_factor", "averaging", "patience"}
        drop = ticks_before_the_drop(options, self._spec.task.epochs)
        rates: Hashable = None
        if options.schedule == "step" and drop < rung:
            rates = drop, options.decay_factor
        elif options.schedule == "cosine" and rung > 1:
            rates = "cosine"
        return json.dumps(own | options.model_dump(exclude=late), sort_keys=True), rates


def _best_third(places: list[int]) -> list[int]:
    return places[: max(1, (len(places) + 1) // REDUCTION)]


def _bracket(params: Mapping[str, object], rungs: int) -> int:
    """How many rungs a setting skips under Hyperband. Drawn from the setting, so no grid's order matters."""
    shares = [math.ceil((rungs + 1) * REDUCTION**left / (left + 1)) for left in range(rungs, -1, -1)]
    draw = zlib.crc32(json.dumps(params, sort_keys=True).encode()) % sum(shares)
    return bisect_left(list(accumulate(shares)), draw + 1)
