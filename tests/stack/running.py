"""The real thing, started as a user starts it."""

import os
import signal
import subprocess
import sys
import time

import psutil

from theotune import Client

THEOTUNE = [sys.executable, "-P", "-m", "theotune"]


def environment(home, **more):
    usual = {"THEOTUNE_HOME": str(home), "THEOTUNE_CPUS": "2", "CUDA_VISIBLE_DEVICES": ""}
    return os.environ | usual | {"STRAY": "for a test to unset, and then look for"} | more


def theotune(home, *arguments, check=True, **options):
    options = {"capture_output": True, "text": True, "env": environment(home)} | options
    done = subprocess.run([*THEOTUNE, *map(str, arguments)], **options)
    assert done.returncode == 0 or not check, done.stderr
    return done


def until(condition, seconds=180):
    """The first true result of `condition`."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.1)
    return result


def living(processes):
    def alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return list(filter(alive, processes))


class Stack:
    def __init__(self, home, **settings):
        self.home = home
        self._environment = environment(home, **settings)

    def __enter__(self):
        address, log = self.home / "service.url", self.home / "serve.log"
        address.unlink(missing_ok=True)
        with log.open("a") as output:
            command = [*THEOTUNE, "serve", "--port", "0"]
            self.process = psutil.Popen(command, env=self._environment, stdout=output, stderr=output)
        until(lambda: address.exists() or self.process.poll() is not None)
        assert self.process.poll() is None, log.read_text()
        self.url, self.token = address.read_text(), (self.home / "token").read_text()
        self.client = Client(self.url, self.token)
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGTERM)
            self.process.wait(60)

    def finish(self, spec, **options):
        """Submits a spec, and returns the experiment once it has succeeded."""
        experiment = self.client.wait(self.client.submit(spec, **options)["id"])
        assert experiment["state"] == "succeeded", self.client.logs(experiment["id"])
        return experiment

    def mlflow_runs(self, id):
        """MLflow's own client, and the experiment's runs, once the mirror has caught up."""
        from mlflow import MlflowClient

        experiment = until(lambda: (found := self.client.experiment(id))["mirrored"] and found)
        mlflow = MlflowClient(f"sqlite:///{self.home}/mlflow/mlflow.db")
        return mlflow, mlflow.search_runs([experiment["mlflow_experiment_id"]])


def gated(gate, **sections):
    """A spec that takes minutes while `gate` exists, and a moment once it is gone."""
    return {
        "task": {"name": "workers:task", "epochs": 150, "batch_size": 80},
        "optimizers": {"gated": {"use": "workers:Gated", "lr": [0.1, 0.03, 0.01, 0.003], "gate": str(gate)}},
        "search": {"pruner": "none"},
        "confirm": 0,
        "reuse": False,
        **sections,
    }


def curves(client, id):
    return {(t["setting"], t["seed"]): client.metrics(t["id"]) for t in client.trials(id)}
