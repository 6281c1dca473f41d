"""What the job asks of a worker in one Tune trial, and what the worker answers after each step."""

from typing import Literal

from pydantic import BaseModel

from theotune_spaces.messages import TaskFacts, TrialRecord, TrialUpdate


class Errand(BaseModel):
    kind: Literal["warm", "survey", "train"]
    """Load the libraries; load the task and try the user's code; or train a pack."""
    lane: int = 0
    """The worker steps aside when the job's slots shrink to this number or fewer."""
    trials: list[TrialRecord] = []
    until: int = 0


class Answer(BaseModel):
    done: bool = True
    facts: TaskFacts | None = None
    updates: list[TrialUpdate] = []
    checkpoints: dict[str, int] = {}
    """The epoch of each trial's newly saved checkpoint."""
    out_of_memory: bool = False
    mistake: str | None = None
    """An error that trying again would not cure."""
