"""What Compose makes of the overrides that need hardware or a lab's servers to run."""

import json

import pytest

from tests.containers.compose import Project, run

pytestmark = pytest.mark.containers
HEAD = {"THEOTUNE_HEAD": "192.0.2.5"}


def services(*files, **variables):
    return json.loads(Project(*files, **variables).compose("config", "--format=json"))["services"]


@pytest.mark.parametrize(
    "files", [["docker-compose.yml"], ["docker-compose.yml", "deploy/multi-node.yml"], ["deploy/join.yml"]]
)
def test_one_worker_gets_all_gpus(files):
    worker = services(*files, "deploy/gpu.yml", RAY_AUTH_TOKEN="token", **HEAD)["worker"]
    [device] = worker["deploy"]["resources"]["reservations"]["devices"]
    assert (device["driver"], device["count"], worker["scale"]) == ("nvidia", -1, 1)


def test_several_machines_use_the_hosts_network_and_its_private_address():
    head = services("docker-compose.yml", "deploy/multi-node.yml", **HEAD)
    joined = services("deploy/join.yml", RAY_AUTH_TOKEN="token", **HEAD)
    assert {node["network_mode"] for node in (head["head"], head["worker"], joined["worker"])} == {"host"}
    assert {port["host_ip"] for port in head["service"]["ports"]} == {"127.0.0.1", "192.0.2.5"}


def test_a_labs_servers_replace_ours():
    lab = {
        "THEOTUNE_RAY_ADDRESS": "http://ray.example:8265",
        "THEOTUNE_WORKER_URL": "http://tune.example:8765",
        "MLFLOW_TRACKING_URI": "https://mlflow.example",
    }
    found = services("docker-compose.yml", "deploy/lab-ray.yml", "deploy/lab-mlflow.yml", **lab)
    assert found.keys() == {"secrets", "postgres", "service"}
    assert found["service"]["environment"].items() >= lab.items()
    assert "RAY_AUTH_TOKEN_PATH" not in found["service"]["environment"]


def test_joining_without_the_token_says_where_to_find_it():
    refused = run("docker", "compose", "config", env=Project("deploy/join.yml", **HEAD).env, check=False)
    assert refused.returncode
    assert "cat /secrets/ray/token" in refused.stderr
