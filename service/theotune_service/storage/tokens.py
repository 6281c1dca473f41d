"""Named tokens. Only their hashes are stored."""

import hashlib
from datetime import datetime

from pydantic import BaseModel
from sqlalchemy import Connection, select, update

from theotune_service.errors import Conflict, NotFound
from theotune_service.storage.database import upsert
from theotune_service.storage.tables import now, tokens

OWNER = "owner"
"""The name of the token in the service's home. It alone manages the others."""


class Token(BaseModel):
    name: str
    write: bool
    created_at: datetime
    revoked_at: datetime | None


def digest(secret: str) -> str:
    """Secrets are random and long, so a fast hash is enough."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def store(db: Connection, name: str, secret: str, write: bool) -> Token:
    token = Token(name=name, write=write, created_at=now(), revoked_at=None)
    upsert(db, tokens, [token.model_dump() | {"secret_hash": digest(secret)}])
    return token


def create(db: Connection, name: str, secret: str, write: bool) -> Token:
    if db.scalar(select(tokens.c.name).where(tokens.c.name == name, tokens.c.revoked_at.is_(None))):
        raise Conflict(f"There is already a token named {name!r}. Revoke it first.")
    return store(db, name, secret, write)


def find(db: Connection, secret: str) -> Token | None:
    query = select(tokens).where(tokens.c.secret_hash == digest(secret), tokens.c.revoked_at.is_(None))
    row = db.execute(query).first()
    return Token.model_validate(row._asdict()) if row else None


def every(db: Connection) -> list[Token]:
    return [Token.model_validate(row._asdict()) for row in db.execute(select(tokens).order_by("name"))]


def revoke(db: Connection, name: str) -> None:
    if name == OWNER:
        raise Conflict("To replace the owner's token, delete the file `token` in THEOTUNE_HOME and restart.")
    if not db.execute(update(tokens).where(tokens.c.name == name).values(revoked_at=now())).rowcount:
        raise NotFound(f"There is no token named {name[:40]!r}.")
