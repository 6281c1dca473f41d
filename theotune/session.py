"""Seeing one experiment through from the terminal, on the running service or on one of our own."""

import os
import time
from collections.abc import Callable

from theotune import display, stack
from theotune.client import Client, Json, ServiceError, unfinished

_MIRROR_SECONDS = 600
_MIRROR_ELSEWHERE_SECONDS = 30


def see_through(begin: Callable[[Client], Json], show: Callable[[Json], None]) -> None:
    """Calls `begin` once, follows its experiment to the end, and hands its leaderboard to `show`."""
    id: str | None = None
    while True:
        with stack.trainer() as (client, ours):
            try:
                id = id or begin(client)["id"]
                assert id is not None
                display.say(f"Experiment {id}: {client.url}/experiments/{id}")
                _follow(client, id, ours, show)
                return
            except ServiceError as error:
                # Another command's service stops with that command. We then carry on with our own.
                if error.status is not None or id is None or ours or os.environ.get("THEOTUNE_URL"):
                    raise
                time.sleep(0.5)


def _follow(client: Client, id: str, ours: bool, show: Callable[[Json], None]) -> None:
    try:
        experiment = display.follow(client.watch(id, 600 if os.environ.get("THEOTUNE_URL") else 0))
    except KeyboardInterrupt:
        if ours:
            _pause(client, id)
        else:
            display.say(f"\nIt goes on in the service. `theotune cancel {id}` stops it.")
        raise
    if experiment["state"] == "succeeded":
        show(client.leaderboard(id))
    if ours:
        _wait_for_mlflow(client, id)
    if experiment["state"] != "succeeded":
        raise ServiceError(unfinished(experiment), 409)
    opener = "`theotune serve`" if ours else "`theotune token --link`"
    display.say(f"\nTo open the results and MLflow in a browser, run {opener} and follow its link.")


def _pause(client: Client, id: str) -> None:
    if client.experiment(id)["state"] not in ("queued", "running"):
        return
    client.pause(id)
    display.say(
        f"\nPaused. `theotune resume {id}` goes on from here.\nSaving checkpoints; Ctrl-C again skips that."
    )
    while client.experiment(id)["progress"]["states"].get("running"):
        time.sleep(0.2)


def _wait_for_mlflow(client: Client, id: str) -> None:
    elsewhere = os.environ.get("MLFLOW_TRACKING_URI")
    deadline = time.monotonic() + (_MIRROR_ELSEWHERE_SECONDS if elsewhere else _MIRROR_SECONDS)
    while not client.experiment(id)["mirrored"]:
        if time.monotonic() > deadline:
            display.say("MLflow is still behind. It catches up when the service next runs.")
            return
        time.sleep(0.1)
