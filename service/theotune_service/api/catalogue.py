"""What there is to choose from: presets, optimizers and tasks."""

from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel

from theotune_spaces.optimizers import OPTIMIZERS
from theotune_spaces.presets import preset_names, preset_summary, preset_text
from theotune_spaces.spec import Params
from theotune_spaces.tasks import TASKS

router = APIRouter(tags=["catalogue"])


class Preset(BaseModel):
    name: str
    summary: str
    text: str


class Optimizer(BaseModel):
    name: str
    title: str
    reference: Params
    default_space: dict[str, Any]


class Task(BaseModel):
    name: str
    description: str
    recipe: dict[str, Any]


@router.get("/presets")
def presets() -> list[Preset]:
    return [
        Preset(name=name, summary=preset_summary(name), text=preset_text(name)) for name in preset_names()
    ]


@router.get("/optimizers")
def optimizers() -> list[Optimizer]:
    return [Optimizer(name=name, **vars(entry)) for name, entry in OPTIMIZERS.items()]


@router.get("/tasks")
def tasks() -> list[Task]:
    return [Task(name=name, **vars(entry)) for name, entry in TASKS.items()]
