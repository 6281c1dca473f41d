"""The interpreter and variables that users' code runs with, and how a command hands its own to the service.

A command leaves them in a private file in the home, so only the home's owner can do so, and no value crosses
the network, the database or Ray.
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

from theotune_spaces import folders

# The service's settings, credentials and devices. Users' code has no business with the first two.
_THE_SERVICES = re.compile(
    r"(THEOTUNE|MLFLOW|RAY)_.*|HOME|\w+_VISIBLE_DEVICES|CUDA_DEVICE_ORDER"
    r"|PG(PASSWORD|PASSFILE|USER|HOST|HOSTADDR|PORT|DATABASE|SERVICE|SERVICEFILE|SSL[A-Z]+)"
)
# What tells one terminal from another, or is set by importing scikit-learn. It means nothing to training.
_INCIDENTAL = re.compile(
    r"_|SHLVL|(OLD)?PWD|COLUMNS|LINES|DISPLAY|STY|WINDOW(ID)?|TERM|COLORTERM|GPG_TTY"
    r"|(TERM|SSH|TMUX|XDG_SESSION|GNOME_TERMINAL|KONSOLE|KITTY|VSCODE)(_.*)?|KMP_DUPLICATE_LIB_OK|KMP_INIT_AT_FORK"
)
_VERSIONS = (
    "import platform; from importlib.metadata import version; "
    "print(f\"Python {platform.python_version()}, Ray {version('ray')} and theotune {version('theotune')}\")"
)


@dataclass(frozen=True)
class Environment:
    python: str
    variables: dict[str, str]

    @classmethod
    def current(cls) -> "Environment":
        """This process's, in a form that means the same in another working directory."""
        variables = {name: value for name, value in os.environ.items() if not _THE_SERVICES.fullmatch(name)}
        if search_path := variables.get("PYTHONPATH"):
            entries = [str(Path(entry).absolute()) for entry in search_path.split(os.pathsep)]
            variables["PYTHONPATH"] = os.pathsep.join(entries)
        variables.setdefault("PYTHONHASHSEED", "0")  # or each worker would order a set of words its own way
        variables |= {
            "THEOTUNE_USER_HOME": str(Path.home()),  # Ray runs with a HOME of its own; workers restore this
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]),
            "no_proxy": ",".join(filter(None, ["127.0.0.1", os.environ.get("no_proxy")])),
        }
        return cls(sys.executable, variables)

    def differences(self, other: "Environment") -> list[str]:
        """The names of what differs, leaving out what only tells terminals apart."""
        unequal = {name for name, _ in self.variables.items() ^ other.variables.items()}
        names = sorted(name for name in unequal if not _INCIDENTAL.fullmatch(name))
        return names if _same_interpreter(self.python, other.python) else ["the interpreter", *names]

    def misfit(self, service: "Environment") -> str | None:
        """Why this interpreter cannot join the Ray that `service` runs, if it cannot."""
        if _same_interpreter(self.python, service.python):
            return None
        found, needed = self._versions(), service._versions()
        if found == needed:
            return None
        return (
            f"It was submitted from {self.python}, which has {found}, but the service has {needed}. "
            "Stop the service, and `theotune resume` trains it with that interpreter."
        )

    def _versions(self) -> str:
        command = [self.python, "-P", "-c", _VERSIONS]
        try:
            done = subprocess.run(command, env=self.variables, capture_output=True, text=True, timeout=30)
        except (OSError, subprocess.TimeoutExpired):
            return "no Python that starts"
        return done.stdout.strip() or "no theotune"


class Environments:
    """The files of a home's stored environments, each named after its experiment."""

    def __init__(self, home: Path) -> None:
        self.folder = home / folders.ENVIRONMENTS

    def path(self, id: str) -> Path:
        return self.folder / f"{id}.json"

    def read(self, id: str) -> Environment | None:
        try:
            return Environment(**json.loads(self.path(id).read_text()))
        except FileNotFoundError:
            return None

    def write(self, id: str, environment: Environment) -> None:
        self.folder.mkdir(mode=0o700, exist_ok=True)
        draft = self.folder / f"{id}.{os.getpid()}.new"
        with folders.open_private(draft, "w") as file:
            json.dump(asdict(environment), file)
        draft.replace(self.path(id))

    def assign(self, idempotency_key: str, id: str) -> None:
        """Gives a new experiment the environment that was left for its submission, if one was."""
        if (left := self.path(submission(idempotency_key))).exists():
            left.replace(self.path(id))

    def launcher(self, id: str, stored: Environment, rays: Environment) -> str:
        """The shell command for Python in an experiment's environment, under a Ray that runs in `rays`."""
        unset = "=".join(sorted(rays.variables.keys() - stored.variables.keys()))
        script = Path(__file__).with_name("launcher.py")
        return shlex.join([rays.python, "-I", "-S", str(script), str(self.path(id)), unset])

    def drop(self, id: str) -> None:
        self.path(id).unlink(missing_ok=True)


def submission(idempotency_key: str) -> str:
    """What stands for an experiment's id until it has one."""
    return "submission-" + hashlib.sha256(idempotency_key.encode()).hexdigest()


def _same_interpreter(first: str, second: str) -> bool:
    """True for `python` and `python3` of one folder. All virtual environments may link to one program."""
    paths = Path(first), Path(second)
    return paths[0].parent == paths[1].parent and paths[0].resolve() == paths[1].resolve()
