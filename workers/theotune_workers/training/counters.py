"""Numbers that users' code keeps outside its objects, where all trials of a worker share them."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FunctionType, SimpleNamespace
from typing import Any, NamedTuple

from theotune_workers.tasks.digests import is_users

_FAR = 2**10 * 3**3 * 5**6 * 7 * 11 * 13
"""Past the end of any warm-up, and a multiple of every round period."""


class _Place(NamedTuple):
    value: int | float
    put: Callable[[Any], None]


class Counters:
    """The numbers in users' globals, classes and closures that change after this object was made."""

    def __init__(self) -> None:
        self._before = _places()

    @contextmanager
    def wound_forward(self) -> Iterator[bool]:
        """Sets them as they would stand late in a run. Gives whether there are any."""
        moved = [
            now
            for key, now in _places().items()
            if key in self._before and now.value > self._before[key].value
        ]
        for place in moved:
            place.put(type(place.value)(_FAR - 1))
        try:
            yield bool(moved)
        finally:
            for place in moved:
                place.put(place.value)


def _places() -> dict[tuple[int, Any], _Place]:
    modules = [module for module in list(sys.modules.values()) if is_users(module)]
    names = {module.__name__ for module in modules}
    holders: list[Any] = list(modules)
    seen, found = set(map(id, holders)), {}
    for holder in holders:  # it grows by what they hold
        for name, value, put in _slots(holder):
            if type(value) in (int, float):
                found[id(holder), name] = _Place(value, put)
            elif id(value) not in seen and _may_count(value, names):
                seen.add(id(value))
                holders.append(value)
    return found


def _may_count(value: Any, modules: set[str]) -> bool:
    """Whether to look inside. Long containers are data, and other libraries' objects not the user's."""
    if issubclass(type(value), dict | list):
        return len(value) <= 8
    kind = value if issubclass(type(value), type | FunctionType) else type(value)
    return kind is SimpleNamespace or kind.__module__ in modules


def _slots(holder: Any) -> Iterator[tuple[Any, Any, Callable[[Any], None]]]:
    """The name and value of each thing in a holder, and what replaces it."""
    if isinstance(holder, dict | list):
        items = holder.items() if isinstance(holder, dict) else enumerate(holder)
        yield from ((key, value, partial(holder.__setitem__, key)) for key, value in list(items))
        return
    for name, value in list(getattr(holder, "__dict__", {}).items()):
        yield name, value, partial(setattr, holder, name)
    for number, cell in enumerate(holder.__closure__ or () if isinstance(holder, FunctionType) else ()):
        if cell != type(cell)():  # not empty
            yield number, cell.cell_contents, partial(setattr, cell, "cell_contents")
