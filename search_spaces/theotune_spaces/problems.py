"""Mistakes in a spec: collected, so that a person sees all of them at once."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NoReturn

from theotune_spaces import limits

_SHOWN_CHARACTERS = 60
_SHOWN_WORDS = 20


@dataclass(frozen=True)
class Problem:
    field: str
    """A dotted path such as `optimizers.adam.lr`; empty for the document as a whole."""
    message: str

    def __str__(self) -> str:
        return f"{self.field}: {self.message}" if self.field else self.message


class SpecError(ValueError):
    """The spec is refused, for the reasons in `problems`."""

    def __init__(self, problems: list[Problem]) -> None:
        super().__init__(problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class Problems:
    """The mistakes found so far. A field keeps its first, since later ones follow from it."""

    def __init__(self) -> None:
        self._found: dict[str, Problem] = {}
        self._excused: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._found)

    def __contains__(self, field: str) -> bool:
        return field.casefold() in self._found or field in self._excused

    def excuse(self, *fields: str) -> None:
        """Say nothing of fields that an earlier mistake has made impossible to judge."""
        self._excused.update(fields)

    def add(self, field: str, message: str) -> None:
        if field not in self:
            self._found[field.casefold()] = Problem(field, message)
        if len(self._found) >= limits.PROBLEMS:
            raise SpecError([*self._found.values(), Problem("", f"stopped after {limits.PROBLEMS} mistakes")])

    def raise_any(self) -> None:
        if self._found:
            raise SpecError(list(self._found.values()))


def refuse(message: str, field: str = "") -> NoReturn:
    """Stop at a mistake that leaves nothing to go on with."""
    raise SpecError([Problem(field, message)]) from None


def shown(text: str, width: int = _SHOWN_CHARACTERS) -> str:
    """A user's text, made short and safe to print."""
    visible = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:width])
    return visible + "…" * (len(text) > width)


def within(field: str, key: str) -> str:
    return f"{field}.{shown(key)}" if field else shown(key)


def described(value: object) -> str:
    """A value as a message names it."""
    match value:
        case None:
            return "empty"
        case bool():
            return str(value).lower()
        case str():
            return f"'{shown(value)}'"
        case list():
            return "a list"
        case dict():
            return "a mapping"
    return str(value)


def suggestion(word: str, valid: Iterable[str]) -> str:
    """The valid word nearest to a wrong one or, when none is near, all of them."""
    words = list(valid)
    if nearest := difflib.get_close_matches(word[:_SHOWN_CHARACTERS].casefold(), words, n=1):
        return f"did you mean '{nearest[0]}'?"
    return f"choose from {', '.join(words[:_SHOWN_WORDS])}" + ", …" * (len(words) > _SHOWN_WORDS)
