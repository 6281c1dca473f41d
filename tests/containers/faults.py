"""Ways to break a running stack. The search must end inside each block; what follows only tidies up.

A process is killed from inside its container, as a crash would: after `docker kill`, Docker restarts nothing.
"""

import time
from contextlib import contextmanager

from tests.containers.compose import run, until

MLFLOW_OUTAGE_SECONDS = 60
_KILL_MAIN = "import psutil; min(psutil.Process(1).children(), key=lambda child: child.pid).kill()"
_KILL_JOB = """
import psutil
running = psutil.process_iter(["cmdline"], ad_value=[])
[job] = [process for process in running if "theotune_workers.search.entry" in process.info["cmdline"]]
job.kill()
"""


@contextmanager
def _crashed(stack, service):
    container = stack.containers(service)[0]
    run("docker", "exec", container["Id"], "python", "-c", _KILL_MAIN, check=False)  # it dies with the rest
    yield
    restarts = run("docker", "inspect", "--format={{.RestartCount}}", container["Id"]).stdout
    assert int(restarts) > container["RestartCount"]


def kill_a_worker(stack, id):
    return _crashed(stack, "worker")


def kill_the_ray_head(stack, id):
    return _crashed(stack, "head")


def kill_the_service(stack, id):
    return _crashed(stack, "service")


@contextmanager
def kill_the_job(stack, id):
    stack.execute("head", "python", "-c", _KILL_JOB)
    yield
    assert "Its job was lost and will be replaced" in stack.client.logs(id)


@contextmanager
def restart_postgres(stack, id):
    stack.compose("restart", "--no-deps", "--timeout=0", "postgres")  # so it must recover from its log
    yield


@contextmanager
def stop_mlflow(stack, id):
    [mlflow] = stack.containers("mlflow")
    run("docker", "stop", "--time=0", mlflow["Id"])
    try:
        time.sleep(MLFLOW_OUTAGE_SECONDS)
        assert not stack.client.experiment(id)["mirrored"]
    finally:
        run("docker", "start", mlflow["Id"])
    yield


@contextmanager
def cut_a_worker_off(stack, id):
    link = f"{stack.name}_cluster", stack.containers("worker")[0]["Id"]
    run("docker", "network", "disconnect", *link)
    try:
        yield
    finally:
        run("docker", "network", "connect", *link)


@contextmanager
def fill_the_checkpoint_disk(stack, id):
    stack.execute("disk", "sh", "-c", "head --bytes=128M /dev/zero >/files/ballast || true")
    try:
        yield
    finally:
        stack.execute("disk", "rm", "/files/ballast")
    until(lambda: "disk is full" in stack.client.logs(id), "the log to name the full disk")


FAULTS = [
    kill_a_worker,
    kill_the_job,
    kill_the_ray_head,
    kill_the_service,
    restart_postgres,
    stop_mlflow,
    cut_a_worker_off,
    fill_the_checkpoint_disk,
]
