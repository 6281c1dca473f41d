"""The shipped Dockerfile and compose files, from nothing to a restored stack on two machines."""

import ipaddress
import json
import re
import secrets
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.containers.compose import SEALED, project, run, until
from tests.containers.searches import assert_mlflow_equals_database, finish, results, submit, trials
from theotune_service.storage.tokens import digest

pytestmark = [pytest.mark.containers, pytest.mark.timeout(1800)]


@dataclass
class Search:
    id: str
    token: str
    results: dict
    leaderboard: dict
    backup: Path

    def assert_is_in(self, stack):
        assert stack.client.token == self.token
        assert stack.client.leaderboard(self.id) == self.leaderboard
        assert results(stack, self.id) == self.results
        assert_mlflow_equals_database(stack, self.id)


@pytest.fixture(scope="module")
def first():
    with project(*SEALED) as stack:
        stack.up()
        yield stack


@pytest.fixture(scope="module")
def search(first, tmp_path_factory):
    id = submit(first)
    finish(first, id)
    backup = tmp_path_factory.mktemp("backups") / "one"
    run("deploy/backup", backup, env=first.env)
    leaderboard = until(lambda: first.client.leaderboard(id), "the service to be back")
    return Search(id, first.client.token, results(first, id), leaderboard, backup)


class TestOneMachine:
    def test_a_posted_spec_runs_on_both_workers(self, first, search):
        assert len(first.workers()) == 2
        assert {trial["node"] for trial in trials(first, search.id)} == set(first.workers())
        [row] = search.leaderboard["rows"]
        assert (row["optimizer"], row["test"]["n"]) == ("theopoula", 2)
        assert row["test"]["mean"] > 0.9  # a linear model reaches that on digits

    def test_the_search_shows_in_mlflow(self, first, search):
        assert "<title>MLflow</title>" in first.web.get("/mlflow/").text
        assert_mlflow_equals_database(first, search.id)

    def test_only_the_service_is_published_and_nothing_runs_as_root(self, first):
        published = {}
        for container in first.containers():
            name = container["Config"]["Labels"]["com.docker.compose.service"]
            assert first.execute(name, "id", "-u") != "0"
            assert container["HostConfig"]["RestartPolicy"]["Name"] == "unless-stopped"
            if bindings := container["HostConfig"]["PortBindings"]:
                published[name] = bindings
        assert published == {"service": {"8765/tcp": [{"HostIp": "127.0.0.1", "HostPort": str(first.port)}]}}

    def test_users_code_has_no_secret_but_rays_and_no_network_to_the_stores(self, first):
        secrets = [first.client.token, first.execute("service", "cat", "/secrets/database/password")]
        stores = first.containers("postgres", "mlflow")
        for node in first.containers("head", "worker"):
            mounted = {mount["Name"].removeprefix(f"{first.name}_") for mount in node["Mounts"]}
            assert mounted <= {"ray-secret", "datasets"}
            assert not any(secret in json.dumps(node) for secret in secrets)
            for store in stores:
                assert not node["NetworkSettings"]["Networks"].keys() & store["NetworkSettings"]["Networks"]

    def test_a_deleted_experiment_leaves_no_code_output_or_model_in_any_container(
        self, first, search, tmp_path
    ):
        word = secrets.token_hex(8)
        (tmp_path / "mine.py").write_text(f"from torch.optim import SGD\nprint('{word}')\n")
        optimizers = {"mine": {"use": "mine:SGD", "lr": 0.1}}
        spec = {"task": {"name": "digits", "epochs": 1}, "optimizers": optimizers, "confirm": 2}
        id = first.client.submit(spec, code=tmp_path)["id"]
        finish(first, id)
        [model, _] = (trial["id"] for trial in first.client.trials(id, phase="confirm"))
        look = f"grep -rlsF {word} /state /tmp; find /state /artifacts -name '*{model}*'"

        def holders():
            containers = first.containers("service", "mlflow", "head", "worker")
            found = [c for c in containers if run("docker", "exec", c["Id"], "sh", "-c", look).stdout]
            return {container["Config"]["Labels"]["com.docker.compose.service"] for container in found}

        assert holders() == {"service", "mlflow", "head", "worker"}
        first.client.delete(id)
        until(lambda: not holders(), "every container to be cleared", seconds=90)

    def test_no_secret_is_on_a_command_line_that_the_hosts_users_can_read(self, first, search):
        query = "SELECT code_hash FROM attempts"
        [hash] = until(
            lambda: first.execute("postgres", "psql", "-U", "theotune", "-tAc", query).split(), "a job"
        )
        lines = until(lambda: "search.entry" in (top := first.compose("top")) and top, "the standby")
        assert hash not in map(digest, re.findall(r"\w+", lines))
        assert first.execute("head", "cat", "/secrets/ray/token") not in lines
        assert first.execute("service", "stat", "--format=%a", "/state") == "700"

    def test_restore_leaves_a_used_stack_alone(self, first, search):
        refused = run("deploy/restore", search.backup, env=first.env, check=False)
        assert refused.returncode == 1
        assert "already holds data" in refused.stderr

    def test_everything_outlives_down_and_up(self, first, search):
        first.compose("down")
        first.up()
        search.assert_is_in(first)


@pytest.fixture(scope="module")
def restored(first, search):
    """A head that other machines can join, filled from the backup. It ends the first stack."""
    network = json.loads(run("docker", "network", "inspect", f"{first.name}_cluster").stdout)[0]
    first.compose("down", "--volumes", "--timeout=0")  # frees the CPUs, and a subnet that Docker chose
    subnet = ipaddress.ip_network(network["IPAM"]["Config"][0]["Subnet"])
    files = (*SEALED, "deploy/multi-node.yml", "tests/containers/one-address.yml")
    with project(*files, SUBNET=str(subnet), THEOTUNE_HEAD=str(subnet[100])) as stack:
        run("deploy/restore", search.backup, env=stack.env)
        stack.up()
        yield stack


class TestTwoMachines:
    def test_a_backup_restores_into_a_fresh_stack(self, restored, search):
        search.assert_is_in(restored)

    def test_a_joined_worker_takes_trials_and_resumes_anothers_checkpoint(self, restored, search):
        with project(
            "deploy/join.yml",
            "tests/containers/other-machine.yml",
            THEOTUNE_HEAD=restored.env["THEOTUNE_HEAD"],
            RAY_AUTH_TOKEN=restored.execute("head", "cat", "/secrets/ray/token"),
            PRIVATE_NETWORK=f"{restored.name}_cluster",
        ) as machine:
            machine.up()
            [(joined, container)] = machine.workers().items()
            assert [mount["Name"] for mount in container["Mounts"]] == [f"{machine.name}_datasets"]
            nodes = restored.client.request("GET", "/cluster")["nodes"]
            assert len({node["address"] for node in nodes if node["cpus"]}) == 2
            id = submit(restored)

            def saved_elsewhere():
                live = [trial for trial in trials(restored, id) if trial["state"] == "running"]
                both = len({trial["node"] for trial in live}) == 2
                return both and [t for t in live if t["node"] != joined and t["checkpoint_epoch"] > 1]

            left, *_ = until(saved_elsewhere, "both machines to train, and the first to save")
            restored.compose("stop", "--timeout=0", "worker")
            finish(restored, id)  # fails if a trial begins again instead of resuming
            assert restored.client.request("GET", f"/trials/{left['id']}")["node"] == joined
            assert results(restored, id) == search.results
