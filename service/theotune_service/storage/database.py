"""Opening the database, bringing its schema up to date, and transactions."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from pydantic_core import from_json
from sqlalchemy import Connection, Executable, Table, create_engine, event, inspect, make_url
from sqlalchemy.dialects import postgresql, sqlite

T = TypeVar("T")
_MIGRATIONS = Path(__file__).with_name("migrations")
_BUSY_SECONDS = 60
_WRITERS_LOCK = 0x7E07  # any number: it names PostgreSQL's advisory lock


class Database:
    """SQLite or PostgreSQL, with one writer at a time on both, so a write may trust what it has read."""

    def __init__(self, url: str) -> None:
        address = make_url(url)
        self._sqlite = address.get_backend_name() == "sqlite"
        self._writer = threading.Lock()  # waiting here is prompt; SQLite would poll
        options = {"pool_size": 20, "json_deserializer": from_json}
        if self._sqlite:
            self.engine = create_engine(
                address, connect_args={"timeout": _BUSY_SECONDS}, max_overflow=-1, **options
            )
            event.listen(self.engine, "connect", _configure_sqlite)
        else:
            self.engine = create_engine(
                address, connect_args={"connect_timeout": 5}, pool_pre_ping=True, **options
            )

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[Connection]:
        """Commits when the block ends, and rolls back if it raises."""
        with self._writer if write else nullcontext(), self.engine.begin() as db:
            if self._sqlite:
                db.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
            elif write:
                db.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_WRITERS_LOCK})")
            yield db

    def erase_deleted(self) -> None:
        """Empties SQLite's journal, which still holds the rows that were deleted."""
        if self._sqlite:
            with self._writer, self.engine.connect() as db:
                db.exec_driver_sql("PRAGMA busy_timeout=2000")  # a long read must not hold up every writer
                db.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").close()
                db.exec_driver_sql(f"PRAGMA busy_timeout={_BUSY_SECONDS * 1000}")

    def migrate(self) -> None:
        with self.transaction(write=True) as db:
            if _up_to_date(db):
                return
            from alembic import command
            from alembic.config import Config

            config = Config(attributes={"connection": db})
            config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
            command.upgrade(config, "head")


def _up_to_date(db: Connection) -> bool:
    """Spares a command the loading of Alembic. A migration's file name starts with its revision."""
    newest = max(path.name for path in _MIGRATIONS.glob("versions/[0-9]*.py")).partition("_")[0]
    known = inspect(db).has_table("alembic_version")
    return known and db.exec_driver_sql("SELECT version_num FROM alembic_version").scalar() == newest


def _configure_sqlite(connection: Any, _: Any) -> None:
    connection.isolation_level = None  # `transaction` issues BEGIN itself
    connection.execute("PRAGMA journal_mode=WAL")
    connection.execute("PRAGMA foreign_keys=ON")
    connection.execute("PRAGMA secure_delete=ON")  # or a deleted log would stay in the file


def fetch(db: Connection, query: Executable) -> list[dict[str, Any]]:
    """Rows as plain dictionaries, which pydantic validates several times faster than SQLAlchemy's own."""
    result = db.execute(query)
    names = list(result.keys())
    return [dict(zip(names, row, strict=True)) for row in result.all()]


def upsert(db: Connection, table: Table, rows: list[dict[str, Any]]) -> None:
    """Inserts rows, overwriting those with the same primary key."""
    if rows:
        statement = (sqlite if db.dialect.name == "sqlite" else postgresql).insert(table)
        changes = {
            column.name: statement.excluded[column.name] for column in table.c if not column.primary_key
        }
        db.execute(
            statement.on_conflict_do_update(index_elements=list(table.primary_key), set_=changes), rows
        )


def in_batches(items: list[T]) -> Iterator[list[T]]:
    """Pieces small enough for an IN clause."""
    remaining = iter(items)
    while batch := list(islice(remaining, 5_000)):
        yield batch
