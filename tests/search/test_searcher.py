"""The job's searcher and its workers' bench against a real service, with a plain loop for Tune."""

import httpx
import pytest
import torch
from ray.tune.search import Searcher

from tests.service.conftest import api, service  # noqa: F401 (fixtures)
from theotune_service.storage import attempts, experiments
from theotune_workers.search import bench, link, reporter
from theotune_workers.search.errands import Errand
from theotune_workers.search.searcher import PackSearcher
from theotune_workers.search.triage import WITNESSES

RATES = [0.3, 0.1, 0.03, 0.01]
SPEC = {
    "task": {"name": "digits", "epochs": 4, "batch_size": 256},
    "optimizers": {"sgd": {"lr": RATES, "momentum": [0.5, 0.9]}},
    "resources": {"checkpoint_seconds": 1},
    "confirm": 0,
    "reuse": False,
}


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path}/theotune.db"


@pytest.fixture
def search(service, api, monkeypatch):  # noqa: F811
    """Runs a spec. `fault` sees each request after it is carried out, and may raise or replace the reply."""
    monkeypatch.setattr(reporter.Reporter, "_run", lambda self: None)  # it sends when the search ends
    monkeypatch.setattr(reporter, "_HEARTBEAT_SECONDS", 0)
    monkeypatch.setattr(bench, "_STEP_SECONDS", 0)

    def search(spec=SPEC, slots=1, fault=lambda request: None):
        def forward(request):
            reply = api.request(
                request.method, str(request.url), content=request.content, headers=request.headers
            )
            return fault(request) or httpx.Response(reply.status_code, content=reply.content)

        id = api.post("/experiments", json=spec).json()["id"]
        with service.database.transaction(write=True) as db:
            experiments.move(db, id, "running")
            _, code = attempts.create(db, id, cpus=1, gpus=0, slots=slots)
        line = link.Link("http://testserver", id)
        line._http._transport = httpx.MockTransport(forward)
        line.log_in(code)
        searcher, worker = PackSearcher(line, reporter.Reporter(line)), bench.Bench(line, cpus=1, gpus=0)
        most = 0
        while searcher.ending is None:
            round = []
            while (config := searcher.suggest(str(len(round)))) not in (None, Searcher.FINISHED):
                round.append(Errand.model_validate_json(config["errand"]))
            most = max(most, len(round))
            for number, errand in enumerate(round):
                try:
                    for answer in worker.run(errand):
                        hear = searcher.on_trial_complete if answer.done else searcher.on_trial_result
                        hear(str(number), {"answer": answer.model_dump_json()})
                except WorkerLost:
                    searcher.on_trial_complete(str(number), error=True)
        trials = api.get(f"/experiments/{id}/trials").json()["items"]
        curves = [api.get(f"/trials/{trial['id']}/metrics").json()["items"] for trial in trials]
        return api.get(f"/experiments/{id}").json(), curves, most

    return search


class WorkerLost(BaseException):
    pass


class Clock:
    """Two seconds pass between any two readings, so a checkpoint is due after every epoch."""

    now = 0

    def monotonic(self):
        self.now += 2
        return self.now


def test_eight_points_on_eight_slots_run_once_each_to_the_same_result(search):
    experiment, curves, most = search(slots=8)
    assert (experiment["state"], experiment["progress"]["states"], most) == ("succeeded", {"completed": 8}, 8)
    assert curves == search(slots=1)[1]


def test_a_worker_lost_while_saving_costs_no_saved_epoch(search, monkeypatch):
    monkeypatch.setattr(bench, "time", Clock())
    saved = []

    def die_at_the_third_checkpoint_of_epoch_two(request):
        if request.method == "PUT" and "/checkpoints/" in request.url.path:
            saved.append(int(request.url.path.rpartition("/")[2]))
            if saved[-1] == 2 and saved.count(2) == 3:
                raise WorkerLost

    experiment, curves, _ = search(fault=die_at_the_third_checkpoint_of_epoch_two)
    assert experiment["state"] == "succeeded"
    assert [saved.count(epoch) for epoch in (1, 2, 3)] == [8, 8, 8]
    assert curves == search()[1]


