"""Every error as an RFC 9457 problem."""

import logging
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from sqlalchemy.exc import DataError, OperationalError
from starlette.exceptions import HTTPException

from theotune_service.errors import Refusal
from theotune_spaces.problems import SpecError

MEDIA_TYPE = "application/problem+json"


class FieldError(BaseModel):
    field: str
    message: str


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    errors: list[FieldError] = []


def documented() -> dict[int | str, dict[str, Any]]:
    """The error replies of every route, for OpenAPI."""
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return {
        "4XX": {"description": "The request was refused.", "content": content},
        "default": {"description": "The service cannot answer now.", "model": Problem, "content": content},
    }


def install(app: FastAPI) -> None:
    @app.exception_handler(Refusal)
    def refusal(request: Request, error: Refusal) -> Response:
        return _reply(error.status, str(error))

    @app.exception_handler(SpecError)
    def bad_spec(request: Request, error: SpecError) -> Response:
        return _reply(422, str(error), [FieldError(field=p.field, message=p.message) for p in error.problems])

    @app.exception_handler(RequestValidationError)
    def bad_request(request: Request, error: RequestValidationError) -> Response:
        errors = [FieldError(field=str(e["loc"][-1]), message=e["msg"]) for e in error.errors()]
        return _reply(422, "; ".join(f"{e.field}: {e.message}" for e in errors), errors)

    @app.exception_handler(HTTPException)
    def no_route(request: Request, error: HTTPException) -> Response:
        return _reply(error.status_code, error.detail, headers=error.headers)

    @app.exception_handler(DataError)
    def unstorable(request: Request, error: DataError) -> Response:
        return _reply(422, "The request holds a value that the database cannot represent, such as NUL.")

    @app.exception_handler(OperationalError)
    def no_database(request: Request, error: OperationalError) -> Response:
        logging.getLogger("theotune").warning("The database failed: %s", error.orig)
        return _reply(503, "The database is not available. Nothing was changed; try again.")


def _reply(
    status: int, detail: str, errors: Sequence[FieldError] = (), headers: Mapping[str, str] | None = None
) -> Response:
    problem = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail, errors=list(errors))
    challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    return Response(problem.model_dump_json(), status, {**challenge, **(headers or {})}, MEDIA_TYPE)
