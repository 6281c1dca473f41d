"""The archive of the user's code that goes to the service with a spec."""

import io
import zipfile
from collections.abc import Iterator
from os import walk
from pathlib import Path

from theotune_spaces import limits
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
    for parent, subfolders, names in walk(folder):
        subfolders[:] = [name for name in subfolders if _holds_own_code(Path(parent, name))]
        yield from (file for name in names if name.endswith(".py") and (file := Path(parent, name)).is_file())
    for pattern in spec.include:
        found = [
            file for match in folder.glob(pattern) for file in (match, *match.rglob("*")) if file.is_file()
        ]
        if not found:
            refuse(f"'{pattern}' matches no file under {folder}", "include")
        yield from found


def _holds_own_code(folder: Path) -> bool:
    environment = (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()
    return not (environment or folder.name.startswith(".") or folder.name == "node_modules")
