"""The source files behind a module: itself, and all that it imports, inside functions too."""

import ast
import hashlib
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import NamedTuple

from theotune_workers.tasks.digests import is_installed


class Sources(NamedTuple):
    own: dict[str, str]
    """The hash of each module that no version stands for, whether it was uploaded or lies on the workers."""
    surroundings: dict[str, str]
    """The hash of each installed module that those import, and each environment variable that they name."""
    folder: Path | None
    """The entry of `sys.path` in which the module lies."""


def sources(module: str) -> Sources:
    """Read from the files, so that it does not matter what else this process has imported."""
    own: dict[str, str] = {}
    surroundings: dict[str, str] = {}
    waiting = [module]
    for name, file in (found for wanted in waiting for found in _files(wanted)):  # it grows by the imports
        if name in own or name in surroundings:
            continue
        installed = is_installed(name, str(file))
        (surroundings if installed else own)[name] = _hash(file)
        if installed or file.suffix != ".py":
            continue
        package = name if file.stem == "__init__" else name.rpartition(".")[0]
        with suppress(SyntaxError):  # then it has not been imported either
            for node in ast.walk(ast.parse(file.read_bytes())):
                waiting += _imported(node, package)
                if (
                    isinstance(node, ast.Constant)
                    and isinstance(node.value, str)
                    and _is_variable(node.value)
                ):
                    surroundings[f"${node.value}"] = os.environ[node.value]
    folders = (file.parents[name.count(".") + (file.stem == "__init__")] for name, file in _files(module))
    return Sources(own, surroundings, next(folders, None))


def installed_code(modules: Iterable[str]) -> list[str]:
    """The name and version of every package, and the hash of these modules, which someone may have edited."""
    packages = {found.name for folder in sys.path for found in Path(folder).glob("*.dist-info")}
    files = (getattr(sys.modules.get(name), "__file__", None) for name in modules)
    hashes = (_hash(Path(file)) for file in files if file and file.endswith(".py") and Path(file).is_file())
    return sorted({*packages, *hashes})


def _hash(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def _is_variable(text: str) -> bool:
    return text.isidentifier() and text != "_" and text in os.environ


def _imported(node: ast.AST, package: str) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        with suppress(ImportError):
            base = resolve_name("." * node.level + (node.module or ""), package)
            return [f"{base}.{alias.name}" for alias in node.names]
    return []


def _files(module: str) -> Iterator[tuple[str, Path]]:
    """The files of a dotted name and of the packages above it, as far as they exist. Nothing is imported."""
    name, *rest = module.split(".")
    try:
        spec = None if name in sys.stdlib_module_names else find_spec(name)
    except (ImportError, ValueError):
        return
    if spec and spec.has_location and spec.origin and Path(spec.origin).is_file():
        yield name, Path(spec.origin)
    folders = [Path(one) for one in spec.submodule_search_locations or ()] if spec else []
    for part in rest:
        name += f".{part}"
        places = (one for folder in folders for one in (folder / part / "__init__.py", folder / f"{part}.py"))
        if file := next(filter(Path.is_file, places), None):
            yield name, file
        folders = [folder / part for folder in folders]
