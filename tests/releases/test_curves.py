"""Every task trains as it did in the release that first had it."""

import json

import pytest

from tests.releases.curves import NAMES, PINNED, measure, write_data


@pytest.mark.parametrize("name", NAMES)
def test_a_seeded_run_has_its_pinned_curve(name, tmp_path, monkeypatch):
    monkeypatch.setenv("THEOTUNE_DATA", str(tmp_path))
    write_data(tmp_path)
    found, pinned = measure(name), json.loads(PINNED.read_text())[name]
    assert found["fingerprint"] == pinned["fingerprint"]
    for use, curve in pinned["curves"].items():
        assert found["curves"][use] == pytest.approx(curve, rel=1e-7), use  # processors round differently
