"""Telling our experiments in MLflow from other people's.

MLflow numbers experiments from 1 in every store, so an id proves nothing once the server has been changed,
wiped or restored. Ours carry a tag with the id of their original, and a stamp that rises with every write.
"""

import re
import secrets
from collections.abc import Callable, Collection, Iterator
from functools import partial
from pathlib import Path
from typing import TypeVar

from mlflow import MlflowClient
from mlflow.entities import Experiment as Copy
from mlflow.entities import Run, ViewType
from mlflow.exceptions import MlflowException
from mlflow.store.entities import PagedList

from theotune_service.records import Experiment

T = TypeVar("T")
MARK = "theotune.experiment"
STAMP = "theotune.stamp"
RUN_KEY = "theotune.key"
"""The tag of each of our runs: a trial's id with its restarts, or an optimizer's name."""
_KIND = {"mlflow.experimentKind": "custom_model_development"}  # opens on runs, not on traces
_NOT_THERE = ("RESOURCE_DOES_NOT_EXIST", "PERMISSION_DENIED", "INVALID_PARAMETER_VALUE")


def create(client: MlflowClient, experiment: Experiment, artifacts: Path | None) -> Copy:
    """Makes an experiment's copy, with its files under `artifacts` or where the server likes."""
    name = f"{experiment.name} ({experiment.id})"
    if client.get_experiment_by_name(name):
        name += f" {secrets.token_hex(2)}"
    location = (artifacts / experiment.id).as_uri() if artifacts else None
    return client.get_experiment(client.create_experiment(name, location, _KIND | {MARK: experiment.id}))


def get(client: MlflowClient, mlflow_id: str) -> Copy | None:
    """Whatever experiment has this id, if we may see it."""
    try:
        return client.get_experiment(mlflow_id)
    except MlflowException as error:
        if error.error_code in _NOT_THERE:
            return None
        raise


def find(client: MlflowClient, id: str, last_seen_at: str | None = None) -> Copy | None:
    """The copy of our experiment `id`, if this store has one."""
    if last_seen_at and (found := get(client, last_seen_at)) and original(client, found, {id}):
        return found
    return _search(client, {id}, f"= '{id}'", id).get(id)


def find_all(client: MlflowClient, ids: Collection[str]) -> dict[str, Copy]:
    """The copies that this store has of these experiments."""
    return _search(client, ids, "LIKE '%'", "%") if ids else {}


def original(client: MlflowClient, copy: Copy, ids: Collection[str]) -> str | None:
    """The one of `ids` that this is a copy of.

    0.1.0 set no mark. Its copies have the original's random id in their name, and runs of ours or none.
    """
    if MARK in copy.tags:
        return copy.tags[MARK] if copy.tags[MARK] in ids else None
    named = re.search(r" \((\w+)\)$", copy.name)
    if not named or named[1] not in ids:
        return None
    some_run = partial(client.search_runs, [copy.experiment_id], run_view_type=ViewType.ALL, max_results=1)
    has_our_runs = some_run(f"tags.`{RUN_KEY}` LIKE '%'")
    return named[1] if has_our_runs or (copy.tags.items() >= _KIND.items() and not some_run()) else None


def stamp(copy: Copy) -> int:
    text = copy.tags.get(STAMP, "")
    return int(text) if re.fullmatch(r"[0-9]{1,9}", text) else 0


def is_deleted(copy: Copy | Run) -> bool:
    return (copy.info if isinstance(copy, Run) else copy).lifecycle_stage == "deleted"


def runs(client: MlflowClient, mlflow_id: str) -> Iterator[Run]:
    """All runs of an experiment, whoever made them, and deleted or not."""
    return _pages(partial(client.search_runs, [mlflow_id], run_view_type=ViewType.ALL))


def _search(client: MlflowClient, ids: Collection[str], mark: str, id_in_name: str) -> dict[str, Copy]:
    found: dict[str, Copy] = {}
    for condition in (f"tags.`{MARK}` {mark}", f"name LIKE '% ({id_in_name})'"):
        for copy in _pages(partial(client.search_experiments, ViewType.ALL, filter_string=condition)):
            if id := original(client, copy, ids):
                found.setdefault(id, copy)
    return found


def _pages(search: Callable[..., PagedList[T]]) -> Iterator[T]:
    cursor = None
    while True:
        page = search(page_token=cursor)
        yield from page
        if not (cursor := page.token):
            return
