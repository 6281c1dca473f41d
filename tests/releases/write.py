"""Writes this release's fixture: `python -m tests.releases.write`. Never rewrite that of an earlier one."""

import shutil
import sqlite3
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import torch
from fastapi.testclient import TestClient

from tests.service.jobs import Job
from theotune_service.app import create_app
from theotune_service.context import Context
from theotune_service.settings import Settings, sqlite_url
from theotune_service.storage import attempts, experiments, tokens
from theotune_spaces.messages import TrialRecord
from theotune_spaces.resolve import resolve
from theotune_workers.tasks.load import load_workload
from theotune_workers.training.pack import Pack
from theotune_workers.training.survey import survey

SECRET = "a-token-of-the-fixture"
CPU = torch.device("cpu")
SPEC = {
    "task": "toy",
    "optimizers": {"theopoula": {"lr": 0.01}, "adam": {"lr": 1e-3}},
    "confirm": {"seeds": 1},
}


def train(job, spec, workload, phase, epochs):
    seed = 1000 if phase == "confirm" else 0
    wanted = [
        job.declare([entry.space["lr"]], label, seed, phase)[0] for label, entry in spec.optimizers.items()
    ]
    pack = Pack(spec, workload, CPU, [TrialRecord(**trial) for trial in wanted], {})
    for _ in range(epochs):
        pack.train_epoch()
    for id, checkpoint in pack.checkpoints():
        job.call("PUT", f"/trials/{id}/checkpoints/{epochs}", content=checkpoint).raise_for_status()
    for id, model in pack.models():
        job.call("PUT", f"/trials/{id}/model", content=model).raise_for_status()
    job.report(*(update.model_dump(mode="json") for update in pack.updates())).raise_for_status()


def main():
    """One experiment that has succeeded, and one that is paused halfway."""
    home = Path(__file__).with_name(version("theotune"))
    home.mkdir()
    service = Context.open(Settings(home, sqlite_url(home / "theotune.db")))
    service.database.migrate()
    with service.database.transaction(write=True) as db:
        tokens.store(db, tokens.OWNER, SECRET, write=True)
    headers = {"Authorization": f"Bearer {SECRET}"}
    api = TestClient(create_app(service), base_url="http://testserver/api/v1", headers=headers)
    spec = resolve(SPEC)
    workload = load_workload(spec.task, CPU)
    facts = survey(spec, workload, CPU, 1).model_dump()
    for state, phases, epochs in (("succeeded", ["search", "confirm"], 100), ("paused", ["search"], 50)):
        job = Job(service, api, SPEC | {"name": state, "reuse": False}, facts=facts)
        for phase in phases:
            train(job, spec, workload, phase, epochs)
        with service.database.transaction(write=True) as db:
            experiments.move(db, job.id, state)
            attempts.remove(db, job.attempt.id)
            experiments.settle(db, job.id)
    service.database.engine.dispose()
    shutil.rmtree(home / "files" / "incoming")
    with closing(sqlite3.connect(home / "theotune.db")) as connection:
        connection.executescript("PRAGMA journal_mode=DELETE; PRAGMA page_size=1024; VACUUM")


if __name__ == "__main__":
    main()
