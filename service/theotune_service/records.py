"""Experiments and trials as storage hands them out, and as the API replies with them."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from theotune_spaces.messages import TaskFacts, TrialRecord, TrialState
from theotune_spaces.spec import Spec

ExperimentState = Literal["queued", "running", "paused", "succeeded", "failed", "cancelled"]
ENDED: tuple[ExperimentState, ...] = ("succeeded", "failed", "cancelled")


class Progress(BaseModel):
    planned: int = Field(
        description="The most trials that it can run; it rises if confirmation needs replacements."
    )
    finished: int
    reused: int
    states: dict[TrialState, int]
    epochs_spent: float = Field(description="Epochs trained by this experiment, probes included.")
    fraction: float = Field(description="From 0 to 1.")


class Experiment(BaseModel):
    id: str
    name: str
    state: ExperimentState
    owner: str = Field(description="The name of the token that submitted it.")
    spec: Spec
    code: str | None = Field(None, description="The id of the code uploaded with it.")
    facts: TaskFacts | None = Field(description="Known once a worker has loaded the task.")
    comparison: str | None = Field(description="The key of the leaderboard of comparable experiments.")
    progress: Progress
    slots: int = Field(description="Packs that it may run at once.")
    waiting_for: str | None
    error: str | None
    revision: int = Field(description="Rises with every change to its state or trials.")
    mirrored: bool = Field(description="Whether MLflow has all of it so far, but for files that it refused.")
    mlflow_error: str | None = Field(None, description="Why MLflow lacks some files. They are tried again.")
    mlflow_experiment_id: str | None
    created_at: datetime
    queued_at: datetime | None = Field(None, description="When it last went back into the queue.")
    started_at: datetime | None
    finished_at: datetime | None


class Trial(TrialRecord):
    experiment_id: str
    node: str | None = Field(None, description="The machine that last trained it.")
    has_model: bool = False
    mlflow_run_id: str | None = None