def test_a_service_that_restarts_under_a_request_fails_nothing(search, monkeypatch):
    monkeypatch.setattr(bench, "time", Clock())
    seen = set()

    def fail_the_first_of_each_kind(request):
        kind = request.method, request.url.path.split("/")[2], request.url.path.count("/")
        if kind not in seen:
            seen.add(kind)
            return httpx.Response(500)
        return None

    assert search(fault=fail_the_first_of_each_kind)[0]["progress"]["states"] == {"completed": 8}
    assert len(seen) >= 6


def test_an_experiment_in_which_every_trial_fails_has_failed(search, tmp_path, monkeypatch):
    source = "import torch\nclass Late(torch.optim.SGD):\n    left = 3\n    def step(self):\n"
    (tmp_path / "late.py").write_text(source + "        self.left -= 1\n        1 / self.left\n")
    monkeypatch.syspath_prepend(tmp_path)
    experiment, _, _ = search(SPEC | {"optimizers": {"late": {"use": "late:Late", "lr": RATES}}})
    assert (experiment["state"], experiment["progress"]["states"]) == ("failed", {"failed": 4})
    assert "ZeroDivisionError" in experiment["error"]


UNRULY = """
from pathlib import Path

import torch
from theotune import Task

class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 64
    def __getitem__(self, row):
        if Path(__file__).with_name("gone").exists():
            raise OSError("the disk is gone")
        return torch.rand(4), row % 2

held_out = torch.rand(8, 4), torch.arange(8) % 2
task = Task(model=lambda: torch.nn.Linear(4, 2), train=Rows(), validation=held_out, test=held_out)
"""


def test_a_dataset_that_raises_for_every_trial_soon_fails_the_experiment(search, tmp_path, monkeypatch):
    (tmp_path / "unruly.py").write_text(UNRULY)
    monkeypatch.syspath_prepend(tmp_path)
    spec = {"task": {"name": "unruly:task", "epochs": 50}, "optimizers": ["sgd", "adam", "rmsprop"]}

    def lose_the_disk_after_the_checks(request):
        if request.url.path.endswith("/facts"):
            (tmp_path / "gone").touch()

    experiment, _, _ = search(spec, fault=lose_the_disk_after_the_checks)
    assert experiment["state"] == "failed"
    assert experiment["progress"]["states"] == {"failed": WITNESSES, "cancelled": 45 - WITNESSES}
    assert "OSError: the disk is gone" in experiment["error"]


def test_a_refusal_is_told_without_our_frames(search):
    experiment, _, _ = search(SPEC | {"optimizers": {"own": {"use": "torch.optim:SGD", "momentun": 0.9}}})
    assert experiment["error"].startswith("ValueError: torch.optim:SGD has no argument 'momentun'")


def test_an_impossible_allocation_ends_its_trial_alone(search, monkeypatch):
    class Greedy(bench.Pack):
        def __init__(self, spec, workload, device, trials, checkpoints):
            if any(trial.setting == 5 for trial in trials):
                torch.empty(2**60, dtype=torch.uint8)
            super().__init__(spec, workload, device, trials, checkpoints)

    expected = search()[1]
    monkeypatch.setattr(bench, "Pack", Greedy)
    experiment, curves, _ = search(slots=2)
    assert (experiment["state"], experiment["progress"]["states"]) == (
        "succeeded",
        {"completed": 7, "failed": 1},
    )
    assert curves == [*expected[:5], [], *expected[6:]]


def test_a_promoted_trial_has_the_curve_that_it_has_without_pruning(search, monkeypatch):
    spec = SPEC | {"task": SPEC["task"] | {"epochs": 10}, "confirm": {"top": 1, "seeds": 0}}
    expected, survivors = search(spec)[1], set()

    class Doomed(bench.Pack):
        def __init__(self, spec, workload, device, trials, checkpoints):
            survivors.update(trial.id for trial in trials if trial.checkpoint_epoch == 3)
            if survivors & {trial.id for trial in trials}:
                raise RuntimeError("too late")
            super().__init__(spec, workload, device, trials, checkpoints)

    monkeypatch.setattr(bench, "Pack", Doomed)
    experiment, curves, _ = search(spec | {"search": {"pruner": "asha"}})
    assert experiment["progress"]["states"] == {"completed": 1, "failed": 1, "pruned": 6}
    assert sum(curve == whole for curve, whole in zip(curves, expected, strict=True)) == 1
