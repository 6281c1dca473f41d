"""What the job asks of a worker in one Tune trial, and what the worker answers after each step."""

from typing import Literal

from pydantic import BaseModel

from theotune_spaces.messages import TaskFacts, TrialRecord, TrialUpdate
from theotune_workers.search.faults import Fault


class Errand(BaseModel):
    kind: Literal["warm", "survey", "train"]
    """Load the libraries; load the task and try the user's code; or train a pack."""
    lane: int = 0
    """The worker steps aside when the job's slots shrink to this number or fewer."""
    trials: list[TrialRecord] = []
    until: int = 0
    strikes: int = 0
    """The faults that it has met since its last checkpoint."""
    rehearsal: int = 0
    """Which setting of the user's optimizers to try while loading: the next, after one has ended a worker."""
    alone: bool = False
    """Whether it needs the memory of the job's other workers."""


class Whereabouts(BaseModel):
    """Where to look if a worker dies."""

    node: str
    pid: int
    last_words: str
    """The path of its watchdog's file."""


class Answer(BaseModel):
    done: bool = True
    whereabouts: Whereabouts | None = None
    """Given before the work begins."""
    facts: TaskFacts | None = None
    updates: list[TrialUpdate] = []
    checkpoints: dict[str, int] = {}
    """The epoch of each trial's newly saved checkpoint."""
    fault: Fault | None = None
    """What ended the errand early, and may be the doing of one trial."""
    mistake: str | None = None
    """An error that trying again would not cure."""
