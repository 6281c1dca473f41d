"""Runs a command, and kills all that descends from it once our standard input closes.

The input is a pipe from the service, so it closes however the service ends, `kill -9` included.
Usage: python keeper.py SCRATCH_FOLDER COMMAND...; the folder is removed at the end.
"""

import select
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import psutil


def main(scratch: str, *command: str) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    family: set[psutil.Process] = set()
    try:
        while child.poll() is None:
            family = _grown(family)  # noted as we go: an orphan no longer shows as our descendant
            if select.select([sys.stdin], [], [], 2)[0]:
                break
    finally:
        while family := _grown(family):
            for process in family:
                with suppress(psutil.Error):
                    process.kill()
            psutil.wait_procs(family, timeout=0.05)
        shutil.rmtree(scratch, ignore_errors=True)


def _grown(family: set[psutil.Process]) -> set[psutil.Process]:
    """The living among the known processes and our present descendants."""
    living = set()
    for process in family | set(psutil.Process().children(recursive=True)):
        with suppress(psutil.Error):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                living.add(process)
    return living


if __name__ == "__main__":
    main(*sys.argv[1:])
