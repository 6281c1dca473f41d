"""The first look at a document: whatever it held, what comes out is small, printable, plain data."""

import numbers
import re
from collections.abc import Mapping
from typing import Any

from theotune_spaces import limits
from theotune_spaces.problems import Problems, refuse, shown, within

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


class RepeatedKey(str):
    """A key that its mapping already had. It equals no other, so that neither value is lost."""

    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return self is other


class BareFlag(str):
    """`yes`, `no`, `on` or `off` without quotes: text in YAML 1.2, though its writer may mean a flag."""


class Allowance:
    """Counts the values of one document against the limits. It also ends aliases that hold themselves."""

    def __init__(self) -> None:
        self._values = 0

    def take(self, depth: int) -> None:
        self._values += 1
        if depth > limits.SPEC_DEPTH:
            refuse(f"the spec is nested deeper than the limit of {limits.SPEC_DEPTH} levels")
        if self._values > limits.SPEC_VALUES:
            refuse(f"the spec holds more than the limit of {limits.SPEC_VALUES:,} values, aliases expanded")


def plain(document: Mapping[Any, Any], problems: Problems) -> dict[str, Any]:
    """A copy made of dicts, lists, short text, numbers, flags and None alone."""
    allowance = Allowance()

    def text(value: str, field: str) -> str:
        if len(value) > limits.TEXT_CHARACTERS:
            problems.add(field, f"has {len(value):,} characters; the limit is {limits.TEXT_CHARACTERS}")
        elif _UNPRINTABLE.search(value):
            problems.add(field, "must not hold line breaks, control characters or broken Unicode")
        else:
            return value if isinstance(value, RepeatedKey | BareFlag) else "".join(value)  # drops a subclass
        return shown(value)

    def copy(value: Any, field: str, depth: int) -> Any:
        allowance.take(depth)
        match value:
            case None | bool():
                return value
            case str():
                return text(value, field)
            case numbers.Integral() if abs(int(value)) < 2**63:
                return int(value)
            case numbers.Real():
                try:
                    return float(value)
                except OverflowError:
                    problems.add(field, "is too large a number")
            case Mapping():
                if not all(isinstance(key, str) for key in value):
                    problems.add(field, "every key must be text")
                return {
                    text(key, within(field, key)): copy(item, within(field, key), depth + 1)
                    for key, item in value.items()
                    if isinstance(key, str)
                }
            case list() | tuple() | range():
                return [copy(item, field, depth + 1) for item in value]
            case _:
                problems.add(
                    field, f"must be text, a number, a list or a mapping, not {type(value).__name__}"
                )
        return None

    return copy(document, "", 0)
