"""The pages. They only read; their buttons call the REST API, with the login cookie."""

from collections.abc import Awaitable, Callable
from functools import partial
from http import HTTPStatus
from typing import Annotated, Any, Literal, get_args

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import FileResponse, HTMLResponse
from fastapi.routing import APIRoute
from pydantic import BeforeValidator

from theotune_service.api.experiments import Cursor, Found
from theotune_service.auth import Caller
from theotune_service.context import Service
from theotune_service.errors import NotFound, Refusal
from theotune_service.pages.figures import catalogue
from theotune_service.pages.rendering import STATIC, render
from theotune_service.records import ENDED
from theotune_service.storage import experiments, trials
from theotune_spaces.messages import Phase, TrialState
from theotune_spaces.presets import preset_names, preset_summary, preset_text

_PAGE_SIZE = 50
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_FIGURE_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"  # as matplotlib writes SVG
_HEADERS = {"Content-Security-Policy": _POLICY, "Referrer-Policy": "same-origin", "Cache-Control": "no-store"}

Blank = BeforeValidator(lambda value: value or None)  # how a form sends "any"


class PageRoute(APIRoute):
    """Answers a refusal with a page, because a person is reading."""

    def get_route_handler(self) -> Callable[[Request], Any]:
        handle: Callable[[Request], Awaitable[Response]] = super().get_route_handler()

        async def handle_refusals(request: Request) -> Response:
            try:
                return await handle(request)
            except Refusal as error:
                css = (STATIC / "theotune.css").read_text(encoding="utf-8")  # its route needs a login
                text = render("refused.html", status=HTTPStatus(error.status), error=error, stylesheet=css)
                challenge = {"WWW-Authenticate": "Bearer"} if error.status == 401 else {}
                return HTMLResponse(text, error.status, challenge)

        return handle_refusals


router = APIRouter(include_in_schema=False, route_class=PageRoute)


async def _page(caller: Caller) -> Callable[..., Response]:
    return lambda template, **values: HTMLResponse(
        render(template, caller=caller, **values), headers=_HEADERS
    )


Page = Annotated[Callable[..., Response], Depends(_page)]


@router.get("/")
def home(service: Service, page: Page, after: Cursor = None) -> Response:
    with service.database.transaction() as db:
        active = experiments.active(db)
        listed, cursor = experiments.page(db, _PAGE_SIZE, after)
    active.sort(key=lambda experiment: (experiment.state != "running", -experiment.spec.priority))
    return page("home.html", active=active, shown=_PAGE_SIZE, listed=listed, after=after, cursor=cursor)


@router.get("/new")
def new(service: Service, page: Page, preset: str = "digits", like: str = "") -> Response:
    """The form, filled from a preset, or with the spec of the experiment `like`."""
    if like:
        with service.database.transaction() as db:
            experiment = experiments.get(db, like)
        text, preset, code = experiment.spec.model_dump_json(indent=2), "", experiment.code
    else:
        text, code = preset_text(preset) if preset in preset_names() else "", None
    presets = [(name, preset_summary(name), preset_text(name)) for name in preset_names()]
    return page("new.html", presets=presets, preset=preset, text=text, code=code)


@router.get("/experiments/{id}")
def experiment_page(
    service: Service,
    page: Page,
    experiment: Found,
    after: Cursor = None,
    optimizer: Annotated[str | None, Blank] = None,
    state: Annotated[TrialState | None, Blank] = None,
    phase: Annotated[Phase | None, Blank] = None,
) -> Response:
    board = service.standings.of_experiment(experiment)
    with service.database.transaction() as db:
        listed, cursor = trials.page(db, experiment.id, _PAGE_SIZE, after, optimizer, state, phase)
    figures = catalogue.available(experiment, board)
    # Drawing takes time from training, so a running experiment's figures change only with each quarter.
    running = experiment.state == "running"
    version = f"q{int(4 * experiment.progress.fraction)}" if running else experiment.revision
    return page(
        "experiment.html",
        experiment=experiment,
        ended=experiment.state in ENDED,
        board=board,
        figures=figures,
        sources={name: f"/experiments/{experiment.id}/figures/{name}.svg?v={version}" for name in figures},
        trials=listed,
        filters={"optimizer": optimizer or "", "state": state or "", "phase": phase or ""},
        choices={
            "optimizer": experiment.spec.optimizers,
            "state": get_args(TrialState),
            "phase": get_args(Phase),
        },
        after=after,
        cursor=cursor,
        mlflow=partial(service.mlflow_link, experiment),
    )


@router.get("/experiments/{id}/figures/{name}.{format}")
def experiment_figure(service: Service, experiment: Found, name: str, format: catalogue.Format) -> Response:
    findings = service.standings.findings(experiment)
    if name not in catalogue.available(experiment, findings.board):
        raise NotFound(f"Experiment {experiment.id} has no figure {name[:40]!r}.")
    return _image(catalogue.figure(findings, name, format), format)


@router.get("/leaderboards")
def leaderboards(service: Service, page: Page) -> Response:
    with service.database.transaction() as db:
        groups = experiments.groups(db)
    return page("leaderboards.html", comparisons=service.standings.comparisons(), groups=groups)


@router.get("/leaderboards/{key}")
def pooled_leaderboard(service: Service, page: Page, key: str) -> Response:
    board = service.standings.of_comparison(key)
    figures = {"scores": catalogue.FIGURES["scores"]} if any(row.params for row in board.rows) else {}
    sources = {"scores": f"/leaderboards/{board.key}/scores.svg"}
    return page("pooled.html", board=board, figures=figures, sources=sources)


@router.get("/leaderboards/{key}/scores.{format}")
def pooled_figure(service: Service, key: str, format: catalogue.Format) -> Response:
    return _image(catalogue.scores_figure(service.standings.of_comparison(key), format), format)


@router.get("/groups/{name:path}")
def group(service: Service, page: Page, name: str) -> Response:
    return page("group.html", group=service.standings.of_group(name))


@router.get("/static/{name}")
def static(name: Literal["theotune.css", "theotune.js", "icon.svg"]) -> Response:
    return FileResponse(STATIC / name, headers={"Cache-Control": "private, max-age=600"})


def _image(content: bytes, format: catalogue.Format) -> Response:
    headers = {"Content-Security-Policy": _FIGURE_POLICY}
    return Response(content, headers=headers, media_type=catalogue.MEDIA_TYPES[format])
