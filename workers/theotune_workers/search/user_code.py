"""Making the user's code and its requirements importable in this worker. Both are cached on each node."""

import hashlib
import importlib.metadata
import io
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from theotune_spaces import code_cache, folders
from theotune_workers.search.link import Refused


def unpack(id: str, download: Callable[[], bytes]) -> Path:
    """Puts the uploaded code first on `sys.path`, and returns its folder."""
    folder = code_cache.hold(folders.home(), id)
    _once(folder, lambda draft: zipfile.ZipFile(io.BytesIO(download())).extractall(draft))
    sys.path.insert(0, str(folder))
    return folder


def install_requirements(requirements: list[str]) -> None:
    """Adds what is missing in a folder of its own. Ray would copy the whole environment, torch and all."""
    if not requirements:
        return
    # Holding what is installed to its version keeps pip from ever replacing any of it.
    installed = sorted({f"{found.name}=={found.version}" for found in importlib.metadata.distributions()})

    def install(draft: Path) -> None:
        (draft / "installed.txt").write_text("\n".join(installed))
        pip = [sys.executable, "-m", "pip", "install", "--no-input", "--quiet", "--no-warn-script-location"]
        command = [*pip, f"--prefix={draft}", f"--constraint={draft / 'installed.txt'}", "--", *requirements]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode:
            raise Refused(f"The spec's requirements cannot be installed:\n{result.stderr[-3000:]}")

    key = hashlib.sha256(repr((sys.executable, installed, requirements)).encode()).hexdigest()
    prefix = str(_once(folders.home() / "cache" / f"packages-{key}", install))
    paths = sysconfig.get_paths(vars={"base": prefix, "platbase": prefix})
    sys.path.extend({paths["purelib"], paths["platlib"]})


def _once(folder: Path, fill: Callable[[Path], None]) -> Path:
    """A cached folder, filled by the first worker that needs it and visible only when whole."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    folders.close_to_others(folder.parent)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            draft = folder.with_suffix(".draft")
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            fill(draft)
            draft.rename(folder)
    return folder
