"""Attempts: the Ray jobs that may write. A job whose row is gone has been superseded."""

import secrets
from typing import Any

from pydantic import BaseModel
from sqlalchemy import Connection, delete, insert, select, update

from theotune_service.errors import Unauthorized
from theotune_service.storage.tables import attempts
from theotune_service.storage.tokens import digest
from theotune_spaces.messages import Login

ID_PREFIX = "theotune-"


class Attempt(BaseModel):
    id: str
    """Also the Ray job's submission id."""
    experiment_id: str | None
    cpus: int
    gpus: float
    slots: int
    wanted_slots: int | None = None
    unplaced: bool = False
    leave: bool = False


def create(
    db: Connection, experiment_id: str | None, cpus: int, gpus: float, slots: int
) -> tuple[Attempt, str]:
    """A new attempt, and the single-use code for its job."""
    code = secrets.token_hex(24)
    id = ID_PREFIX + secrets.token_hex(6)
    attempt = Attempt(id=id, experiment_id=experiment_id, cpus=cpus, gpus=gpus, slots=slots)
    db.execute(insert(attempts).values(code_hash=digest(code), **attempt.model_dump()))
    return attempt, code


def log_in(db: Connection, login: Login) -> None:
    credential = digest(login.credential)
    unused = attempts.c.credential_hash.is_(None) | (attempts.c.credential_hash == credential)
    claim = update(attempts).where(attempts.c.code_hash == digest(login.code), unused)
    if not db.execute(claim.values(credential_hash=credential)).rowcount:
        raise Unauthorized("This code is unknown or has been used.")


def holding(db: Connection, credential: str) -> Attempt:
    row = db.execute(select(attempts).where(attempts.c.credential_hash == digest(credential))).first()
    if row is None:
        raise Unauthorized("This job has been superseded.")
    return Attempt.model_validate(row._asdict())


def every(db: Connection) -> list[Attempt]:
    return [Attempt.model_validate(row._asdict()) for row in db.execute(select(attempts))]


def change(db: Connection, id: str, **values: Any) -> None:
    db.execute(update(attempts).where(attempts.c.id == id).values(**values))


def remove(db: Connection, id: str) -> bool:
    return bool(db.execute(delete(attempts).where(attempts.c.id == id)).rowcount)
