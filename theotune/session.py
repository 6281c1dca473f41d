"""Seeing one experiment through from the terminal, on the running service or on one of our own."""

import os
import time
from collections.abc import Callable

from theotune import address, display, handover, stack
from theotune.client import Client, Json, ServiceError, Submission, unfinished

_MIRROR_SECONDS = 600
_MIRROR_ELSEWHERE_SECONDS = 30
_OTHERS_NAMED = 5

Show = Callable[[Json], None]


def see_through(work: Submission | str, show: Show) -> None:
    """Follows a new experiment, or the one with this id, to its end, and hands its leaderboard to `show`."""
    followed = False
    while True:
        with stack.trainer(work if isinstance(work, str) else None) as trainer:
            client, ours = trainer.client, trainer.train is not None
            try:
                if isinstance(work, Submission):
                    work = client.queue(work)["id"]
                elif ours:
                    _take_over(client, work, only_if_equal=followed)
                assert isinstance(work, str)
                if trainer.train:
                    trainer.train(work)
                followed = True
                _follow(client, work, ours, show)
                return
            except ServiceError as error:
                # If this home's service has stopped, we carry on with our own.
                if error.status is not None or not followed or ours or address.named_url():
                    raise
                time.sleep(0.5)


def _take_over(client: Client, id: str, only_if_equal: bool) -> None:
    """Makes this command's environment the experiment's. A mere onlooker must not change it unasked."""
    changed = handover.changes(id)
    if changed and only_if_equal:
        raise ServiceError(
            f"The service has stopped, and experiment {id} began in another environment than this command's "
            f"({display.listing(changed)}). `theotune resume {id}` goes on with it where you type that.",
            409,
        )
    display.say_environment_changes(changed)
    client.hand_over_environment(client.experiment(id))


def _follow(client: Client, id: str, ours: bool, show: Show) -> None:
    try:
        _introduce(client, id, ours)
        experiment = display.follow(client.watch(id, 600 if address.named_url() else 0))
    except KeyboardInterrupt:
        if ours:
            _pause(client, id)
        else:
            display.say(f"\nIt goes on in the service. `theotune cancel {id}` stops it.")
        raise
    if experiment["state"] == "succeeded":
        show(client.leaderboard(id))
    if ours:
        _wait_for_checkpoints(client, id)  # it may have been paused from elsewhere
        _wait_for_mlflow(client, id)
    if experiment["state"] != "succeeded":
        raise ServiceError(unfinished(experiment), 409)
    opener = "`theotune serve`" if ours else "`theotune token --link`"
    display.say(f"\nTo open the results and MLflow in a browser, run {opener} and follow its link.")


def _introduce(client: Client, id: str, ours: bool) -> None:
    """Says where the experiment trains, and what else is unfinished there."""
    display.say(f"Experiment {id}: {client.url}/experiments/{id}")
    service = address.service_at(client.url)
    if service and not (ours or service.lasting):
        return  # we only look on
    if not ours and handover.changes(id) is None:
        display.say("The running service trains it, in the service's environment.")
    elif not ours:
        display.say("The running service trains it, in the environment that it was submitted from.")
    others = [
        found["id"]
        for state in ("running", "queued")
        for found in client.request("GET", "/experiments", state=state, limit=_OTHERS_NAMED + 2)["items"]
        if found["id"] != id
    ]
    if others and ours:
        display.say(
            f"Left waiting, unfinished: {display.listing(others, _OTHERS_NAMED)}. "
            "`theotune resume ID` trains one, and `theotune serve` all."
        )
    elif others:
        display.say(f"It shares the slots with {display.listing(others, _OTHERS_NAMED)}.")


def _pause(client: Client, id: str) -> None:
    if client.experiment(id)["state"] not in ("queued", "running"):
        return
    client.pause(id)
    display.say(
        f"\nPaused. `theotune resume {id}` goes on from here.\nSaving checkpoints; Ctrl-C again skips that."
    )
    _wait_for_checkpoints(client, id)


def _wait_for_checkpoints(client: Client, id: str) -> None:
    while (now := client.experiment(id))["state"] == "paused" and now["progress"]["states"].get("running"):
        time.sleep(0.2)


def _wait_for_mlflow(client: Client, id: str) -> None:
    elsewhere = os.environ.get("MLFLOW_TRACKING_URI")
    deadline = time.monotonic() + (_MIRROR_ELSEWHERE_SECONDS if elsewhere else _MIRROR_SECONDS)
    while not (experiment := client.experiment(id))["mirrored"]:
        if time.monotonic() > deadline:
            display.say("MLflow is still behind. It catches up when the service next runs.")
            return
        time.sleep(0.1)
    if experiment["mlflow_error"]:
        display.say(f"MLflow has the runs, but not all of their files: {experiment['mlflow_error']}")
