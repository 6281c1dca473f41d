import sys
from pathlib import Path

import pytest

from tests.training.packs import CPU, finish
from theotune_spaces.messages import TrialRecord
from theotune_spaces.plan import grid
from theotune_spaces.reading import read_document
from theotune_spaces.resolve import resolve
from theotune_workers.tasks.load import load_workload
from theotune_workers.training.pack import Pack
from theotune_workers.training.survey import survey

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(("folder", "label"), [("own-task", "theopoula"), ("own-optimizer", "signum")])
def test_an_example_learns(folder, label, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples" / folder)
    spec = resolve(read_document((ROOT / "examples" / folder / "spec.yaml").read_bytes()))
    workload = load_workload(spec.task, CPU)
    assert survey(spec, workload, CPU, 1.0).cheap
    trials = [
        TrialRecord(id=str(number), optimizer=label, setting=number, params=params, seed=0, phase="search")
        for number, params in enumerate(grid(spec.optimizers[label].space))
    ]
    results = finish(Pack(spec, workload, CPU, trials, {})).values()
    assert max(result.validation or 0 for result in results) > 0.9


def test_every_worker_makes_the_same_data_of_a_module_that_draws_it(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples/own-task")
    spec = resolve(read_document((ROOT / "examples/own-task/spec.yaml").read_bytes()))
    fingerprints = set()
    for _ in range(2):
        sys.modules.pop("spirals", None)
        fingerprints.add(load_workload(spec.task, CPU).fingerprint)
    assert len(fingerprints) == 1


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("own-*/*.*")), ids=lambda path: path.name)
def test_the_manual_shows_the_examples_as_they_are(path):
    assert path.read_text(encoding="utf-8") in (ROOT / "docs/your-own.md").read_text(encoding="utf-8")
