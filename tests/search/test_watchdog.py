"""The watchdog in processes of its own, and the reading of what it leaves behind."""

import subprocess
import sys

import pytest

from theotune_workers.search import faults
from theotune_workers.search.watchdog import patience

SCRIPT = """
import ctypes, os, pathlib, sys, time
from theotune_workers.search import watchdog
from theotune_workers.tasks.heartbeat import beat

def spin(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass

def deed():
    {deed}

watchdog._TICK_SECONDS, watchdog.USUAL_SECONDS = 0.2, 1
dog = watchdog.Watchdog()
dog.start(pathlib.Path(sys.argv[1]))
dog.expect("auto", {expecting})
with dog.watching():
    deed()
time.sleep({afterwards})
"""
TRAINING, SUSPECT, LOADING = "False", "False, True", "True"
SLOW = {
    "steps that beat": (TRAINING, "for _ in range(15): time.sleep(0.2); beat()"),
    "a step like the slowest": (TRAINING, "time.sleep(0.45); beat(); time.sleep(3)"),
    "a compiler": (TRAINING, "exec('sleep(3)', {'__name__': 'triton.compiler', 'sleep': time.sleep})"),
    "a suspect's long step": (SUSPECT, "spin(2.5)"),
    "a suspect's long step in C": (SUSPECT, "ctypes.PyDLL(None).sleep(3)"),
    "preparing data": (LOADING, "spin(4.5)"),
    "a download": (LOADING, "for _ in range(45): time.sleep(0.1); open(os.devnull, 'w').write('x' * 10**5)"),
    "a forked child's exit": (TRAINING, "os.wait() if os.fork() else os._exit(3)"),
    "a wait for the service": (TRAINING, "pass"),
}
FATAL = {
    "a loop": (TRAINING, "spin(60)", "hung"),
    "a suspect's loop": (SUSPECT, "spin(60)", "hung"),
    "a loop in C": (TRAINING, "sum(range(10**12))", "hung"),
    "a wait in loading": (LOADING, "time.sleep(60)", "hung"),
    "an abort": (TRAINING, "os.abort()", "SIGABRT"),
    "an exit": (TRAINING, "os._exit(0)", "exit code 0"),
}


@pytest.fixture(scope="module")
def ended(tmp_path_factory):
    """The exit code and last words of every case, which run side by side."""
    folder, processes = tmp_path_factory.mktemp("words"), {}
    for name, (expecting, deed, *_) in (SLOW | FATAL).items():
        script = SCRIPT.format(deed=deed, expecting=expecting, afterwards=3 * ("service" in name))
        as_the_bench = f"exec(compile({script!r}, '/search/bench.py', 'exec'))"
        processes[name] = subprocess.Popen([sys.executable, "-c", as_the_bench, folder / name], cwd=folder)
    return {name: (process.wait(), (folder / name).read_text()) for name, process in processes.items()}


@pytest.mark.parametrize("name", SLOW)
def test_slow_work_is_left_alone(ended, name):
    code, words = ended[name]
    assert (code, words.splitlines()[1:]) == (0, [])


@pytest.mark.parametrize("name", FATAL)
def test_a_death_leaves_its_cause_and_place(ended, name):
    expecting, _, cause = FATAL[name]
    fault = faults.of_death("The actor died.", 1, ended[name][1])
    assert cause in fault.cause
    assert " in deed" in fault.details or " in spin" in fault.details
    assert fault.loading == (expecting == LOADING)


def test_a_stated_limit_holds_however_slow_the_steps_were():
    assert patience(7, slowest=100, loading=False, suspect=False) == (7, 7)
    assert patience("auto", slowest=100, loading=False, suspect=False) == (1000, 1000)


FULL = """1 worker(s) were killed due to the node running low on memory.
Top 10 memory users: PID\tMEM(GB)\tCOMMAND
10\t9.10\t/usr/bin/browser
20\t4.46\tray::_Inner.train
30\t0.46\tray::Worker"""


@pytest.mark.parametrize(
    ("report", "pid", "words", "kind"),
    [
        (FULL, 20, "training\n", "memory"),
        (FULL, 30, "training\n", "crowded"),
        (FULL, 20, None, "memory"),
        ("The actor died.", 20, "training\n", "killed"),
        ("The actor died.", 20, None, "lost"),
    ],
)
def test_a_death_from_outside_is_told_by_rays_report(report, pid, words, kind):
    assert faults.of_death(report, pid, words).kind == kind


def test_the_cpu_allocators_plain_error_is_running_out_of_memory():
    import torch

    with pytest.raises(RuntimeError) as raised:
        torch.empty(2**60, dtype=torch.uint8)
    assert faults.of_exception(raised.value).kind == "memory"
    assert faults.of_exception(RuntimeError("shapes differ")).kind == "raised"
