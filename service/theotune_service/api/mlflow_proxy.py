"""MLflow's own UI at /mlflow/, behind the service's tokens."""

import re
from typing import Annotated

import httpx
from fastapi import APIRouter, Depends, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse, StreamingResponse
from starlette.background import BackgroundTask

from theotune_service.api import bodies
from theotune_service.auth import SAFE_METHODS, Recheck, identify, require_write
from theotune_service.context import Service
from theotune_service.errors import Forbidden, Unavailable
from theotune_service.storage.tokens import Token

router = APIRouter(include_in_schema=False)

# Only the UI's files and the routes that show and annotate runs pass. MLflow's other routes would run
# shell tools (its assistant), call out (gateway, webhooks), or read any folder that a caller names as the
# artifact location of a new experiment or model.
_API = r"(ajax-)?api/[23]\.0/mlflow"
_READS = re.compile(
    rf"|static-files/.+|version|get-artifact|(ajax-)?api/2\.0/mlflow-artifacts/artifacts.*"
    rf"|{_API}/(server-info|(experiments|runs|metrics|artifacts|logged-models|registered-models"
    rf"|model-versions|traces|datasets)(/[\w-]+)*)"
)
_SEARCHES = re.compile(rf"graphql|{_API}/(experiments|runs|logged-models|traces|datasets)/search(-datasets)?")
_NOTES = re.compile(rf"{_API}/(runs/(set|delete)-tag|experiments/(set|delete)-experiment-tag)")
_REQUEST_HEADERS = (
    "accept",
    "accept-encoding",
    "content-type",
    "if-none-match",
    "if-modified-since",
    "range",
)
_HOP_HEADERS = ("connection", "transfer-encoding", "date", "server")


@router.get("/mlflow", dependencies=[Depends(identify)])
def add_slash() -> Response:
    return RedirectResponse("/mlflow/")


@router.api_route("/mlflow/{path:path}", methods=["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"])
async def forward(
    request: Request,
    service: Service,
    token: Annotated[Token, Depends(identify)],
    recheck: Recheck,
    path: str,
) -> Response:
    settings = service.settings
    if settings.mlflow_uri and not settings.mlflow_proxied:  # a lab's own server has its own door
        address = httpx.URL(settings.mlflow_uri).copy_with(username=None, password=None)
        return RedirectResponse(f"{str(address).rstrip('/')}/")
    if request.method in SAFE_METHODS:
        allowed = _READS.fullmatch(path)
    elif not (allowed := _SEARCHES.fullmatch(path)):
        require_write(token)
        allowed = _NOTES.fullmatch(path)
    if not allowed or ".." in path or "%" in path:
        raise Forbidden("This MLflow is a mirror: it shows runs and takes tags and notes, and nothing else.")
    body = await bodies.at_most(2**20)(request)
    if body:
        await run_in_threadpool(recheck)
    headers = {name: request.headers[name] for name in _REQUEST_HEADERS if name in request.headers}
    upstream: httpx.AsyncClient = await request.app.state.mlflow_ui()
    address = httpx.URL(path=f"/{path}", query=request.scope["query_string"] or None)
    try:
        reply = await upstream.send(
            upstream.build_request(request.method, address, headers=headers, content=body), stream=True
        )
    except httpx.TransportError as error:
        raise Unavailable("MLflow does not answer. Searches go on, and it will catch up.") from error
    return StreamingResponse(
        reply.aiter_raw(),
        reply.status_code,
        {name: value for name, value in reply.headers.items() if name not in _HOP_HEADERS},
        background=BackgroundTask(reply.aclose),
    )
