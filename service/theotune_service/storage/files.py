"""Checkpoints, models and uploaded code. The service stores them and never loads them."""

import errno
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from theotune_service.errors import DiskFull
from theotune_service.records import Trial

_DATABASE_RESERVE_BYTES = 16 * 2**20


class Files:
    """Paths are built from ids that the service made, never from users' text."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._incoming = root / "incoming"
        self._unused = root / "unused"  # an empty file for each upload that no experiment has named yet
        self._incoming.mkdir(parents=True, exist_ok=True)

    def code(self, id: str) -> Path:
        return self._root / "code" / f"{id}.zip"

    def model(self, trial: Trial) -> Path:
        return self._root / "models" / trial.experiment_id / f"{trial.id}.pt"

    def checkpoint(self, trial: Trial, epoch: int) -> Path:
        return self._root / "checkpoints" / trial.experiment_id / f"{trial.id}-{epoch}.pt"

    @contextmanager
    def receive(self, size: int) -> Iterator[IO[bytes]]:
        """A temporary file to fill and `seal`. Files never take the last of a disk from the database."""
        full = DiskFull("The service's disk is full.")
        if shutil.disk_usage(self._root).free < size + _DATABASE_RESERVE_BYTES:
            raise full
        try:
            with tempfile.NamedTemporaryFile(dir=self._incoming) as file:
                yield file
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise full from error
            raise

    def seal(self, file: IO[bytes]) -> Path:
        """Puts all of a received file on the disk, ready to `share`."""
        file.flush()
        os.fsync(file.fileno())
        return Path(file.name)

    def share(self, source: Path, path: Path) -> None:
        """Gives a file a second name, whole or not at all, which outlives the first."""
        path.parent.mkdir(parents=True, exist_ok=True)
        link = self._incoming / f"{source.name}-{path.name}"
        link.hardlink_to(source)
        link.replace(path)
        link.unlink(missing_ok=True)  # left in place when both names already were one file

    def keep_upload(self, source: Path, id: str) -> None:
        """Stores uploaded code. Until `note_use`, it counts as unused."""
        self._unused.mkdir(exist_ok=True)
        (self._unused / id).touch()
        self.share(source, self.code(id))

    def note_use(self, code: str) -> None:
        (self._unused / code).unlink(missing_ok=True)

    def awaits_use(self, code: str) -> bool:
        return (self._unused / code).exists()

    def unused_code(self, older_than_seconds: float) -> list[str]:
        found = []
        for mark in self._unused.glob("*"):
            with suppress(FileNotFoundError):
                if time.time() - mark.stat().st_mtime > older_than_seconds:
                    found.append(mark.name)
        return found

    def drop_code(self, id: str) -> None:
        self.code(id).unlink(missing_ok=True)
        (self._unused / id).unlink(missing_ok=True)

    def drop_checkpoints(self, experiment_id: str) -> None:
        shutil.rmtree(self._root / "checkpoints" / experiment_id, ignore_errors=True)

    def drop_experiment(self, experiment_id: str) -> None:
        self.drop_checkpoints(experiment_id)
        shutil.rmtree(self._root / "models" / experiment_id, ignore_errors=True)

    def drop_incoming(self) -> None:
        """Removes the uploads that a killed service left unfinished."""
        for path in self._incoming.iterdir():
            path.unlink(missing_ok=True)
