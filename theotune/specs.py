"""From what a user hands over (a file, a preset's name, a mapping) to a resolved spec."""

import sys
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from theotune_spaces import limits
from theotune_spaces.presets import preset_names
from theotune_spaces.problems import refuse, shown, suggestion
from theotune_spaces.reading import read_document
from theotune_spaces.resolve import resolve
from theotune_spaces.spec import Spec

Source = str | PathLike[str] | Mapping[str, Any]


def load(source: Source) -> tuple[Spec, Path]:
    """The spec, and the folder in which its code is looked for. `-` reads standard input."""
    if isinstance(source, Mapping):
        return resolve(source), Path.cwd()
    if source == "-":
        return resolve(read_document(sys.stdin.buffer.read(limits.SPEC_BYTES + 1))), Path.cwd()
    if isinstance(source, str) and "\n" in source:
        return resolve(read_document(source.encode())), Path.cwd()
    path = Path(source)
    try:
        with path.open("rb") as file:
            return resolve(read_document(file.read(limits.SPEC_BYTES + 1))), path.absolute().parent
    except (FileNotFoundError, IsADirectoryError):
        name = str(source)
        if name.casefold() not in preset_names():
            refuse(f"'{shown(name)}' is neither a file nor a preset; {suggestion(name, preset_names())}")
        return resolve({"extends": name}), Path.cwd()
    except OSError as error:
        refuse(f"'{shown(str(source))}' cannot be read: {error.strerror}")
