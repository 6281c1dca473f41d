"""From a document as a person wrote it to the one `Spec` that it means, or to all of its mistakes."""

import unicodedata
from collections.abc import Mapping
from typing import Any

from theotune_spaces.combinations import check_combinations
from theotune_spaces.domains import option
from theotune_spaces.entries import optimizer_entries
from theotune_spaces.fields import field_name, fold, known_fields, number, renamed, validated
from theotune_spaces.own_code import check_uploads, import_path
from theotune_spaces.plain import plain
from theotune_spaces.presets import preset_names, preset_text
from theotune_spaces.problems import Problems, described, refuse, suggestion, within
from theotune_spaces.reading import read_document
from theotune_spaces.spec import Confirm, Resources, Search, Section, Spec, TaskSpec, is_own
from theotune_spaces.tasks import TASKS

_SECTIONS: dict[str, type[Section]] = {
    "task": TaskSpec,
    "search": Search,
    "confirm": Confirm,
    "resources": Resources,
}
_FIELDS = ["extends", *Spec.model_fields]


def resolve(document: Mapping[Any, Any]) -> Spec:
    """The canonical spec, with its preset and every default filled in. Raises `SpecError`, and no other."""
    if not isinstance(document, Mapping):
        refuse("the spec must be a mapping with `task` and `optimizers`")
    problems = Problems()
    given = _with_preset(plain(document, problems), problems)
    if "extends" in problems:  # the preset that was meant would have given these
        problems.excuse(*{"task", "optimizers"} - given.keys())
        if "name" not in given.get("task", {}):
            problems.excuse("task.name")

    task = _task(given.get("task", {}), problems)
    parts = {
        name: validated(model, given.get(name, {}), name, problems)
        for name, model in _SECTIONS.items()
        if name != "task"
    }
    optimizers = optimizer_entries(given.get("optimizers"), task, given.get("task", {}), problems)
    if given.get("name") is None:
        given["name"] = task.name
    given |= parts | {"task": task, "optimizers": optimizers}
    spec = validated(Spec, given, "", problems, name=task.name)

    check_uploads(spec, problems)
    check_combinations(spec, problems)
    problems.raise_any()
    return spec


def _with_preset(document: dict[str, Any], problems: Problems) -> dict[str, Any]:
    """The document laid over the preset that it extends: sections field by field, the rest whole."""
    given = _spelt_out(document, problems)
    preset = given.pop("extends", None)
    if preset is None:
        return given
    if not isinstance(preset, str) or fold(preset) not in preset_names():
        problems.add(
            "extends", f"unknown preset {described(preset)}; {suggestion(str(preset), preset_names())}"
        )
        return given
    base = _with_preset(read_document(preset_text(fold(preset)).encode()), problems)
    return (
        base
        | given
        | {name: base[name] | given[name] for name in _SECTIONS if name in base and name in given}
    )


def _spelt_out(document: dict[str, Any], problems: Problems) -> dict[str, Any]:
    """One document under the proper names of its fields, with no shorthand left."""
    given: dict[str, Any] = {}
    for name, value in renamed(document, field_name, "", problems).items():
        if name in _SECTIONS:
            given[name] = _section(name, value, problems)
        elif name in ("include", "requirements"):
            given[name] = [value] if isinstance(value, str) else [] if value is None else value
        elif name in ("name", "group") and isinstance(value, str):
            given[name] = unicodedata.normalize("NFC", value).strip()
        elif name in _FIELDS:
            given[name] = number(value) if name in ("priority", "seed") else value
        elif not name.startswith("x_"):  # a place for anchors, as in Compose files
            problems.add(within("", name), f"unknown field; {_top_level_remedy(name)}")
    return given


def _top_level_remedy(name: str) -> str:
    homes = [f"`{section}`" for section, model in _SECTIONS.items() if name in model.model_fields]
    return f"it belongs under {' or '.join(homes)}" if homes else suggestion(name, _FIELDS)


def _section(name: str, written: Any, problems: Problems) -> dict[str, Any]:
    if name == "task" and isinstance(written, str):
        written = {"name": written}
    elif name == "confirm" and (written is False or type(number(written)) in (int, float)):
        written = {"seeds": written or 0}
    if written is None:
        return {}
    if not isinstance(written, dict):
        fields = ", ".join(_SECTIONS[name].model_fields)
        problems.add(name, f"must be a mapping, not {described(written)}; its fields are {fields}")
        return {}
    given = known_fields(_SECTIONS[name], written, name, problems)
    return {key: value if key == "name" else option(key, value) for key, value in given.items()}


def _task(given: dict[str, Any], problems: Problems) -> TaskSpec:
    """The task, with its recipe under what was given."""
    name = given.get("name")
    recipe: dict[str, Any] = {}
    if not given:
        problems.add("task", f"is required, as in `task: digits`; {suggestion('', TASKS)}")
        name = "unknown"
    elif name is None:
        problems.add("task.name", f"is required; {suggestion('', TASKS)}")
    elif isinstance(name, str) and is_own(name):
        name = import_path(name, "task.name", problems)
    elif isinstance(name, str) and fold(name) in TASKS:
        name = fold(name)
        recipe = TASKS[name].recipe
    else:
        problems.add("task.name", f"unknown task {described(name)}; {suggestion(str(name), TASKS)}")
    return validated(TaskSpec, recipe | given | {"name": name}, "task", problems, name="unknown")
