"""The dispatcher's decisions when Ray misbehaves in ways that are hard to provoke in a real one."""

import venv
from dataclasses import replace

import pytest

from tests.service.jobs import SPEC
from theotune_service.embedded.environments import Environment
from theotune_service.errors import Unavailable
from theotune_service.queue import supervisor
from theotune_service.queue.cluster import Node
from theotune_service.queue.dispatcher import Dispatcher
from theotune_service.storage import attempts, experiments


class Ray:
    def __init__(self):
        self.cpus, self.accepts, self.jobs, self.commands = 1, True, {}, []

    def nodes(self):
        return [Node(address="node", cpus=self.cpus, gpus=0)]

    def submit(self, id, command, code, python):
        if not self.accepts:
            raise Unavailable("no agent")
        self.jobs[id] = None
        self.commands.append(command)

    def ending(self, id):
        return self.jobs[id]

    def stop(self, id):
        self.jobs[id] = "stopped"

    def output(self, id):
        return "its last words"


@pytest.fixture
def ray():
    return Ray()


@pytest.fixture
def tick(service, api, ray):
    """Runs one round, and returns the experiments, oldest first."""
    service.settings = replace(service.settings, ray_address="http://ray")
    dispatcher = Dispatcher(service, ray, supervisor.Supervisor(service, ray, "http://service"))

    def tick():
        dispatcher.tick()
        return api.get("/experiments").json()["items"][::-1]

    return tick


def jobs(service):
    with service.database.transaction() as db:
        return attempts.every(db)


def test_lost_jobs_are_replaced_a_bounded_number_of_times(api, ray, tick, monkeypatch):
    monkeypatch.setattr(supervisor, "RETRY_SECONDS", 0)
    api.post("/experiments", json=SPEC | {"name": "$(id)"})
    for _ in range(2 * supervisor.MAX_LOSSES):
        [experiment] = tick()
        ray.jobs = dict.fromkeys(ray.jobs, "It crashed.")
    assert (experiment["state"], len(ray.jobs)) == ("failed", supervisor.MAX_LOSSES)
    assert "It crashed." in experiment["error"] and "its last words" in experiment["error"]
    assert not any("$(id)" in command for command in ray.commands)


def test_a_ray_that_takes_no_jobs_is_waited_for(api, ray, tick, monkeypatch):
    api.post("/experiments", json=SPEC)
    ray.accepts = False
    for _ in range(2 * supervisor.MAX_LOSSES):
        [experiment] = tick()
    assert (experiment["state"], experiment["waiting_for"]) == ("running", "Ray to accept its job (no agent)")


def test_a_silent_job_is_superseded(service, api, ray, tick, monkeypatch):
    id = api.post("/experiments", json=SPEC).json()["id"]
    tick()
    monkeypatch.setattr(supervisor, "SILENCE_SECONDS", -1)
    tick()
    assert list(ray.jobs.values()) == ["stopped", None]
    assert "did not reach http://service" in api.get(f"/experiments/{id}/logs").text


def test_pausing_gives_the_only_slot_to_the_next_and_the_job_must_leave(service, api, ray, tick, monkeypatch):
    first, second = (api.post("/experiments", json=SPEC).json()["id"] for _ in range(2))
    assert [experiment["state"] for experiment in tick()] == ["running", "queued"]
    api.post(f"/experiments/{first}/pause")
    assert [experiment["state"] for experiment in tick()] == ["paused", "running"]
    assert {job.experiment_id: job.leave for job in jobs(service)} == {first: True, second: False}
    monkeypatch.setattr(supervisor, "LEAVE_SECONDS", -1)
    tick()
    assert [job.experiment_id for job in jobs(service)] == [second]


def test_when_the_cluster_shrinks_a_job_without_a_slot_leaves(service, api, ray, tick):
    ray.cpus = 2
    first, second = (api.post("/experiments", json=SPEC).json()["id"] for _ in range(2))
    tick()
    ray.cpus = 1
    assert "free slot" in tick()[1]["waiting_for"]
    assert {job.experiment_id: job.leave for job in jobs(service)} == {first: False, second: True}


def test_on_a_cluster_a_missing_gpu_is_waited_for_aloud(api, ray, tick):
    api.post("/experiments", json=SPEC | {"resources": {"gpus_per_trial": 0.5}})
    [experiment] = tick()
    assert (experiment["state"], ray.jobs) == ("queued", {})
    assert experiment["waiting_for"].startswith("a GPU")


def test_a_commands_service_trains_its_own_experiment_alone(service, api, ray, tick):
    left, killed, own = (api.post("/experiments", json=SPEC).json()["id"] for _ in range(3))
    with service.database.transaction(write=True) as db:
        experiments.move(db, killed, "running")
        attempts.create(db, killed, 1, 0, 1)
    service.settings = replace(service.settings, whole_queue=False)
    tick()
    assert ray.jobs == {}
    service.chosen.add(own)
    found = {experiment["id"]: experiment for experiment in tick()}
    assert (found[own]["slots"], len(ray.jobs)) == (1, 1)
    assert (found[left]["state"], found[left]["waiting_for"]) == ("queued", "`theotune serve` to run")
    assert {job.experiment_id: job.leave for job in jobs(service)} == {killed: False, own: False}


@pytest.mark.parametrize(
    ("change", "served"), [({"SHLVL": "9", "TMUX_PANE": "%3"}, True), ({"W": "1"}, False)]
)
def test_the_standby_serves_only_an_equal_environment(service, api, ray, change, served):
    service.settings = replace(service.settings, standby=True)
    ours = Environment.current()
    dispatcher = Dispatcher(service, ray, supervisor.Supervisor(service, ray, "http://service", ours))
    dispatcher.tick()
    [standby] = jobs(service)
    id = api.post("/experiments", json=SPEC).json()["id"]
    service.environments.write(id, replace(ours, variables=ours.variables | change))
    dispatcher.tick()
    assert [job.id == standby.id for job in jobs(service) if job.experiment_id == id] == [served]


def test_an_interpreter_that_cannot_join_fails_its_experiment_with_the_cause(service, api, ray, tmp_path):
    ours = Environment.current()
    id = api.post("/experiments", json=SPEC).json()["id"]
    venv.create(tmp_path / "bare", symlinks=True)
    service.environments.write(id, replace(ours, python=str(tmp_path / "bare" / "bin" / "python")))
    Dispatcher(service, ray, supervisor.Supervisor(service, ray, "http://service", ours)).tick()
    assert "bare/bin/python, which has no theotune" in api.get(f"/experiments/{id}").json()["error"]
    assert (ray.jobs, jobs(service)) == ({}, [])
