"""The `optimizers` section: from labels and parameters as written to full search spaces."""

import keyword
import unicodedata
from collections.abc import Collection
from typing import Any

from theotune_spaces import limits
from theotune_spaces.domains import domain
from theotune_spaces.fields import field_name, fold, renamed
from theotune_spaces.optimizers import OPTIMIZERS
from theotune_spaces.own_code import import_path
from theotune_spaces.plain import RepeatedKey
from theotune_spaces.problems import Problems, described, suggestion, within
from theotune_spaces.spec import OptimizerSpec, TaskSpec, Training, is_own

_SYMBOLS = {"lambda": "lr", "λ": "lr", "ε": "eps", "β": "beta", "η": "eta"}
_WORDS = {"lambda": "lr", "learning_rate": "lr", "epsilon": "eps"}
_ALIASES = _SYMBOLS | _WORDS


def optimizer_entries(
    written: Any, task: TaskSpec, task_fields: Collection[str], problems: Problems
) -> dict[str, OptimizerSpec]:
    """The entries whose optimizer is known, by label. The `task_fields` written outrank default spaces."""
    given = _by_label(written, problems)
    if not given:
        problems.add("optimizers", "must name at least one optimizer, as in [theopoula, adam]")
    if len(given) > limits.OPTIMIZERS:
        problems.add("optimizers", f"has {len(given):,} entries; the limit is {limits.OPTIMIZERS}")
        return {}
    entries = {}
    unique = renamed({key: (key, body) for key, body in given.items()}, fold, "optimizers", problems)
    for folded, (key, body) in unique.items():
        label = folded if folded in OPTIMIZERS else unicodedata.normalize("NFC", str(key)).strip()
        field = within("optimizers", label)
        if not 0 < len(label) <= limits.TEXT_CHARACTERS:
            problems.add("optimizers", f"a label must have 1 to {limits.TEXT_CHARACTERS} characters")
        elif body is not None and not isinstance(body, dict):
            problems.add(field, f"must be empty or a mapping such as {{lr: 0.1}}, not {described(body)}")
        elif use := _implementation(label, body or {}, field, problems):
            entries[label] = _entry(use, body or {}, task, task_fields, field, problems)
    return entries


def _by_label(written: Any, problems: Problems) -> dict[str, Any]:
    """A bare name, a list of names and a list of entries all stand for the mapping."""
    given: dict[str, Any] = {}
    for item in written if isinstance(written, list) else [written]:
        if isinstance(item, str | dict):
            for label, body in ({item: None} if isinstance(item, str) else item).items():
                given[RepeatedKey(label) if label in given else label] = body
        elif written is not None:
            problems.add("optimizers", f"must hold optimizers' names, not {described(item)}")
    return given


def _implementation(label: str, body: dict[str, Any], field: str, problems: Problems) -> str | None:
    named = [value for key, value in body.items() if fold(key) == "use"]
    use, field = (named[0], f"{field}.use") if named else (label, field)
    if not isinstance(use, str):
        problems.add(field, f"must be an optimizer's name or module:Class, not {described(use)}")
    elif is_own(use):
        return import_path(use, field, problems)
    elif fold(use) in OPTIMIZERS:
        return fold(use)
    else:
        remedy = "" if named else " (a label of your own needs `use`)"
        problems.add(field, f"unknown optimizer {described(use)}{remedy}; {suggestion(use, OPTIMIZERS)}")
    return None


def _entry(
    use: str,
    body: dict[str, Any],
    task: TaskSpec,
    task_fields: Collection[str],
    field: str,
    problems: Problems,
) -> OptimizerSpec:
    known = OPTIMIZERS.get(use)
    given = renamed(body, _built_in_name if known else _own_name, field, problems)
    given.pop("use", None)
    if known and given.keys() <= Training.model_fields.keys():
        untuned = task.protocol == "paper" and use != "theopoula"  # the paper fixes its baselines
        usual = {"lr": known.reference["lr"]} if untuned else known.default_space
        given = {name: values for name, values in usual.items() if name not in task_fields} | given
    valid = [*known.reference, *Training.model_fields] if known else []
    space = {}
    for name, written in given.items():
        place = within(field, name)
        if known and name not in valid:
            spellings = valid + [alias for alias, meant in _WORDS.items() if meant in valid]
            problems.add(place, f"{use} has no such parameter; {suggestion(name, spellings)}")
        elif not name.isidentifier() or keyword.iskeyword(name):
            problems.add(place, "must be the name of an argument of your optimizer")
        elif name == "params":
            problems.add(place, "is taken: the model's parameters are passed as the first argument")
        else:
            space[name] = domain(use, name, written, place, problems)
    # One order, however the keys were written: it decides how settings are numbered and sampled.
    order = [name for name in valid if name in space] if known else sorted(space)
    return OptimizerSpec.model_validate({"use": use} | {name: space[name] for name in order})


def _built_in_name(key: str) -> str:
    return _ALIASES.get(field_name(key), field_name(key))


def _own_name(key: str) -> str:
    """Ours where it is plainly ours. The rest are the user's argument names, `epsilon` and `L` among them."""
    name = _SYMBOLS.get(field_name(key), field_name(key))
    ours = field_name(key) in _SYMBOLS or name in ("use", "lr", *Training.model_fields)
    return name if ours else key.strip()
