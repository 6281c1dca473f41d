import os
import sys

import pytest
from hypothesis import settings

from tests.stack.running import Stack
from theotune_service.mirror.store import QUIET

os.environ.update(QUIET)  # before any test imports MLflow
os.environ["OMP_NUM_THREADS"] = "1"  # as on a worker; with more, rounding depends on the size of a pack
os.environ["THEOTUNE_DATA_MIRROR"] = "no-downloads:"
for name in (
    "THEOTUNE_URL",
    "THEOTUNE_TOKEN",
    "THEOTUNE_DATABASE_URL",
    "THEOTUNE_RAY_ADDRESS",
    "MLFLOW_TRACKING_URI",
):
    os.environ.pop(name, None)  # no test may reach the developer's own service

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def stack(tmp_path_factory):
    """`theotune serve` with its real Ray and MLflow, on two slots."""
    with Stack(tmp_path_factory.mktemp("home")) as running:
        yield running


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Two processes, each with a fixed order. The tests that start Ray take turns in one, and often wait."""
    for item in items:
        ray = item.path.parent.name == "stack" or "stack" in item.fixturenames
        item.add_marker(pytest.mark.xdist_group("ray" if ray else "plain"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI provides all that the tests need, so there a skip is a failure."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"Skipped in CI: {report.longrepr}"
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call():
    if torch := sys.modules.get("torch"):
        torch.set_flush_denormal(False)  # training leaves it on, and Hypothesis refuses to run so
