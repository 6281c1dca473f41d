"""A program that runs for as long as this process does, and never longer."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from threading import Lock

Launch = Callable[[Path], tuple[list[str], dict[str, str]]]
"""From a private scratch folder to the command and its environment."""


class Child:
    def __init__(self, launch: Launch, log: Path) -> None:
        self._launch = launch
        self._keeper: subprocess.Popen[bytes] | None = None
        self._lock = Lock()
        self._stopped = False
        self.log = log
        self.scratch = Path()

    def ensure_running(self) -> bool:
        """Starts the program, or starts it again if it has died. Says whether it had to."""
        with self._lock:
            if self._stopped or (self._keeper and self._keeper.poll() is None):
                return False
            # Sockets go in here, and their paths may be no longer than 107 bytes.
            self.scratch = Path(tempfile.mkdtemp(prefix="theotune-", dir="/tmp"))
            command, environment = self._launch(self.scratch)
            keeper = [sys.executable, "-P", str(Path(__file__).with_name("keeper.py")), str(self.scratch)]
            self.log.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self.log.open("ab" if self._keeper else "wb") as log:
                self._keeper = subprocess.Popen(
                    [*keeper, *command],
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    env=environment,
                    cwd=self.scratch,
                    start_new_session=True,  # Ctrl-C is for the service, which then stops us in order
                )
            return True

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            if self._keeper:
                self._keeper.communicate()  # closes its input, and waits
