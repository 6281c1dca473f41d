"""Sharing the cluster: a pure function from claims and nodes to slots. A slot runs one pack."""

import math
from collections import Counter
from dataclasses import dataclass

from theotune_service.queue.cluster import Node

AGEING_SECONDS = 3600
"""Waiting this long raises a queued experiment's priority by one, so that none is starved."""


@dataclass(frozen=True)
class Claim:
    id: str
    owner: str = ""
    priority: int = 0
    waited_seconds: float = 0
    running: bool = False
    cpus: int = 1
    gpus: float = 0
    most: int | None = None
    """The spec's `max_concurrent`."""
    wanted: int | None = None
    """The packs that the job has ready, where it has said."""


def allot(claims: list[Claim], nodes: list[Node]) -> dict[str, int]:
    """Slots for each claim, given oldest first.

    Running experiments keep one slot. Queued ones get one each, by priority, then with owners taking
    turns, then by age. What is left goes round by priority to those with packs ready, and last to anyone,
    whose workers then stay warm.
    """
    free = _Free(nodes)
    slots = dict.fromkeys((claim.id for claim in claims), 0)

    def grant(claim: Claim, limit: float = math.inf) -> bool:
        granted = slots[claim.id] < min(limit, claim.most or math.inf) and free.take(claim)
        slots[claim.id] += granted
        return granted

    for claim in claims:
        if claim.running:
            grant(claim)
    for claim in _in_turn(claims):
        if not grant(claim) and shortage(claim, nodes) is None:
            free.reserve(claim)  # or smaller claims would slip past it for ever
    admitted = [claim for claim in claims if slots[claim.id]]
    for only_wanted in (True, False):
        for priority in sorted({claim.priority for claim in admitted}, reverse=True):
            hungry = [claim for claim in admitted if claim.priority == priority]
            while hungry:
                hungry = [c for c in hungry if grant(c, c.wanted if only_wanted and c.wanted else math.inf)]
    return slots


def shortage(claim: Claim, nodes: list[Node]) -> str | None:
    """What the cluster lacks, if it could not run this claim even when idle."""
    if _Free(nodes).take(claim):
        return None
    able = [node for node in nodes if node.cpus and (node.gpus or not claim.gpus)]
    if not any(node.cpus for node in nodes):
        return "a worker: the cluster has none"
    if not able:
        return f"a GPU: the spec asks for {claim.gpus:g} per trial, and no node has one"
    kind = "node with a GPU" if claim.gpus else "node"
    return f"{claim.cpus} CPUs on one node: the largest {kind} has {max(node.cpus for node in able)}"


def _in_turn(claims: list[Claim]) -> list[Claim]:
    """The queued claims in the order of admission."""
    turns = Counter(claim.owner for claim in claims if claim.running)
    places = {}
    for claim in sorted((c for c in claims if not c.running), key=lambda c: -_urgency(c)):
        places[claim] = (-_urgency(claim), turns[claim.owner])
        turns[claim.owner] += 1
    return sorted(places, key=places.__getitem__)


def _urgency(claim: Claim) -> int:
    return claim.priority + int(claim.waited_seconds // AGEING_SECONDS)


class _Free:
    """What is not yet given out. A fraction of a GPU must come from one card."""

    def __init__(self, nodes: list[Node]) -> None:
        self._nodes = sorted(nodes, key=lambda node: node.gpus)  # CPU work fills nodes without GPUs first
        self._cpus = [node.cpus for node in self._nodes]
        self._cards = [[1.0] * node.gpus for node in self._nodes]
        self._reserved: set[int] = set()

    def take(self, claim: Claim) -> bool:
        for index, cards in enumerate(self._cards):
            fitting = [card for card, share in enumerate(cards) if share >= claim.gpus - 1e-9]
            open_to_it = index not in self._reserved or claim.running
            if open_to_it and self._cpus[index] >= claim.cpus and (fitting or not claim.gpus):
                self._cpus[index] -= claim.cpus
                if claim.gpus:
                    cards[fitting[0]] -= claim.gpus
                return True
        return False

    def reserve(self, claim: Claim) -> None:
        """Closes to later queued claims the node where this one is closest to fitting."""
        able = [
            i for i, node in enumerate(self._nodes) if node.cpus >= claim.cpus and node.gpus >= claim.gpus
        ]
        waits_for_gpu = claim.gpus and any(self._cpus[index] > claim.cpus for index in able)
        best = max(able, key=lambda index: (max(self._cards[index], default=0), self._cpus[index]))
        if waits_for_gpu:
            self._cards[best] = [0.0] * len(self._cards[best])  # its spare CPUs stay useful to others
        else:
            self._reserved.add(best)
