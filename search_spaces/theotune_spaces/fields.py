"""Matching what a person typed to a model's fields, and saying in their terms what does not fit."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from theotune_spaces.problems import Problems, described, suggestion, within

M = TypeVar("M", bound=BaseModel)

_EXPECTED = {
    "bool": "true or false",
    "float": "a number",
    "finite": "a finite number",
    "int": "a whole number",
    "list": "a list",
    "string": "text",
}


def fold(word: str) -> str:
    """A word without what does not tell it from another: case, outer spaces, the form of a letter."""
    return unicodedata.normalize("NFKC", word).strip().casefold()


def field_name(key: str) -> str:
    return fold(key).replace("-", "_")


def number(value: Any) -> Any:
    """The number that a text spells; any other value as it is."""
    if isinstance(value, str):
        text = fold(value).replace("−", "-").replace("∞", "inf").replace(".inf", "inf")
        with suppress(ValueError):
            return int(text) if re.fullmatch(r"[-+]?\d{1,18}", text) else float(text)
    return value


def renamed(
    written: Mapping[str, Any], name_of: Callable[[str], str], field: str, problems: Problems
) -> dict[str, Any]:
    """A mapping under its keys' proper names. Two spellings of one name are a repeated key."""
    spellings: dict[str, str] = {}
    for key in written:
        name = str(name_of(key))
        if name in spellings:
            first = spellings[name]
            both = "" if str(first) == str(key) else f", as {described(first)} and {described(key)}"
            problems.add(within(field, name), f"is given twice{both}")
        spellings.setdefault(name, key)
    return {name: written[key] for name, key in spellings.items()}


def known_fields(
    model: type[BaseModel], written: Mapping[str, Any], field: str, problems: Problems
) -> dict[str, Any]:
    """The entries of a mapping that the model has a field for. The others are reported."""
    given = renamed(written, field_name, field, problems)
    for name in given:
        if name not in model.model_fields:
            problems.add(within(field, name), f"unknown field; {suggestion(name, model.model_fields)}")
    return {name: value for name, value in given.items() if name in model.model_fields}


def validated(
    model: type[M], given: Mapping[str, Any], field: str, problems: Problems, **stand_ins: Any
) -> M:
    """The model, with defaults or `stand_ins` in the place of reported fields, so that checking goes on."""
    try:
        return model.model_validate(given)
    except ValidationError as error:
        details = error.errors()
    for detail in details:
        name = detail["loc"][0]
        problems.add(within(field, str(name)), complaint([d for d in details if d["loc"][0] == name][-1]))
    wrong = {detail["loc"][0] for detail in details}
    return model.model_validate(stand_ins | {name: given[name] for name in given if name not in wrong})


def complaint(detail: ErrorDetails) -> str:
    """One of pydantic's errors, in the voice of our other messages."""
    kind, value = detail["type"], detail["input"]
    if kind == "missing":
        return "is required"
    if kind == "value_error":
        return str(detail["ctx"]["error"])
    if kind == "literal_error":
        words = re.findall(r"'(\w+)'", detail["ctx"]["expected"])
        return f"cannot be {described(value)}; {suggestion(str(value), words)}"
    if kind == "string_too_short":
        return "must not be empty"
    if kind == "too_long":
        return f"has {len(value):,} entries; the limit is {detail['ctx']['max_length']}"
    if expected := _EXPECTED.get(kind.partition("_")[0]):
        return f"must be {expected}, not {described(value)}"
    return f"{detail['msg'].replace('Input should', 'must')}, not {described(value)}"
