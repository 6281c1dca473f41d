"""Verdicts: on one experiment, across comparable ones, across a group's tasks, and as files."""

from typing import Literal

from fastapi import APIRouter, Response
from pydantic import BaseModel

from theotune_service.api.experiments import Found
from theotune_service.context import Service
from theotune_service.exports import formats, tables
from theotune_service.pages.report import report
from theotune_service.storage import experiments, trials
from theotune_service.verdict.analysis import Analysis
from theotune_service.verdict.comparisons import Comparison, PooledLeaderboard
from theotune_service.verdict.groups import Group
from theotune_service.verdict.leaderboard import Leaderboard

router = APIRouter(tags=["leaderboards"])

_FORMATS = {
    "csv": ("text/csv", "csv"),
    "markdown": ("text/markdown", "md"),
    "latex": ("text/x-tex", "tex"),
    "html": ("text/html", "html"),
}


class Comparisons(BaseModel):
    items: list[Comparison]


class Groups(BaseModel):
    items: list[str]


@router.get("/experiments/{id}/leaderboard")
def get_leaderboard(service: Service, experiment: Found) -> Leaderboard:
    """The optimizers in order, each at the setting that validation chose. Provisional while it runs."""
    return service.standings.of_experiment(experiment)


@router.get("/experiments/{id}/analysis")
def get_analysis(service: Service, experiment: Found) -> Analysis:
    """Best score against budget, epochs to a target, parameter importance and learning curves."""
    return service.standings.findings(experiment).analysis


@router.get(
    "/experiments/{id}/export",
    response_class=Response,
    responses={200: {"content": {media: {"schema": {"type": "string"}} for media, _ in _FORMATS.values()}}},
)
def export(
    service: Service,
    experiment: Found,
    format: Literal["csv", "markdown", "latex", "html"] = "csv",
    table: Literal["leaderboard", "trials"] = "leaderboard",
) -> Response:
    """A table as a file. HTML is a whole report in one file, with the trials if they are asked for."""
    with service.database.transaction() as db:
        every = trials.of_experiment(db, experiment.id) if table == "trials" else None
    if format == "html":
        text = report(service.standings.findings(experiment), every)
    elif format == "csv" and every is not None:
        text = formats.to_csv(*tables.trial_records(experiment, every))
    elif format == "csv":
        records = tables.leaderboard_records(service.standings.of_experiment(experiment))
        text = formats.to_csv(records[0], records)
    else:
        write = formats.to_markdown if format == "markdown" else formats.to_latex
        if every is None:
            text = write(tables.leaderboard_table(service.standings.of_experiment(experiment)))
        else:
            text = write(tables.trials_table(experiment, every))
    media_type, suffix = _FORMATS[format]
    # Named by id, because the experiment's name may hold anything.
    disposition = f'attachment; filename="theotune-{experiment.id}-{table}.{suffix}"'
    return Response(text, media_type=media_type, headers={"Content-Disposition": disposition})


@router.get("/leaderboards")
def list_leaderboards(service: Service) -> Comparisons:
    """The sets of comparable experiments."""
    return Comparisons(items=service.standings.comparisons())


@router.get("/leaderboards/{key}")
def get_pooled_leaderboard(key: str, service: Service) -> PooledLeaderboard:
    """One leaderboard from all succeeded experiments whose `comparison` is this key."""
    return service.standings.of_comparison(key)


@router.get("/groups")
def list_groups(service: Service) -> Groups:
    with service.database.transaction() as db:
        return Groups(items=experiments.groups(db))


@router.get("/groups/{name:path}")
def get_group(name: str, service: Service) -> Group:
    """The tasks of the experiments that share this `group`, by optimizers, with mean ranks."""
    return service.standings.of_group(name)
