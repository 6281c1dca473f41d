"""A hash of what users' code has built: values, objects, and the functions and classes behind them."""

import hashlib
import os
import random
import re
import sys
import sysconfig
import weakref
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from theotune_workers.tasks.workload import fingerprint

_GENERATORS = random.Random, np.random.Generator, np.random.RandomState, torch.Generator
_READERS = re.compile(
    r"(safe_|url)?open|(im)?read(_\w+)?|load(txt|mat|_file|_dataset|_from_disk)?|scan_\w+"
    r"|from_?file|from_pretrained|genfromtxt|memmap|File|connect"
)
"""Code that names one of these may read, at any time, a file that nothing here stands for."""
_OURS = "theotune", "theotune_spaces", "theotune_workers"
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


class Digest:
    """The hash of all that can be reached from a value. Of installed code it holds the names alone."""

    def __init__(self, value: Any, folder: Path | None = None) -> None:
        """`folder` is left out of paths, so that the place of an upload does not count."""
        self.whole = True
        """False if something, such as an extension's object or a file that it reads, was out of sight."""
        self.random = False
        """Whether a random generator was among it."""
        self.modules: set[str] = set()
        """Those that define the classes and functions among it."""
        self._folder = folder and str(folder)
        self._hash = hashlib.sha256()
        self._seen: dict[int, tuple[int, Any]] = {}
        waiting = [iter([value])]  # not by recursion: a model's objects may be nested thousands deep
        while waiting:
            for part in waiting[-1]:
                if (inner := self._parts(part)) is not None:
                    waiting.append(inner)
                    break
            else:
                waiting.pop()
                self._hash.update(b")")
        self.text = self._hash.hexdigest()[:16]
        self._seen.clear()

    def _parts(self, value: Any) -> Iterator[Any] | None:
        """Hashes a value that has no parts, or else gives them."""
        if type(value) is tuple:  # whether two equal ones are one object is up to the compiler
            self._note("tuple")
            return iter(value)
        if id(value) in self._seen:
            value = f"object {self._seen[id(value)][0]} again"
        if type(value) is str and self._folder:
            value = value.replace(self._folder, "")
        if value is None or type(value) in (bool, int, float, complex, str, bytes):
            self._note(value)
            return None
        self._seen[id(value)] = len(self._seen), value
        self._note(type(value).__name__)
        self.random |= isinstance(value, _GENERATORS)
        try:
            return iter(self._opened(value))
        except Exception:  # objects refuse to be pickled in many ways
            self.whole = False
            return None

    def _note(self, value: Any) -> None:
        self._hash.update(f"{value!r},".encode(errors="backslashreplace"))

    def _opened(self, value: Any) -> list[Any]:
        if type(value) is list:
            return value
        if type(value) in (dict, MappingProxyType):
            return list(value.items())
        if value is os.environ:  # what code takes from it shows in its values
            return []
        match value:
            case Tensor() if value.layout != torch.strided:
                entries = value.detach().to_sparse_coo().coalesce()
                return [tuple(value.shape), fingerprint(entries.indices(), entries.values())]
            case Tensor():
                values = fingerprint(value.detach().resolve_conj())
                return [values, value.requires_grad, *gradient_hooks(value)]
            case PurePath():
                return [str(value)]
            case np.ndarray() if not value.dtype.hasobject:
                return [
                    str(value.dtype),
                    value.shape,
                    hashlib.sha256(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data).digest(),
                ]
            case set() | frozenset():  # their order changes from process to process
                members = [Digest(member) for member in value]
                self.whole &= all(member.whole for member in members)
                return sorted(member.text for member in members)
            case nn.Module() | torch.optim.Optimizer():  # hooks are numbered across the whole process
                held = vars(value).items()
                return [type(value), *((n, [*v.values()] if _holds_hooks(n, v) else v) for n, v in held)]
            case ModuleType():
                return [value.__name__]
            case type():
                self.modules.update(base.__module__ for base in value.__mro__)
                return _class_parts(value)
            case FunctionType():
                self.modules.add(value.__module__)
                return _function_parts(value)
            case CodeType():
                self.whole &= not any(map(_READERS.fullmatch, value.co_names))
                return [value.co_code, value.co_consts, value.co_names]
            case property():
                return [value.fget]
            case cached_property():
                return [value.func]
            case staticmethod() | classmethod():
                return [value.__func__]
            case weakref.ref():
                return [value()]
        recipe = value.__reduce_ex__(4)
        if isinstance(recipe, str):
            return [recipe, getattr(value, "__wrapped__", None)]
        return [*recipe[:3], *(list(items or ()) for items in recipe[3:5])]


def gradient_hooks(tensor: Tensor) -> list[Any]:
    tables = tensor._backward_hooks, tensor._post_accumulate_grad_hooks
    return [hook for table in tables for hook in (table or {}).values()]


def is_installed(module: str, file: str | None) -> bool:
    """Whether a module is Python's, ours or an installed package's, so that a version stands for its code."""
    return (
        file is None
        or module.partition(".")[0] in _OURS
        or file.startswith(_STANDARD_LIBRARY)
        or not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)
    )


def _code_objects(code: CodeType) -> Iterator[CodeType]:
    """A function's code, and that of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_objects(constant)


def _holds_hooks(name: str, value: Any) -> bool:
    return "_hooks" in name and isinstance(value, dict)


def is_users(module: Any) -> bool:
    return isinstance(module, ModuleType) and not is_installed(module.__name__, vars(module).get("__file__"))


def _class_parts(kind: type) -> list[Any]:
    name = [kind.__module__, kind.__qualname__]
    if kind.__module__ in sys.modules and not is_users(sys.modules[kind.__module__]):
        return name
    own = (
        (key, value)
        for key, value in vars(kind).items()
        if key != "__init__"  # what it did shows in the objects that it made
        and (isinstance(value, FunctionType) or not key.startswith(("__", "_abc_")))
    )
    return [*name, kind.__bases__, *own]


def _function_parts(function: FunctionType) -> list[Any]:
    scope = function.__globals__
    parts = [function.__module__, function.__qualname__]
    closure = [cell.cell_contents for cell in function.__closure__ or ()]
    if "__file__" in scope and is_installed(scope["__name__"], scope["__file__"]):
        return [*parts, closure if "<locals>" in function.__qualname__ else vars(function).get("__wrapped__")]
    names = sorted({name for code in _code_objects(function.__code__) for name in code.co_names})
    scopes, read = [scope], []
    for one in scopes:  # it grows by the user's modules that the function names
        for value in (one[name] for name in names if name in one):
            read.append(value)
            if is_users(value) and not any(vars(value) is known for known in scopes):
                scopes.append(vars(value))
    return [*parts, function.__code__, function.__defaults__, function.__kwdefaults__, closure, read]
