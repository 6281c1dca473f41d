"""Ray Tune's side of the job: one Tune trial for each errand, as many at once as the service allows."""

import sys
from collections.abc import Iterator
from typing import Any, Literal

from ray.tune.search import Searcher

from theotune_spaces.messages import Outcome, TaskFacts, TrialRecord, TrialUpdate
from theotune_spaces.plan import plan
from theotune_workers.search.errands import Answer, Errand, Whereabouts
from theotune_workers.search.faults import Fault
from theotune_workers.search.link import Link
from theotune_workers.search.procedure import Procedure
from theotune_workers.search.reporter import Reporter
from theotune_workers.search.triage import Triage

Ending = Literal["succeeded", "failed", "left", "crashed"]
MAX_CRASHES = 3
"""Workers lost in a row for each slot, before they began an errand, after which a new job takes over."""


class PackSearcher(Searcher):
    """Hands the procedure's stages to Tune as errands, and the workers' answers to the service."""

    def __init__(self, link: Link, reporter: Reporter) -> None:
        super().__init__(metric="done", mode="max")
        self._link = link
        self._reporter = reporter
        self._rounds = self._script()
        self._triage = Triage()
        self._live: dict[str, Errand] = {}
        self._facts: TaskFacts | None = None
        self._crashes = self._rehearsal = 0
        self.whereabouts: dict[str, Whereabouts] = {}
        """Of the worker of each Tune trial that has begun."""
        self.faults: dict[str, Fault] = {}
        """Why a Tune trial's worker died, which Tune does not tell a searcher."""
        self.ending: Ending | None = None

    @property
    def idle_slots(self) -> int:
        """Workers worth keeping, with torch and the data loaded, for the next round."""
        if self.ending or any(errand.alone for errand in self._live.values()):
            return 0
        return max(0, self._reporter.orders.slots - len(self._live))

    def _script(self) -> Iterator[None]:
        """Queues rounds of errands. It goes on when the last is done, so waiting here holds up nothing."""
        link, triage = self._link, self._triage
        if (assignment := link.assignment()) is None:
            triage.waiting.extend(Errand(kind="warm") for _ in range(self._reporter.orders.slots))
            yield
            while (assignment := link.assignment(wait=True)) is None:
                pass
            self._reporter.flush()  # for the slots that come with the assignment
        spec = assignment.spec
        workers = min(self._reporter.orders.slots, plan(spec).trials)
        triage.waiting.extend(Errand(kind="survey") for _ in range(workers))  # so that all load side by side
        yield
        assert self._facts is not None
        triage.pack_size, triage.optimizers = self._facts.pack_size, spec.optimizers
        procedure = Procedure(
            spec, self._facts, link.declare, self._reporter.add, self._reopen, link.declared()
        )
        for stage in procedure.stages():
            triage.add(stage, self._reporter.orders.slots)
            yield
        self._end("failed" if procedure.error else "succeeded", procedure.error)

    def _reopen(self, trials: list[TrialRecord]) -> None:
        self._reporter.flush()  # or the news that they were pruned could arrive afterwards
        self._link.reopen([trial.id for trial in trials])
        for trial, stored in zip(trials, self._link.declare(list(trials)), strict=True):
            vars(trial).update(vars(stored))

    def suggest(self, trial_id: str) -> Any:
        """A Tune trial's config; None to wait; or `Searcher.FINISHED`."""
        if not self._live and (error := self._triage.common_fault):
            self._end("failed", error)
        if not self._live and self._reporter.orders.leave:
            self._end("left")
        while not (self.ending or self._triage.waiting or self._live):
            next(self._rounds, None)
        if self.ending:
            return Searcher.FINISHED
        orders = self._reporter.orders
        self._reporter.wanted_slots = len(self._triage.waiting) + len(self._live)
        if len(self._live) >= orders.slots or orders.leave:
            return None
        if (errand := self._triage.take(self._live.values())) is None:
            return None
        errand.lane = min(set(range(orders.slots)) - {other.lane for other in self._live.values()})
        errand.rehearsal = self._rehearsal if self._facts else errand.strikes
        self._live[trial_id] = errand
        return {"errand": errand.model_dump_json()}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        answer = Answer.model_validate_json(result["answer"])
        if answer.whereabouts:
            self.whereabouts[trial_id] = answer.whereabouts
        self._take(self._live[trial_id], answer)

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        self.whereabouts.pop(trial_id, None)
        fault = self.faults.pop(trial_id, None)
        if (errand := self._live.pop(trial_id, None)) is None:
            return
        if not error and result is not None:
            answer = Answer.model_validate_json(result["answer"])
            self._take(errand, answer)
            fault = answer.fault
        elif fault is None:
            self._crashes += 1
            if self._crashes >= MAX_CRASHES * self._reporter.orders.slots:
                self._end("crashed")
        if (error or fault) and errand.trials:
            # Checkpoints that we never heard of may have replaced the ones that we know.
            for trial, stored in zip(errand.trials, self._link.declare(list(errand.trials)), strict=True):
                trial.checkpoint_epoch = stored.checkpoint_epoch
        resting = [trial for trial in errand.trials if trial.state == "running"]
        for trial in resting:
            trial.state = "queued"
        self._reporter.add([TrialUpdate(**vars(trial)) for trial in resting])
        if errand.kind == "warm" or (errand.kind == "survey" and self._facts):
            return
        if fault:
            self._handle(errand, fault)
        else:
            self._triage.put_back(errand)

    def _handle(self, errand: Errand, fault: Fault) -> None:
        fault.loading |= errand.kind == "survey"
        response = self._triage.handle(errand, fault)
        if response == "blame" and fault.loading:
            self._end("failed", fault.told_of("While the task was loaded and the code first tried, a worker"))
        elif response == "blame":
            self._reporter.add([TrialUpdate(**vars(trial)) for trial in errand.trials])
        elif response == "halve" and fault.kind == "memory":
            print(f"Out of memory with {len(errand.trials)} trials; splitting the pack.", file=sys.stderr)
        else:
            remedy = {
                "retry": "Trying again",
                "retry alone": "Trying again later, with no other pack running",
            }
            print(f"A worker {fault.cause} {remedy.get(response, 'Splitting its pack')}.", file=sys.stderr)

    def _take(self, errand: Errand, answer: Answer) -> None:
        trials = {trial.id: trial for trial in errand.trials}
        for update in answer.updates:
            update.probes = trials[update.id].probes | update.probes  # a reused trial brings its own
            for name in Outcome.model_fields:
                setattr(trials[update.id], name, getattr(update, name))
        if any(epoch > trials[id].checkpoint_epoch for id, epoch in answer.checkpoints.items()):
            errand.strikes = 0
        for id, epoch in answer.checkpoints.items():
            trials[id].checkpoint_epoch = epoch
        if answer.checkpoints or (answer.done and answer.updates):
            self._crashes = 0
        if answer.updates:
            self._reporter.add(answer.updates)
        self._facts = answer.facts or self._facts
        if answer.facts:
            self._rehearsal = errand.rehearsal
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
