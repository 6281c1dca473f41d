"""Who is calling: a bearer token, or the cookie that the login link sets."""

import secrets
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import APIRouter, Depends, Request
from fastapi.responses import RedirectResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from theotune_service.context import Service
from theotune_service.errors import Forbidden, Unauthorized
from theotune_service.storage import tokens
from theotune_service.storage.tokens import Token
from theotune_spaces import folders

COOKIE = "theotune"
SAFE_METHODS = ("GET", "HEAD")
Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]

router = APIRouter()


def new_secret() -> str:
    return "tt_" + secrets.token_urlsafe(32)


def owner_secret(path: Path) -> str:
    """The owner's token, made on first use in a file that only this user can read."""
    if not path.exists():
        draft = path.with_suffix(".new")
        with folders.open_private(draft, "w") as file:
            file.write(new_secret())
        draft.replace(path)
    return path.read_text().strip()


def identify(request: Request, service: Service, bearer: Bearer) -> Token:
    """Any valid token, whatever its rights."""
    secret = bearer.credentials if bearer else request.cookies.get(COOKIE)
    if not secret:
        raise Unauthorized(
            "Send `Authorization: Bearer TOKEN`, or open the login link. `theotune token` prints the token."
        )
    token = _look_up(service, secret)
    if not bearer and request.method not in SAFE_METHODS:
        # SameSite alone would let in a page on another port of the same host.
        origin = urlsplit(request.headers.get("origin", "")).netloc
        if request.headers.get("sec-fetch-site") != "same-origin" and origin != request.headers.get("host"):
            raise Forbidden("A cookie is not accepted on a request from another site.")
    return token


async def authorize(request: Request, token: Annotated[Token, Depends(identify)]) -> Token:
    if request.method not in SAFE_METHODS:
        require_write(token)
    return token


def require_write(token: Token) -> None:
    if not token.write:
        raise Forbidden(f"The token {token.name!r} is read-only.")


async def _recheck(request: Request, service: Service, bearer: Bearer) -> Callable[[], Token]:
    return partial(identify, request, service, bearer)


Caller = Annotated[Token, Depends(authorize)]
Recheck = Annotated[Callable[[], Token], Depends(_recheck)]
"""Raises if the token has been revoked since the request began. A caller can keep one open for long."""


@router.get("/login", include_in_schema=False)
def log_in(request: Request, service: Service, token: str, experiment: str = "") -> RedirectResponse:
    """Trades a token for a cookie, and leaves it out of the address bar."""
    _look_up(service, token)
    response = RedirectResponse(f"/experiments/{experiment}" if experiment.isalnum() else "/", 303)
    secure = request.url.scheme == "https"
    response.set_cookie(COOKIE, token, max_age=30 * 86_400, httponly=True, samesite="lax", secure=secure)
    return response


def _look_up(service: Service, secret: str) -> Token:
    with service.database.transaction() as db:
        token = tokens.find(db, secret)
    if token is None:
        raise Unauthorized("This token is unknown or has been revoked.")
    return token
