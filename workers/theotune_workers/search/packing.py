"""Dividing trials into packs."""

import math
from collections import defaultdict

from theotune_spaces.messages import TrialRecord


def form_packs(trials: list[TrialRecord], largest: int, slots: int) -> list[list[TrialRecord]]:
    """Packs of one seed and one starting epoch, largest first.

    There are as few as `largest` allows, and then enough more that no slot idles in the last round.
    Each round takes the next trials in order, since a pack of few optimizers is quicker, and deals them out
    like cards, so that its packs take equally long.
    """
    groups: dict[tuple[int, int], list[TrialRecord]] = defaultdict(list)
    for trial in trials:
        groups[trial.seed, trial.checkpoint_epoch].append(trial)
    counts = {key: math.ceil(len(group) / largest) for key, group in groups.items()}
    for _ in range(min(-sum(counts.values()) % slots, len(trials) - sum(counts.values()))):
        counts[max(groups, key=lambda key: len(groups[key]) / counts[key])] += 1
    packs = []
    for key, group in groups.items():
        sizes = [len(group[start :: counts[key]]) for start in range(counts[key])]
        for first in range(0, len(sizes), slots):
            hands = sizes[first : first + slots]
            cards, group = group[: sum(hands)], group[sum(hands) :]
            packs += [cards[start :: len(hands)] for start in range(len(hands))]
    return sorted(packs, key=len, reverse=True)
