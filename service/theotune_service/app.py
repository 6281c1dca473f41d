"""The FastAPI application: every route, and what guards it."""

from collections.abc import Awaitable, Callable
from importlib.metadata import version

import httpx
from fastapi import Depends, FastAPI
from fastapi_offline import FastAPIOffline

from theotune_service import auth
from theotune_service.api import (
    catalogue,
    code,
    experiments,
    jobs,
    leaderboards,
    lifecycle,
    mlflow_proxy,
    operations,
    problems,
    tokens,
    trials,
)
from theotune_service.context import Context
from theotune_service.errors import Unavailable
from theotune_service.pages import routes as pages

MlflowClientSource = Callable[[], Awaitable[httpx.AsyncClient]]


async def _no_mlflow() -> httpx.AsyncClient:
    raise Unavailable("MLflow is not running.")


def create_app(service: Context, mlflow_ui: MlflowClientSource = _no_mlflow) -> FastAPI:
    app = FastAPIOffline(  # serves /docs without a CDN
        title="theotune",
        version=version("theotune"),
        summary="POST a spec, get a leaderboard.",
        redoc_url=None,
        responses=problems.documented(),
    )
    app.state.context = service
    app.state.mlflow_ui = mlflow_ui
    problems.install(app)
    guard = [Depends(auth.authorize)]
    for module in (experiments, lifecycle, trials, leaderboards, code, catalogue, tokens):
        app.include_router(module.router, prefix="/api/v1", dependencies=guard)
    app.include_router(pages.router, dependencies=guard, include_in_schema=False)
    for own_guard in (auth, operations, jobs, mlflow_proxy):
        app.include_router(own_guard.router)
    return app
