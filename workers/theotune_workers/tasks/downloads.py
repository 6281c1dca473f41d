"""Data sets on this node: the user's own files as they are, or else the published ones, fetched once."""

import hashlib
import logging
import os
import tarfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

from filelock import FileLock

from theotune_spaces import folders

T = TypeVar("T")

_DOWNLOADED = ".downloaded"
"""Marks a folder that we filled. There a file with another checksum is damage, not someone's subset."""

log = logging.getLogger(__name__)


class DataError(RuntimeError):
    """A data set is neither readable nor to be had. The message says what to do."""


@dataclass(frozen=True)
class Published:
    folder: str
    """Where the files lie, both under `THEOTUNE_DATA` and inside the archive."""
    files: dict[str, str]
    """The name and MD5 of each file that the task reads."""
    address: str
    """The folder to download from. `THEOTUNE_DATA_MIRROR` replaces it."""
    archive: tuple[str, str] | None = None
    """The name and MD5 of the tar file that holds them, unless they are published singly."""


@dataclass
class Found(Generic[T]):
    contents: dict[str, T] = field(default_factory=dict)
    own: list[str] = field(default_factory=list)
    """Files that are sound but not the published ones."""
    faults: dict[str, str] = field(default_factory=dict)
    """What is wrong with each of the other files."""

    @property
    def official(self) -> bool:
        return not self.own and not self.faults


def obtain(published: Published, parse: Callable[[bytes], T]) -> Found[T]:
    """Parse every file, first downloading any that is missing or damaged. `parse` raises ValueError."""
    folder = folders.data() / published.folder
    found = _read(published, folder, parse)
    if not found.faults:
        return found  # without a lock, so that the folder may be read-only
    if found.own:
        raise DataError(
            f"{_listed(folder, found)}. {found.own[0]} beside it is not the published file, so nothing was "
            f"downloaded. Restore your data, or move {folder} away to get the published set."
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):
            found = _read(published, folder, parse)  # another worker may have been first
            if found.faults:
                _download(published, folder, found)
                found = _read(published, folder, parse)
    except (OSError, ValueError) as error:  # requests raises the first, a wrong checksum the second
        raise DataError(f"{_listed(folder, found)}. {_by_hand(published, folder, found, error)}") from error
    if found.faults:
        raise DataError(f"{_listed(folder, found)}, even after a download.")
    return found


def _read(published: Published, folder: Path, parse: Callable[[bytes], T]) -> Found[T]:
    found: Found[T] = Found()
    for name, checksum in published.files.items():
        try:
            content = (folder / name).read_bytes()
            official = hashlib.md5(content, usedforsecurity=False).hexdigest() == checksum
            if not official and (folder / _DOWNLOADED).exists():
                raise ValueError("it has changed since it was downloaded")
            found.contents[name] = parse(content)
        except FileNotFoundError:
            found.faults[name] = "is missing"
        except OSError as error:
            raise DataError(f"Cannot read {folder / name}: {error.strerror}.") from error
        except ValueError as error:
            found.faults[name] = f"is damaged ({error})"
        else:
            if not official:
                found.own.append(name)
    return found


def _download(published: Published, folder: Path, found: Found[T]) -> None:
    for name, fault in found.faults.items():
        if (folder / name).exists():
            log.warning("%s %s. It is kept as %s.damaged and fetched again.", folder / name, fault, name)
            (folder / name).replace(folder / f"{name}.damaged")
    if published.archive is None:
        for name in found.faults:
            _fetch(published, name, published.files[name], folder)
    else:
        with tarfile.open(_fetch(published, *published.archive, folder.parent)) as archive:
            for member in archive:
                name = member.name.removeprefix(f"{published.folder}/")
                if name in found.faults and (stream := archive.extractfile(member)):
                    # Other workers read without the lock, so a file must appear whole or not at all.
                    partial = folder / f"{name}.partial"
                    partial.write_bytes(stream.read())
                    partial.replace(folder / name)
    (folder / _DOWNLOADED).touch()


def _fetch(published: Published, name: str, checksum: str, folder: Path) -> Path:
    """Download a file unless it is there with the right checksum."""
    import pooch  # slow to import, and rarely needed

    source = pooch.Pooch(folder, _address(published), {name: f"md5:{checksum}"}, retry_if_failed=1)
    return Path(source.fetch(name, downloader=pooch.HTTPDownloader(progressbar=True, chunk_size=2**16)))


def _address(published: Published) -> str:
    return (os.environ.get("THEOTUNE_DATA_MIRROR") or published.address).rstrip("/") + "/"


def _listed(folder: Path, found: Found[T]) -> str:
    name, fault = next(iter(found.faults.items()))
    return f"{folder / name} {fault}"


def _by_hand(published: Published, folder: Path, found: Found[T], error: Exception) -> str:
    names, place = ([published.archive[0]], folder.parent) if published.archive else (found.faults, folder)
    wanted = ", ".join(_address(published) + name for name in names)
    return (
        f"Get {wanted} and put {'it' if len(names) == 1 else 'them'} in {place}, or set THEOTUNE_DATA to a "
        f"folder that holds {published.folder}. The download failed: {error}"
    )
