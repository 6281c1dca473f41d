"""The parts of a spec that name the user's code, files and packages. Nothing is imported to check them."""

from pathlib import PureWindowsPath

from theotune_spaces.problems import Problems, described
from theotune_spaces.spec import Spec


def import_path(written: str, field: str, problems: Problems) -> str:
    """A checked `module:attribute`."""
    path = written.strip()
    module, _, attribute = path.partition(":")
    if module.endswith(".py") or not all(part.isidentifier() for part in f"{module}.{attribute}".split(".")):
        remedy = "write module:attribute with Python names, such as my_code:Thing for my_code.py"
        problems.add(field, f"cannot be {described(written)}; {remedy}")
    return path


def check_uploads(spec: Spec, problems: Problems) -> None:
    for field, entries, fault in (
        ("include", spec.include, _glob_fault),
        ("requirements", spec.requirements, _requirement_fault),
    ):
        if faults := [f"{described(entry)} {why}" for entry in entries if (why := fault(entry))]:
            problems.add(field, "; ".join(faults))
        elif entries and not spec.needs_code and not problems:
            problems.add(field, "would have no effect: the spec names no task or optimizer of your own")


def _glob_fault(pattern: str) -> str | None:
    path = PureWindowsPath(pattern)  # it knows both separators, and drives
    if path.anchor or ".." in path.parts or pattern.startswith("~"):
        return "leaves the spec's folder"
    if "\\" in pattern:
        return "must separate folders with /"
    if not path.parts or any("**" in part and part != "**" for part in path.parts):
        return "is not a glob such as data/*.csv or data/**/*.png"
    return None


def _requirement_fault(text: str) -> str | None:
    from packaging.requirements import InvalidRequirement, Requirement  # slow, and seldom needed

    try:
        if Requirement(text).url is None:
            return None
    except (InvalidRequirement, SyntaxError):  # the second from a bad escape in a marker
        pass
    return "is not a plain requirement such as einops>=0.8: options, paths and URLs are refused"
