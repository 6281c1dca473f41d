"""The archive of the user's code that goes to the service with a spec."""

import io
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from os import walk
from pathlib import Path

from theotune_spaces import folders, limits
from theotune_spaces.problems import refuse
from theotune_spaces.spec import Spec, is_own

_REMEDY = "Keep the spec and its code in a folder of their own."


def bundle(spec: Spec, folder: Path) -> bytes | None:
    """Every `.py` file under the folder, and the spec's `include` files; None if the spec needs none.

    The same files always give the same bytes, which is how the service knows unchanged code.
    """
    names = [spec.task.name, *(entry.use for entry in spec.optimizers.values())]
    modules = {name.split(":")[0].split(".")[0] for name in names if is_own(name)}
    if not any((folder / f"{module}.py").is_file() or (folder / module).is_dir() for module in modules):
        return None  # they are installed on the workers, or the job will say that they are not
    files: set[Path] = set()
    size = 0
    for file in _files(spec, folder):
        size += 0 if file in files else file.stat().st_size
        files.add(file)
        if len(files) > limits.CODE_FILES:
            refuse(f"{folder} holds more than {limits.CODE_FILES:,} files to upload. {_REMEDY}")
        if size > limits.CODE_UNPACKED_BYTES:
            refuse(f"{folder} holds more than {limits.CODE_UNPACKED_BYTES:,} bytes to upload. {_REMEDY}")
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as code:
        for file in sorted(files):
            undated = zipfile.ZipInfo(file.relative_to(folder).as_posix())
            code.writestr(undated, file.read_bytes(), zipfile.ZIP_DEFLATED)
    return archive.getvalue()


def _files(spec: Spec, folder: Path) -> Iterator[Path]:
    is_state = _state_test(folder)
    for parent, subfolders, names in walk(folder):
        subfolders[:] = [
            name
            for name in subfolders
            if _holds_own_code(inner := Path(parent, name)) and not is_state(inner)
        ]
        modules = (Path(parent, name) for name in names if name.endswith(".py"))
        yield from (file for file in modules if file.is_file() and not is_state(file))
    for pattern in spec.include:
        matches = (file for match in folder.glob(pattern) for file in (match, *match.rglob("*")))
        found = [file for file in matches if file.is_file() and not is_state(file)]
        if not found:
            refuse(f"'{pattern}' matches no file under {folder} that is not theotune's own", "include")
        yield from found


def _state_test(folder: Path) -> Callable[[Path], bool]:
    """A test of whether a path is, or links to, what a home holds: its token, results or cached code.

    Any home counts, not only the present one. One that lies within the folder is left out whole.
    """
    present, uploaded = folders.home().resolve(), folder.resolve()

    @cache
    def is_home(path: Path) -> bool:
        with suppress(PermissionError):
            return path == present or ((path / "token").is_file() and (path / "files" / "incoming").is_dir())
        return False

    def is_state(path: Path) -> bool:
        real = path.resolve()
        for part in (real, *real.parents):
            if uploaded.is_relative_to(part):
                break
            if part.name in folders.STATE and is_home(part.parent):
                return True
            if part.is_relative_to(uploaded) and is_home(part):
                return True
        return False

    return is_state


def _holds_own_code(folder: Path) -> bool:
    environment = (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()
    return not (environment or folder.name.startswith(".") or folder.name == "node_modules")
