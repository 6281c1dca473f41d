"""One stack, and one fault in the middle of each search. Prints the table in docs/deployment.md."""

from datetime import UTC, datetime

import pytest

from tests.containers.compose import SEALED, project, until
from tests.containers.faults import FAULTS
from tests.containers.searches import assert_mlflow_equals_database, finish, results, submit, trials

pytestmark = [pytest.mark.faults, pytest.mark.timeout(1800)]


@pytest.fixture(scope="module")
def stack():
    with project(*SEALED, "tests/containers/small-disk.yml") as stack:
        stack.up()
        yield stack


@pytest.fixture(scope="module")
def undisturbed(stack):
    id = submit(stack)
    finish(stack, id)
    return results(stack, id)


def whole(stack):
    return sum(node["cpus"] for node in stack.client.request("GET", "/cluster")["nodes"]) == 2


def in_mid_search(stack, id):
    """The finished trials, once there are some and both workers train with a checkpoint behind them."""
    now = trials(stack, id)
    saving = {trial["node"] for trial in now if trial["state"] == "running" and trial["checkpoint_epoch"]}
    assert stack.client.experiment(id)["state"] != "succeeded", (
        "The search ended before it could be disturbed."
    )
    return len(saving) == 2 and [trial for trial in now if trial["state"] == "completed"]


def as_acknowledged(trial):
    """A trial that was lost and trained again would have the same scores, but not the same seconds."""
    return trial["validation"], trial["device_seconds"], trial["node"]


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.__name__)
def test_the_search_ends_by_itself_as_if_undisturbed(stack, undisturbed, fault, capsys):
    until(lambda: whole(stack), "both workers to be back")
    id = submit(stack)
    acknowledged = until(lambda: in_mid_search(stack, id), "the middle of the search")
    struck = datetime.now(UTC)
    with fault(stack, id):
        finish(stack, id)

    final = {trial["id"]: trial for trial in trials(stack, id)}
    assert [as_acknowledged(final[t["id"]]) for t in acknowledged] == list(map(as_acknowledged, acknowledged))
    assert results(stack, id) == undisturbed
    assert_mlflow_equals_database(stack, id)
    until(lambda: whole(stack), "both workers to be back")

    seconds = (datetime.fromisoformat(stack.client.experiment(id)["finished_at"]) - struck).total_seconds()
    jobs = stack.client.logs(id).count("will be replaced")
    with capsys.disabled():
        print(f"\n{fault.__name__}: ended {seconds:.0f} s after the fault, {jobs} jobs replaced ", end="")
