"""Opening MLflow's store: a server's, or our own SQLite file."""

import os
import re
import sqlite3
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sqlalchemy import Dialect, Engine, event

from theotune_service.settings import Settings, sqlite_url

if TYPE_CHECKING:
    from mlflow import MlflowClient

QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
"""Without these, importing MLflow calls home."""

_CLIENT = {
    # The mirror retries by itself. MLflow's own retries block for minutes, and could create a run twice.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_ENABLE_ASYNC_LOGGING": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
}


def open_store(settings: Settings) -> "MlflowClient":
    os.environ.update(QUIET | _CLIENT)
    from mlflow import MlflowClient

    store = settings.mlflow_folder / "mlflow.db"
    if settings.mlflow_uri is None and not store.exists():
        # MLflow builds its schema in many steps, and cannot open a file that was interrupted among them.
        draft = store.with_name("draft.db")
        draft.parent.mkdir(exist_ok=True)
        for leftover in draft.parent.glob("draft.db*"):
            leftover.unlink()
        MlflowClient(sqlite_url(draft)).search_experiments(max_results=1)
        draft.replace(store)
        with closing(sqlite3.connect(store)) as connection:
            connection.execute("PRAGMA journal_mode=WAL")  # so that the UI reads while the mirror writes
    if settings.mlflow_uri is None:
        _spare_the_disk(store)
    return MlflowClient(settings.mlflow_store)


def sync(settings: Settings) -> None:
    """Puts on the disk what our own store has taken, so that a power cut cannot undo it."""
    with suppress(FileNotFoundError), (settings.mlflow_folder / "mlflow.db-wal").open("rb") as journal:
        os.fsync(journal)


def first_line(error: Exception) -> str:
    """An error in short, without the password that an address in it may hold."""
    line = str(error).replace("\0", "").partition("\n")[0]
    return re.sub(r"://[^/\s]*@", "://", line) or type(error).__name__


@cache
def _spare_the_disk(store: Path) -> None:
    """MLflow commits four times for a run. Waiting for the disk at each would double the time: see `sync`."""

    @event.listens_for(Engine, "do_connect")
    def connect(dialect: Dialect, _: object, arguments: list[Any], options: dict[str, Any]) -> Any:
        if list(arguments) != [str(store)]:
            return None
        connection = dialect.connect(*arguments, **options)
        connection.execute("PRAGMA synchronous=NORMAL")
        return connection
