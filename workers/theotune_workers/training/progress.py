"""A trial's account of itself: its curve, its outcome, and which of that is news."""

from typing import Any, Literal

from theotune_spaces.messages import Epoch, Outcome, TrialRecord, TrialUpdate
from theotune_spaces.rungs import PROBE_EPOCHS
from theotune_workers.tasks.workload import Workload
from theotune_workers.training.schedule import beats


class Progress:
    def __init__(self, trial: TrialRecord, workload: Workload) -> None:
        self.trial = trial
        self.outcome = Outcome(state="running")
        self.curve: list[Epoch] = []
        self.best_model: dict[str, Any] | None = None
        """The state of the model at the best epoch, for confirmation trials alone."""
        self._workload = workload
        self._told: Outcome | None = None

    def add(self, epoch: Epoch) -> None:
        """Record an epoch. A missing loss or score means that the trial has diverged."""
        outcome = self.outcome
        self.curve.append(epoch)
        outcome.epochs_done = epoch.epoch
        outcome.epochs_spent += 1
        if None in (epoch.train_loss, epoch.validation, epoch.validation_loss):
            self.abandon("diverged")
        elif (
            outcome.best_epoch is None
            or self._workload.scored_at_end
            or beats(epoch, self.curve[outcome.best_epoch - 1], self._workload.direction)
        ):
            outcome.best_epoch = epoch.epoch
            outcome.validation, outcome.validation_loss = epoch.validation, epoch.validation_loss

    def add_probe(self, epoch: int, score: float | None) -> None:
        self.outcome.probes[epoch] = score
        self.outcome.epochs_spent += PROBE_EPOCHS

    def abandon(self, state: Literal["diverged", "failed"], error: str | None = None) -> None:
        """End without a score, so that the trial cannot win."""
        outcome = self.outcome
        outcome.state, outcome.error = state, error
        outcome.best_epoch = outcome.validation = outcome.validation_loss = self.best_model = None

    def news(self) -> TrialUpdate | None:
        if self.outcome == self._told:
            return None
        epochs = self.curve[self._told.epochs_done if self._told else 0 :]
        self._told = self.outcome.model_copy(update={"probes": dict(self.outcome.probes)})
        return TrialUpdate(id=self.trial.id, epochs=epochs, **dict(self._told))

    def state(self) -> dict[str, Any]:
        return {
            "outcome": self.outcome.model_dump(),
            "curve": [epoch.model_dump() for epoch in self.curve],
            "best_model": self.best_model,
        }

    def load(self, state: dict[str, Any]) -> None:
        self.outcome = Outcome(**state["outcome"])
        self.curve = [Epoch(**epoch) for epoch in state["curve"]]
        self.best_model = state["best_model"]
        for epoch, score in self.trial.probes.items():  # a probe may have followed the checkpoint
            if epoch <= len(self.curve) and epoch not in self.outcome.probes:
                self.add_probe(epoch, score)
