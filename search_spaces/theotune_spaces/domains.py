"""What one parameter may be, and its canonical domain: a fixed value, choices or a range."""

import math
from collections.abc import Callable
from typing import Any, cast

from pydantic import Field, ValidationError

from theotune_spaces.fields import complaint, fold, known_fields, number, validated
from theotune_spaces.plain import BareFlag
from theotune_spaces.problems import Problems, described, within
from theotune_spaces.spec import INFINITY, Domain, Number, Range, Section, Training, Value, is_own

_MAY_BE_INFINITE = {("theopoula", "eps"), ("theopoula", "beta"), ("sgld", "beta"), ("tusla", "beta")}
_FLAGS = {"true": True, "false": False}


class _Parameter(Section):
    """The values of the built-in optimizers' parameters. Any other is a finite number."""

    lr: Number | None = Field(None, gt=0)
    eps: Number | None = Field(None, gt=0)
    beta: Number | None = Field(None, gt=0)
    eta: Number | None = Field(None, ge=0)
    r: Number | None = Field(None, ge=0)
    momentum: Number | None = Field(None, ge=0, lt=1)
    nesterov: bool | None = None
    beta1: Number | None = Field(None, ge=0, lt=1)
    beta2: Number | None = Field(None, ge=0, lt=1)
    alpha: Number | None = Field(None, ge=0, lt=1)
    final_lr: Number | None = Field(None, gt=0)
    gamma: Number | None = Field(None, gt=0)
    delta: Number | None = Field(None, ge=0)
    wd_ratio: Number | None = Field(None, ge=0, lt=1)
    other: Number | None = None


def domain(use: str, name: str, written: Any, field: str, problems: Problems) -> Domain:
    """The canonical form of what was written for one parameter of the optimizer `use`."""
    free = is_own(use) and name not in Training.model_fields

    def value(item: Any) -> Value:
        if free and name == "betas" and isinstance(number(item), int | float):
            raise ValueError("is a pair; write [[0.9, 0.99]], since a plain list is a set of choices")
        return _own_value(item) if free else _known_value(use, name, item)

    try:
        if isinstance(written, dict):
            return _range(name, written, value, free, field, problems)
        if not isinstance(written, list):
            return cast(Domain, value(written))  # only a list gives a tuple
        if not written:
            raise ValueError("is an empty list; give at least one value")
        choices: dict[object, Value] = {}
        for choice in map(value, written):
            identity = tuple(choice) if isinstance(choice, list) else choice
            choices.setdefault((isinstance(choice, bool), identity), choice)
        return list(choices.values())
    except ValueError as error:
        problems.add(field, str(error))
        return None


def option(name: str, value: Any) -> Any:
    """A section's value as its model takes it, however it was quoted or capitalised."""
    if not isinstance(value, str):
        return value
    return None if (name, fold(value)) == ("clip", "none") else number(fold(value))


def _known_value(use: str, name: str, written: Any) -> Value:
    value = option(name, written)
    if value == math.inf and (use, name) in _MAY_BE_INFINITE:
        return INFINITY
    if value == math.inf and name == "eps":
        raise ValueError("must be finite; only theopoula takes `eps: inf`, to turn boosting off")
    if isinstance(value, str) and "," in value:
        raise ValueError(f"cannot be {described(written)}; write decimals as 0.5 and choices as [0.5, 0.1]")
    model = Training if name in Training.model_fields else _Parameter
    if value is None and model is _Parameter:
        raise ValueError("is empty; give a value, or leave the parameter out")
    rule = name if name in model.model_fields else "other"
    try:
        checked = getattr(model.model_validate({rule: value}), rule)
    except ValidationError as error:
        raise ValueError(complaint(error.errors()[0])) from None
    return checked + 0.0 if isinstance(checked, float) else checked  # -0.0 is 0.0


def _own_value(written: Any) -> Value:
    value = number(written)
    match value:
        case dict():
            raise ValueError("cannot hold a range or a mapping among its choices")
        case list():
            items = [number(item) for item in value]
            if not all(type(item) in (int, float) and math.isfinite(item) for item in items):
                raise ValueError("has a nested list, which is one tuple and must hold finite numbers alone")
            return items
        case float() if value == math.inf:
            return INFINITY
        case float() if not math.isfinite(value):
            raise ValueError(f"must be a number or inf, not {value}")
        case BareFlag():
            raise ValueError(
                f"would get {described(value)} as text, which counts as true; "
                "write true or false, or put it in quotes if you mean the text"
            )
        case str() if "," in value and all(map(_is_number_or_flag, value.strip("()[] ").split(","))):
            raise ValueError(
                f"cannot be {described(value)}; write decimals as 0.5, choices as [0.5, 0.1] "
                "and one tuple as [[0.5, 0.1]]"
            )
        case str():
            return _FLAGS.get(fold(value), value)
    return value


def _is_number_or_flag(text: str) -> bool:
    return fold(text) in _FLAGS or not isinstance(number(text), str)


def _range(
    name: str,
    written: dict[str, Any],
    value: Callable[[Any], Value],
    free: bool,
    field: str,
    problems: Problems,
) -> Domain:
    given = {key: number(item) for key, item in known_fields(Range, written, field, problems).items()}
    span = validated(Range, given, field, problems, min=0, max=0)
    if within(field, "min") in problems or within(field, "max") in problems:
        problems.excuse(field)
        return None
    if span.min > span.max:
        raise ValueError(f"is a reversed range: min {span.min:g} is above max {span.max:g}")
    if span.log and span.min <= 0:
        raise ValueError("is a log range through zero; min must be above 0")
    low, _ = value(given["min"]), value(given["max"])
    if not free and type(low) not in (int, float):
        raise ValueError("takes no range; list its values")
    integer = span.integer if free else isinstance(low, int)
    if span.integer and not integer:
        raise ValueError("is not a count, so its range cannot be `integer`; list the values")
    if integer and not (float(span.min).is_integer() and float(span.max).is_integer()):
        raise ValueError("is an integer range, so min and max must be whole numbers")
    if max(-span.min, span.max) > (2**53 if integer else 1e300):
        raise ValueError("is too wide a range to sample from")
    if span.min == span.max:
        return int(span.min) if integer else span.min + 0.0
    whole_ends = type(span.min) is type(span.max) is int and span.max - span.min > 1
    if (
        free and whole_ends and not integer and name != "lr"
    ):  # only the class can say whether fractions will do
        return span
    return Range(min=span.min + 0.0, max=span.max + 0.0, log=span.log, integer=integer)
