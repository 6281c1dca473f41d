"""Making and revoking named tokens, which only the owner's token may do."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query

from theotune_service.auth import Caller, new_secret
from theotune_service.context import Service
from theotune_service.errors import Forbidden
from theotune_service.storage import tokens
from theotune_service.storage.tokens import Token
from theotune_spaces.spec import Text


def _owner_only(caller: Caller) -> None:
    if caller.name != tokens.OWNER:
        raise Forbidden("Only the owner's token manages tokens.")


router = APIRouter(tags=["tokens"], dependencies=[Depends(_owner_only)])


class NewToken(Token):
    token: str


@router.post("/tokens", status_code=201)
def create(service: Service, name: Annotated[Text, Query()], write: bool = True) -> NewToken:
    """The reply is the only place where the token itself ever appears."""
    secret = new_secret()
    with service.database.transaction(write=True) as db:
        return NewToken(token=secret, **vars(tokens.create(db, name, secret, write)))


@router.get("/tokens")
def list_tokens(service: Service) -> list[Token]:
    with service.database.transaction() as db:
        return tokens.every(db)


@router.delete("/tokens/{name:path}", status_code=204)
def revoke(service: Service, name: str) -> None:
    with service.database.transaction(write=True) as db:
        tokens.revoke(db, name)
