"""Checking that each value in a spec reaches the user's class, and as the kind of thing that it takes."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from types import CodeType
from typing import Any

from torch.optim import Optimizer

from theotune_spaces.problems import described, suggestion

_USUAL_NAMES = {"learning_rate": "lr", "epsilon": "eps", "wd": "weight_decay"}
_OF_THE_TASK = ("epochs", "batch_size", "precision")


def declared(kind: type) -> dict[str, inspect.Parameter]:
    """The named arguments of a class's constructor and, where it takes `**kwargs`, of its bases' too."""
    found: dict[str, inspect.Parameter] = {}
    for base in kind.__mro__[: kind.__mro__.index(Optimizer)]:
        if "__init__" in vars(base):
            _, *parameters = inspect.signature(vars(base)["__init__"]).parameters.values()
            named = [one for one in parameters[1:] if one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL)]
            found = {one.name: one for one in named} | found
            if not takes_any_name(base):
                break
    return found


def takes_any_name(kind: type) -> bool:
    return any(one.kind is one.VAR_KEYWORD for one in inspect.signature(kind).parameters.values())


def step_with(closure: Callable[[], Any] | None, optimizer: Optimizer) -> None:
    """Take a step, with the closure if there is one and the optimizer has a place for it."""
    optimizer.step(**{"closure": closure} if closure and takes_closure(optimizer) else {})


def takes_closure(optimizer: Optimizer) -> bool:
    return _has_closure(type(optimizer).step)


@cache
def _has_closure(step: Callable[..., Any]) -> bool:
    """False too for torch's own optional ones, which only call it and so gain nothing from it."""
    closure = inspect.signature(step).parameters.get("closure")
    if closure is None:
        return False
    return closure.default is closure.empty or not step.__module__.startswith("torch.optim.")


def check_kinds(use: str, kind: type, arguments: Mapping[str, Any]) -> None:
    """Refuses a value that the class would misread, going by its argument's default and annotation."""
    for name, parameter in declared(kind).items():
        value, default, annotation = arguments.get(name), parameter.default, parameter.annotation
        if isinstance(value, str) and (annotation in (bool, "bool") or _is_bare(parameter, bool)):
            fault = "is a flag; write true or false"
        elif isinstance(value, int | float) and _is_pair(parameter):
            fault = f"is a tuple; write [{list(default)}], since a plain list is a set of choices"
        elif isinstance(value, float) and not value.is_integer() and annotation in (int, "int"):
            fault = "takes whole numbers; give its range `integer: true`"
            fault = fault if value < float("inf") and not isinstance(default, float) else ""
        else:
            fault = ""
        if fault:
            raise ValueError(f"{use} cannot get {name}={described(value)}: {name} {fault}.")


def check_whole_ends(use: str, kind: type, name: str) -> None:
    """Refuses a range of fractions between whole numbers, unless the class shows that it takes fractions."""
    parameter = declared(kind).get(name)
    if not (parameter and (isinstance(parameter.default, float) or "float" in str(parameter.annotation))):
        raise ValueError(
            f"{use} would get fractions for {name}, whose range has whole ends. Add `integer: true` to the "
            "range or, for fractions, write its ends with a decimal point."
        )


def is_read(name: str, built_with: Callable[[Any], Optimizer]) -> bool:
    """Whether an argument that only `**kwargs` accepts is kept, and named by any code that could read it."""
    stand_in = _StandIn()
    try:
        optimizer = built_with(stand_in)
    except Exception as error:  # it has looked at the value, or passed it on to code that has no such name
        return f"unexpected keyword argument '{name}'" not in str(error)
    if stand_in.looked_at:
        return True
    kept = any(value is stand_in for part in parts(optimizer) for value in _kept_by(part))
    return kept and any(name in _words(type(part)) for part in parts(optimizer))


def unknown_argument(use: str, kind: type, name: str) -> ValueError:
    names = list(declared(kind))
    if name in _OF_THE_TASK:
        remedy = "it belongs under `task`"
    elif _USUAL_NAMES.get(name) in names:
        remedy = f"did you mean '{_USUAL_NAMES[name]}'?"
    else:
        remedy = suggestion(name, names) if names else "leave it out"
    return ValueError(f"{use} has no argument '{name}', or would ignore it; {remedy}")


class _StandIn:
    """Takes a value's place, and notes being compared or tested."""

    looked_at = False

    def __bool__(self) -> bool:
        self.looked_at = True
        return True

    def __eq__(self, other: object) -> bool:
        self.looked_at = True
        return self is other

    __hash__ = object.__hash__


def _is_bare(parameter: inspect.Parameter, kind: type) -> bool:
    return parameter.annotation is parameter.empty and isinstance(parameter.default, kind)


def _is_pair(parameter: inspect.Parameter) -> bool:
    allows_a_number = "float" in str(parameter.annotation).partition("uple[")[0]
    return isinstance(parameter.default, tuple) and len(parameter.default) > 1 and not allows_a_number


def parts(optimizer: Optimizer) -> Iterator[Optimizer]:
    """An optimizer and those that it wraps."""
    yield optimizer
    for value in vars(optimizer).values():
        if isinstance(value, Optimizer) and value is not optimizer:
            yield from parts(value)


def _kept_by(optimizer: Optimizer) -> list[Any]:
    held = [*vars(optimizer).values(), *optimizer.param_groups]
    return [*held, *(item for value in held if type(value) is dict for item in value.values())]


def _words(kind: type[Optimizer]) -> set[Any]:
    """The arguments, attributes and keys that a class's methods name, and the functions that they call."""
    methods = (inspect.unwrap(one) for base in kind.__mro__ for one in vars(base).values() if callable(one))
    waiting = [method for method in methods if inspect.isfunction(method)]
    words: set[Any] = set(declared(kind))
    for function in waiting:  # it grows by those of the same module that are called
        for code in _code_objects(function.__code__):
            words.update(code.co_names, (one for one in code.co_consts if isinstance(one, str)))
            for called in map(function.__globals__.get, code.co_names):
                if inspect.isfunction(called) and called not in waiting:
                    words.update(inspect.signature(called).parameters)
                    waiting += [called] if called.__module__ == function.__module__ else []
    return words


def _code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _code_objects(inner)
