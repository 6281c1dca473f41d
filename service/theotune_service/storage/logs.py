"""Each experiment's log: what the service did with it, and what its jobs printed."""

import logging

from sqlalchemy import Connection, insert, select

from theotune_service.storage.tables import logs, now

logger = logging.getLogger("theotune")


def note(db: Connection, experiment_id: str, message: str) -> None:
    """Adds a line to the experiment's log, and to the service's own."""
    logger.info("experiment %s: %s", experiment_id, message)
    append(db, experiment_id, f"{now():%Y-%m-%d %H:%M:%S} {message}")


def append(db: Connection, experiment_id: str, text: str) -> None:
    if text := text.replace("\0", "").rstrip():  # PostgreSQL cannot store NUL
        db.execute(insert(logs).values(experiment_id=experiment_id, text=text + "\n"))


def read(db: Connection, experiment_id: str) -> str:
    query = select(logs.c.text).where(logs.c.experiment_id == experiment_id).order_by(logs.c.number)
    return "".join(db.scalars(query))
