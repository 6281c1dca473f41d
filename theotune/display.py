"""What the terminal shows. Users' text is never read as markup or as a control sequence."""

import re
import sys
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import click

Json = dict[str, Any]
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_PLAIN_PROGRESS_SECONDS = 5


def inert(text: str) -> str:
    return _CONTROL.sub("\N{REPLACEMENT CHARACTER}", text.replace("\r\n", "\n").replace("\r", "\n"))


def say(text: str) -> None:
    """Progress and advice go to standard error, so that standard output holds results alone."""
    click.echo(inert(text), err=True)


def listing(names: Sequence[str], most: int = 8) -> str:
    """The first few names, joined."""
    return ", ".join(names[:most]) + (" and more" if names[most:] else "")


def say_environment_changes(names: Sequence[str] | None) -> None:
    """Tells a user who continues an experiment how their environment differs from its earlier one."""
    if names:
        say(f"It goes on in this command's environment, which differs from its last in: {listing(names)}.")


def table(header: Sequence[str], rows: Iterable[Sequence[object]], right: Collection[int] = ()) -> list[str]:
    """Aligned lines that are never wrapped or cut, so they can be piped."""
    from rich.cells import cell_len

    cells = [list(header), *([inert(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def padded(column: int, text: str) -> str:
        gap = " " * (widths[column] - cell_len(text))
        return gap + text if column in right else text + gap

    lines = ["  ".join(padded(*cell) for cell in enumerate(row)).rstrip() for row in cells]
    return [click.style(lines[0], bold=True), *lines[1:]]


def leaderboard(board: Json) -> str:
    from theotune_service.exports.tables import leaderboard_table
    from theotune_service.verdict.leaderboard import Leaderboard

    shown = leaderboard_table(Leaderboard.model_validate(board))
    tied = {row for row, _ in shown.strong}
    rows = [[*cells[:1], "*" * (row in tied), *cells[1:]] for row, cells in enumerate(shown.rows)]
    right = [column + bool(column) for column, numeric in enumerate(shown.numeric) if numeric]
    lines = table([*shown.header[:1], "", *shown.header[1:]], rows, right)
    notes = [note.replace("bold marks", "* marks") for note in shown.notes]
    return "\n".join([inert(shown.title), "", *lines, "", inert(shown.caption), "", *map(inert, notes)])


def status(experiment: Json) -> str:
    if experiment["waiting_for"]:
        return f"waiting for {experiment['waiting_for']}"
    progress = experiment["progress"]
    if experiment["state"] == "running" and not progress["states"]:
        return "starting workers"
    counts = {"reused": progress["reused"]} | progress["states"]
    details = [
        f"{counts[kind]:,} {kind}" for kind in ("reused", "pruned", "diverged", "failed") if counts.get(kind)
    ]
    return ", ".join([f"{progress['finished']:,} of {progress['planned']:,} trials", *details])


def summary(experiment: Json) -> str:
    task = experiment["spec"]["task"]
    fields = {
        "id": experiment["id"],
        "name": experiment["name"],
        "state": experiment["state"],
        "progress": status(experiment),
        "task": f"{task['name']}, {task['epochs']} epochs",
        "optimizers": ", ".join(experiment["spec"]["optimizers"]),
        "submitted": f"{moment(experiment['created_at'])} by {experiment['owner']}",
        "error": experiment["error"],
        "mlflow": experiment.get("mlflow_error"),
    }
    return inert("\n".join(f"{name:<12}{value}" for name, value in fields.items() if value))


def plan(checked: Json) -> str:
    spec, cost = checked["spec"], checked["plan"]
    rows = [
        [label, part["sampler"], part["settings"], part["trials"], part["confirm_trials"], rungs]
        for label, part in cost["optimizers"].items()
        for rungs in [", ".join(map(str, part["rungs"])) or "never"]
    ]
    header = ["Optimizer", "Sampler", "Settings", "Trials", "Confirmation", "May be pruned at epoch"]
    total = (
        f"{cost['trials']:,} search trials and {cost['confirm_trials']:,} confirmation trials of "
        f"{cost['epochs_per_trial']:,} epochs: at most {cost['max_epochs']:,} epochs in all."
    )
    title = inert(f"{spec['name']}: {spec['task']['name']}")
    return "\n".join([title, "", *table(header, rows, right=(2, 3, 4)), "", total])


def moment(timestamp: str) -> str:
    from datetime import datetime

    return f"{datetime.fromisoformat(timestamp).astimezone():%Y-%m-%d %H:%M}"


def follow(changes: Iterator[Json]) -> Json:
    """Shows progress as a bar or, with no terminal, a line now and then. Returns the last state."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = (
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
    )
    live = sys.stderr.isatty()
    said, said_at = "", 0.0
    with Progress(
        *columns, console=Console(stderr=True), transient=True, disable=not live, refresh_per_second=2
    ) as bar:
        task = bar.add_task("", total=1)
        for experiment in changes:
            line, fraction = inert(status(experiment)), experiment["progress"]["fraction"]
            bar.update(task, description=line, completed=fraction)
            line = f"{fraction:4.0%}  {line}"
            if not live and line != said and time.monotonic() - said_at >= _PLAIN_PROGRESS_SECONDS:
                say(line)
                said, said_at = line, time.monotonic()
    return experiment
