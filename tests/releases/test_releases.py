"""What a released version stored opens, whole, in this one. The scores are the toy problem's known ones."""

import shutil
from io import BytesIO
from pathlib import Path

import pytest
import torch
from fastapi.testclient import TestClient

from tests.releases.write import CPU, SECRET
from theotune_service.app import create_app
from theotune_service.context import Context
from theotune_service.records import Trial
from theotune_service.settings import Settings, sqlite_url
from theotune_spaces.spec import Spec
from theotune_workers.tasks.load import load_workload
from theotune_workers.training.pack import Pack

RELEASES = sorted(Path(__file__).parent.glob("[0-9]*"))
ADAM_AFTER_1000_STEPS = pytest.approx(4.545, abs=1e-3)


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def opened(request, tmp_path):
    home = shutil.copytree(request.param, tmp_path / "home")
    service = Context.open(Settings(home, sqlite_url(home / "theotune.db")))
    service.database.migrate()
    headers = {"Authorization": f"Bearer {SECRET}"}
    api = TestClient(create_app(service), base_url="http://testserver/api/v1", headers=headers)
    yield (
        service,
        api,
        {experiment["state"]: experiment for experiment in api.get("/experiments").json()["items"]},
    )
    service.database.engine.dispose()


def test_a_finished_experiment_has_its_verdict_curves_and_models(opened):
    _, api, found = opened
    first, second = api.get(f"/experiments/{found['succeeded']['id']}/leaderboard").json()["rows"]
    assert (first["optimizer"], second["optimizer"]) == ("theopoula", "adam")
    assert second["test"]["mean"] == ADAM_AFTER_1000_STEPS
    [trial] = second["trial_ids"]
    assert len(api.get(f"/trials/{trial}/metrics").json()["items"]) == 100
    [theta] = torch.load(BytesIO(api.get(f"/trials/{trial}/model").content), weights_only=True).values()
    assert float(theta) == ADAM_AFTER_1000_STEPS


def test_a_paused_experiment_goes_on_from_its_checkpoints(opened):
    service, api, found = opened
    path = f"/experiments/{found['paused']['id']}"
    spec = Spec(**api.post(f"{path}/resume").json()["spec"])
    trials = [Trial(**trial) for trial in api.get(f"{path}/trials").json()["items"]]
    saved = {
        trial.id: service.files.checkpoint(trial, trial.checkpoint_epoch).read_bytes() for trial in trials
    }
    pack = Pack(spec, load_workload(spec.task, CPU), CPU, trials, saved)
    assert pack.epoch == 50
    while pack.live:
        pack.train_epoch()
    theopoula, adam = pack.updates()
    assert theopoula.validation < 0.01
    assert adam.validation == ADAM_AFTER_1000_STEPS
