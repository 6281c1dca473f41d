"""The errands that wait, and what a fault does to them: retry a pack, split it, or blame its one trial."""

import math
from collections import Counter, deque
from collections.abc import Collection, Iterable
from typing import Literal

from theotune_spaces.messages import TrialRecord
from theotune_workers.search.errands import Errand
from theotune_workers.search.faults import Fault
from theotune_workers.search.packing import form_packs
from theotune_workers.search.procedure import Stage

Response = Literal["retry", "retry alone", "halve", "scatter", "blame"]

WITNESSES = 12
"""Trials that must fail, with none through any stage, to show that a fault is common to all."""
_HANG_WEIGHT = 3  # a hang takes minutes to see
_ACCIDENTS = {"killed": 1, "lost": 2, "crowded": 6}
"""How often in a row these may happen to anyone."""


def respond(errand: Errand, fault: Fault) -> Response:
    """What to do after a fault. Blame takes two faults, the last with no other trial in the pack."""
    if fault.kind == "crowded" and not errand.alone:
        return "retry alone"
    if errand.strikes < _ACCIDENTS.get(fault.kind, 0):
        return "retry"
    if fault.loading and fault.kind == "hung" and not fault.rehearsing:  # it was given long enough
        return "blame"
    if len(errand.trials) > 1 and not fault.loading:
        # Halving would meet the fault again at each level, which is slow where it costs a worker.
        return "scatter" if fault.kind in ("crashed", "hung") else "halve"
    if fault.kind in ("memory", "killed", "lost") and not errand.alone:
        return "retry alone"
    return "blame" if errand.strikes else "retry"


class Triage:
    """Holds one round of errands until all are done, or their trials have failed."""

    def __init__(self) -> None:
        self.waiting: deque[Errand] = deque()
        self.pack_size = 1
        self.optimizers: Collection[str] = ()
        self._reached = False
        """Whether any trial has come through any stage. Faults after that are those of the few survivors."""
        self._begin(Stage([], 0))

    def add(self, stage: Stage, slots: int) -> None:
        self._reached = self._reached or self._stage.reached
        self._begin(stage)
        self.waiting.extend(self._packs(stage.trials, self.pack_size, slots))

    def take(self, live: Collection[Errand]) -> Errand | None:
        """The errand to start now, beside those that are live."""
        if not self.waiting or any(errand.alone for errand in live) or self.common_fault:
            return None
        if self._suspicious and not self.waiting[-1].alone:
            return self._witness()
        end = -1 if self._suspicious else 0  # those that need to be alone wait at the back
        if self.waiting[end].alone and live:
            return None
        return self.waiting.pop() if end else self.waiting.popleft()

    def put_back(self, errand: Errand) -> None:
        """Queues what an errand left unfinished, if anything."""
        parts = self._packs(errand.trials, self.pack_size) if errand.trials else [errand.model_copy()]
        self._queue(parts, errand.strikes, errand.alone)
        self._learn_pack_size()

    def handle(self, errand: Errand, fault: Fault) -> Response:
        """Queues an errand again after a fault, or else marks its trial as failed."""
        errand.trials = self._stage.unfinished(errand.trials)
        if errand.kind == "train" and not errand.trials:
            return "retry"
        response = respond(errand, fault)
        if response in ("halve", "scatter"):
            largest = 1 if response == "scatter" else min(self.pack_size, math.ceil(len(errand.trials) / 2))
            self._queue(self._packs(errand.trials, largest), strikes=1)
            if fault.kind in ("memory", "killed"):
                self._too_large.append(errand.trials)
        elif response != "blame":
            errand.strikes += fault.kind != "crowded" or errand.alone
            errand.alone |= response == "retry alone"
            self.put_back(errand)
        elif not fault.loading:
            [trial] = errand.trials
            _fail(trial, fault)
            self._guilty.append(trial)
            self._evidence += _HANG_WEIGHT if fault.kind == "hung" else 1
        self._faults += response in ("halve", "scatter", "blame")
        return response

    @property
    def common_fault(self) -> str | None:
        """The error with which to end the experiment, unless a live errand still comes through."""
        spared = set(self.optimizers) - {trial.optimizer for trial in self._guilty}
        if self._evidence < WITNESSES or spared or not self._suspicious:
            return None
        return (
            f"{len(self._guilty)} trials from all over the search failed, each on its own, "
            f"and none came through. The first error:\n{self._guilty[0].error}"
        )

    def _begin(self, stage: Stage) -> None:
        self._stage = stage
        self._faults = self._evidence = 0
        self._guilty: list[TrialRecord] = []
        self._witnesses: list[TrialRecord] = []
        self._too_large: list[list[TrialRecord]] = []

    @property
    def _suspicious(self) -> bool:
        """Whether the faults so far may be common to all trials."""
        if self._faults < 2 or not self._stage.trials:
            return False
        self._reached = self._reached or self._stage.reached
        return not self._reached

    def _witness(self) -> Errand:
        """One trial from the waiting packs, as unlike the earlier witnesses as can be."""
        heard = Counter(trial.optimizer for trial in self._witnesses)

        def novelty(trial: TrialRecord) -> tuple[int, float]:
            gaps = (abs(trial.setting - t.setting) for t in self._witnesses if t.optimizer == trial.optimizer)
            return -heard[trial.optimizer], min(gaps, default=math.inf)

        pairs = ((errand, trial) for errand in self.waiting for trial in errand.trials)
        errand, trial = max(pairs, key=lambda pair: novelty(pair[1]))
        errand.trials = [other for other in errand.trials if other is not trial]
        self.waiting = deque(other for other in self.waiting if other.trials)
        self._witnesses.append(trial)
        return Errand(kind="train", trials=[trial], until=errand.until, strikes=max(1, errand.strikes))

    def _learn_pack_size(self) -> None:
        """Shrinks all packs once the parts of one that ran out of memory have come through."""
        for trials in self._too_large:
            half = math.ceil(len(trials) / 2)
            ended = half < self.pack_size and not self._stage.unfinished(trials)
            if ended and all(trial.state != "failed" for trial in trials):
                self.pack_size = half
                waiting, self.waiting = self.waiting, deque()
                for errand in waiting:
                    update = {"strikes": errand.strikes, "alone": errand.alone}
                    self.waiting.extend(p.model_copy(update=update) for p in self._packs(errand.trials, half))

    def _packs(self, trials: Iterable[TrialRecord], largest: int, slots: int = 1) -> list[Errand]:
        packs = form_packs(self._stage.unfinished(trials), largest, slots)
        return [Errand(kind="train", trials=pack, until=self._stage.until) for pack in packs]

    def _queue(self, errands: list[Errand], strikes: int, alone: bool = False) -> None:
        for errand in errands:
            errand.strikes, errand.alone = strikes, alone
        (self.waiting.extend if alone else self.waiting.extendleft)(errands)


def _fail(trial: TrialRecord, fault: Fault) -> None:
    setting = "".join(f" {name}={value}" for name, value in trial.params.items())
    trial.error = fault.told_of(f"Trial {trial.id} ({trial.optimizer}{setting}, seed {trial.seed})")
    trial.state = "failed"
    trial.best_epoch = trial.validation = trial.validation_loss = trial.test = None
