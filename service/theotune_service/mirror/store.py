"""Opening MLflow's store: a server's, or our own SQLite file."""

import os
import sqlite3
from contextlib import closing
from typing import TYPE_CHECKING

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
    return MlflowClient(settings.mlflow_store)
