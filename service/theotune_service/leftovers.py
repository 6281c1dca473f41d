"""Removing from the home what nobody needs: a deleted experiment's files, unused uploads, environments."""

import logging
import shutil
import time

from sqlalchemy.exc import SQLAlchemyError

from theotune_service.context import Context
from theotune_service.errors import NotFound
from theotune_service.storage import experiments
from theotune_spaces import code_cache
from theotune_spaces.messages import may_train_again

UNUSED_SECONDS = 86_400
"""How long an upload or an environment waits for an experiment."""

logger = logging.getLogger("theotune")


def of_deleted(service: Context, id: str) -> None:
    """Removes the files of an experiment that is no longer in the database."""
    service.files.drop_experiment(id)
    service.environments.drop(id)
    shutil.rmtree(service.settings.mlflow_artifacts / id, ignore_errors=True)  # MLflow would keep them
    code_cache.drop_idle(service.settings.home)
    service.database.erase_deleted()


def expire(service: Context) -> None:
    """Removes uploads that no experiment has used, and environments that none can use again."""
    try:
        _expire_uploads(service)
        _expire_environments(service)
    except (SQLAlchemyError, OSError) as error:
        logger.info("Leftovers stay for now: %s", str(error).partition("\n")[0])


def _expire_uploads(service: Context) -> None:
    if service.files.unused_code(UNUSED_SECONDS):
        with service.database.transaction(write=True) as db:  # so that none is submitted meanwhile
            for code in service.files.unused_code(UNUSED_SECONDS):
                if not experiments.uses_code(db, code):
                    service.files.drop_code(code)


def _expire_environments(service: Context) -> None:
    for path in service.environments.folder.glob("*"):
        try:
            with service.database.transaction() as db:
                found = experiments.get(db, path.stem)
            spent = not may_train_again(found.state, found.progress.states)
        except NotFound:  # a submission that is under way, or whose command was killed
            spent = time.time() - path.stat().st_mtime > UNUSED_SECONDS
        if spent:
            path.unlink(missing_ok=True)
