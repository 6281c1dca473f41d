"""What the service and a job say to each other. All of it is strict JSON: a non-finite score is null."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel

from theotune_spaces.spec import Params, Spec

Score = Annotated[float | None, AfterValidator(lambda x: x if x is not None and math.isfinite(x) else None)]
Direction = Literal["maximize", "minimize"]
Phase = Literal["search", "confirm"]
TrialState = Literal["queued", "running", "completed", "pruned", "diverged", "failed", "cancelled"]
FINISHED: tuple[TrialState, ...] = ("completed", "pruned", "diverged", "failed")
METHOD = 2
"""Rises when a release corrects what some trials compute. `verdict/superseded.py` says which."""
UNKNOWN_SOFTWARE = "mixed"
"""In place of a hash, where nobody can say what trained a trial. Such a trial is never reused."""


def may_train_again(state: str, trial_states: Mapping[Any, int]) -> bool:
    """Whether an experiment is unfinished, or has failed trials that `resume` would retry."""
    return bool(trial_states.get("failed")) if state == "succeeded" else state != "cancelled"


class TaskFacts(BaseModel):
    """What a worker learns by loading the task."""

    metric: str
    direction: Direction
    examples: dict[str, int]
    """The size of `train`, `validation` and `test`."""
    fingerprint: str
    """A hash of the data."""
    official: bool = False
    """Whether the data is the complete published set."""
    parameters: int
    device: Literal["cpu", "cuda"]
    precision: Literal["float32", "bfloat16", "float64"]
    software: str
    """A hash of the training code and of the versions of the libraries under it."""
    pack_size: int
    """The most trials that one pack should hold."""
    cheap: bool
    """Whether a trial costs so little that pruning cannot pay for itself."""
    method: int = 1
    """The `METHOD` that the experiment began under."""
    built: str | None = None
    """For the user's own task, a hash of its source files and of the objects that they made."""
    untrained: list[Score] = []
    """For the user's own task, the training loss, validation loss and score of a seeded, untrained model."""
    optimizers: dict[str, str | None] = {}
    """By label, for the user's optimizers, a hash of the code and of what it does; null if unsure."""
    moves: dict[str, float] = {}
    """By label, how far the user's optimizers move the weights of a small problem, where that repeats."""
    changed: list[str] = []
    """The labels whose trials were not all trained by the same code of the user's, or the same packages."""


class Epoch(BaseModel):
    epoch: int
    """Counted from 1."""
    train_loss: Score
    validation: Score
    validation_loss: Score
    lr: float


class Outcome(BaseModel):
    """How far a trial has come."""

    state: TrialState = "queued"
    epochs_done: int = 0
    best_epoch: int | None = None
    """The epoch with the best validation score; ties go to the lower validation loss."""
    validation: Score = None
    validation_loss: Score = None
    test: Score = None
    """At the best epoch, for confirmation trials alone."""
    probes: dict[int, Score] = {}
    """For each rung's epoch, the validation score of a copy that was cooled down there."""
    epochs_spent: float = 0.0
    """Epochs trained, probes included."""
    device_seconds: float = 0.0
    error: str | None = None


class TrialIdentity(BaseModel):
    optimizer: str
    """Its name in the spec."""
    setting: int
    """Numbers one optimizer's settings in the order of asking. Seeds and phases share it."""
    params: Params
    seed: int
    phase: Phase


class TrialRecord(TrialIdentity, Outcome):
    """A trial as the service holds it."""

    id: str
    checkpoint_epoch: int = 0
    reused_from: str | None = None
    """The trial whose result this one took over instead of training."""


class TrialUpdate(Outcome):
    """A trial's whole outcome so far, and its new epochs. Applying it twice changes nothing."""

    id: str
    epochs: list[Epoch] = []
    node: str | None = None


class Login(BaseModel):
    """A job trades its single-use code for a credential of its own making, so it can safely ask twice."""

    code: str
    credential: str


class Assignment(BaseModel):
    spec: Spec
    code: str | None
    """The id of the uploaded code."""
    method: int = METHOD
    """The one that the experiment began under, and whose split of the data it keeps."""


class Report(BaseModel):
    """A job's batch of news, and its heartbeat."""

    updates: list[TrialUpdate] = []
    wanted_slots: int | None = None
    unplaced: bool = False
    """Whether Ray has long been unable to start any of its workers."""
    ending: Literal["succeeded", "failed"] | None = None
    error: str | None = None


class Orders(BaseModel):
    slots: int
    """Packs that the job may run at once. The others save a checkpoint and step aside."""
    leave: bool = False
    """The experiment is paused: exit once every pack has stepped aside."""
