"""Stands in for `python` in one Ray job, and starts the interpreter of a stored environment instead.

Usage: python launcher.py ENVIRONMENT_FILE NAMES_TO_UNSET ARGUMENTS...; the names are joined by `=`.
Ray's own `env_vars` would put every value on a command line, where all users can read it.
"""

import json
import os
import sys
from pathlib import Path


def main(file: str, unset: str, *arguments: str) -> None:
    stored = json.loads(Path(file).read_text())
    kept = {name: os.environ[name] for name in os.environ.keys() - unset.split("=")}
    os.execve(stored["python"], [stored["python"], *arguments], kept | stored["variables"])


if __name__ == "__main__":
    main(*sys.argv[1:])
