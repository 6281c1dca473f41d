"""The SQLite file in a home: made private, and filled from where 0.1.0 kept the data of an unusual home."""

import logging
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote

from theotune_spaces import folders

logger = logging.getLogger("theotune")


def prepare(path: Path) -> None:
    """Makes the file if it is missing. SQLite gives its journals the same mode."""
    if path.exists():
        return
    draft = path.with_suffix(".new")
    folders.open_private(draft, "w").close()
    # 0.1.0 read the path as a URL: it ended at a question mark, and `%20` was a space.
    misread = Path(unquote(str(path).partition("?")[0]))
    home_was_used = path.with_name("token").exists()
    if misread != path and home_was_used and _is_our_database(misread):
        with closing(sqlite3.connect(misread)) as source, closing(sqlite3.connect(draft)) as copy:
            source.backup(copy)
        folders.close_to_others(misread)
        logger.warning(
            "This home's experiments were stored in %s, and have been copied into the home. "
            "That file stays, since another home may use it too.",
            misread,
        )
    draft.replace(path)


def _is_our_database(path: Path) -> bool:
    if not path.is_file():
        return False
    with closing(sqlite3.connect(path)) as connection:
        try:
            connection.execute("SELECT comparison FROM experiments LIMIT 1")
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorname in ("SQLITE_ERROR", "SQLITE_NOTADB"):
                return False
            raise  # an empty database must not take the place of one that is only locked
    return True
