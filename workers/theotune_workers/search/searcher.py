"""Ray Tune's side of the job: one Tune trial for each errand, as many at once as the service allows."""

import sys
from collections import deque
from collections.abc import Iterator
from typing import Any, Literal

from ray.tune.search import Searcher

from theotune_spaces.messages import Outcome, TaskFacts, TrialRecord, TrialUpdate
from theotune_spaces.plan import plan
from theotune_workers.search.errands import Answer, Errand
from theotune_workers.search.link import Link
from theotune_workers.search.packing import form_packs
from theotune_workers.search.procedure import Procedure, Stage
from theotune_workers.search.reporter import Reporter

Ending = Literal["succeeded", "failed", "left", "crashed"]
MAX_CRASHES = 3
"""Workers lost in a row, with no checkpoint or result between, before the job gives way to a new one."""


class PackSearcher(Searcher):
    def __init__(self, link: Link, reporter: Reporter) -> None:
        super().__init__(metric="done", mode="max")
        self._link = link
        self._reporter = reporter
        self._rounds = self._script()
        self._waiting: deque[Errand] = deque()
        self._live: dict[str, Errand] = {}
        self._stage = Stage([], 0)
        self._facts: TaskFacts | None = None
        self._pack_size = 1
        self._crashes = 0
        self.ending: Ending | None = None

    @property
    def idle_slots(self) -> int:
        """Workers worth keeping, with torch and the data loaded, for the next round."""
        return 0 if self.ending else max(0, self._reporter.orders.slots - len(self._live))

    def _script(self) -> Iterator[list[Errand]]:
        """Rounds of errands. The next is made when the last is done, so waiting here holds up nothing."""
        if (assignment := self._link.assignment()) is None:
            yield [Errand(kind="warm") for _ in range(self._reporter.orders.slots)]
            while (assignment := self._link.assignment(wait=True)) is None:
                pass
            self._reporter.flush()  # for the slots that come with the assignment
        workers = min(self._reporter.orders.slots, plan(assignment.spec).trials)
        yield [Errand(kind="survey") for _ in range(workers)]  # one each, so that all load side by side
        assert self._facts is not None
        link = self._link
        procedure = Procedure(
            assignment.spec, self._facts, link.declare, self._reporter.add, self._reopen, link.declared()
        )
        for self._stage in procedure.stages():
            yield self._packs(self._stage.trials, self._reporter.orders.slots)
        self._end("failed" if procedure.error else "succeeded", procedure.error)

    def _reopen(self, trials: list[TrialRecord]) -> None:
        self._reporter.flush()  # or the news that they were pruned could arrive afterwards
        self._link.reopen([trial.id for trial in trials])
        for trial, stored in zip(trials, self._link.declare(list(trials)), strict=True):
            vars(trial).update(vars(stored))

    def _packs(self, trials: list[TrialRecord], slots: int) -> list[Errand]:
        packs = form_packs(self._stage.unfinished(trials), self._pack_size, slots)
        return [Errand(kind="train", trials=pack, until=self._stage.until) for pack in packs]

    def suggest(self, trial_id: str) -> Any:
        """A Tune trial's config; None to wait; or `Searcher.FINISHED`."""
        orders = self._reporter.orders
        if orders.leave and not self._live:
            self._end("left")
        while not (self.ending or self._waiting or self._live):
            self._waiting.extend(next(self._rounds, []))
        if self.ending:
            return Searcher.FINISHED
        orders = self._reporter.orders
        self._reporter.wanted_slots = len(self._waiting) + len(self._live)
        if not self._waiting or len(self._live) >= orders.slots or orders.leave:
            return None
        errand = self._waiting.popleft()
        errand.lane = min(set(range(orders.slots)) - {other.lane for other in self._live.values()})
        self._live[trial_id] = errand
        return {"errand": errand.model_dump_json()}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        self._take(self._live[trial_id], Answer.model_validate_json(result["answer"]))

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        if (errand := self._live.pop(trial_id, None)) is None:
            return
        if error or result is None:
            self._crashes += 1
            if errand.trials:  # checkpoints that we never heard of may have replaced the ones that we know
                for trial, stored in zip(errand.trials, self._link.declare(list(errand.trials)), strict=True):
                    trial.checkpoint_epoch = stored.checkpoint_epoch
            if self._crashes >= MAX_CRASHES * self._reporter.orders.slots:
                self._end("crashed")
            if self._crashes > self._reporter.orders.slots:  # more than one lost node explains: memory?
                self._pack_size = max(1, min(self._pack_size, len(errand.trials) // 2))
        else:
            answer = Answer.model_validate_json(result["answer"])
            self._take(errand, answer)
            if answer.out_of_memory:
                self._pack_size = min(self._pack_size, len(errand.trials) // 2)
                print(f"Out of memory with {len(errand.trials)} trials; splitting the pack.", file=sys.stderr)
        if errand.kind == "survey" and self._facts is None:
            self._waiting.appendleft(errand)
        resting = [trial for trial in errand.trials if trial.state == "running"]
        for trial in resting:
            trial.state = "queued"
        self._reporter.add([TrialUpdate(**vars(trial)) for trial in resting])
        self._waiting.extendleft(self._packs(errand.trials, 1))  # what it left unfinished, if anything

    def _take(self, errand: Errand, answer: Answer) -> None:
        trials = {trial.id: trial for trial in errand.trials}
        for update in answer.updates:
            update.probes = trials[update.id].probes | update.probes  # a reused trial brings its own
            for name in Outcome.model_fields:
                setattr(trials[update.id], name, getattr(update, name))
        for id, epoch in answer.checkpoints.items():
            trials[id].checkpoint_epoch = epoch
        if answer.checkpoints or (answer.done and answer.updates):
            self._crashes = 0
        self._reporter.add(answer.updates)
        if answer.facts:
            self._facts, self._pack_size = answer.facts, answer.facts.pack_size
        if answer.mistake:
            self._end("failed", answer.mistake)

    def _end(self, ending: Ending, error: str | None = None) -> None:
        """Tells the service at once, without waiting for Tune to wind down. It then stops the job."""
        if self.ending is None:
            self.ending = ending
            self._reporter.flush(ending if ending == "succeeded" or ending == "failed" else None, error)

    def save(self, checkpoint_path: str) -> None:
        """The service's database is all the state there is."""

    def restore(self, checkpoint_path: str) -> None:
        raise NotImplementedError("A job is resumed by submitting it again.")
