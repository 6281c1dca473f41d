"""Times every route, page, command and sampler, at a small and a large size.

python benchmarks/wide.py [routes] [commands] [samplers]

Small is a home with one experiment of 60 trials; large has one of 100,000 and 99 small ones.
"""

import shlex
import socket
import subprocess
import sys
import zipfile
from collections import defaultdict
from contextlib import contextmanager
from functools import partial
from io import BytesIO
from pathlib import Path
from statistics import median

import httpx
import stored
from embedded import THEOTUNE, empty_home, timed, warm_service
from fastapi.routing import iter_route_contexts
from threadpoolctl import threadpool_limits

from theotune.cli import cli
from theotune_service.app import create_app
from theotune_service.pages.figures.catalogue import FIGURES
from theotune_service.server import serve
from theotune_service.storage import attempts, experiments, tables
from theotune_spaces.messages import TaskFacts, TrialRecord
from theotune_spaces.resolve import resolve
from theotune_workers.search.procedure import Procedure

SIZES = {"small": (0, 15, 1), "large": (99, 250, 100)}  # other experiments; settings and seeds of the one
VARIANTS = {
    "/api/v1/experiments/{id}/trials": ["", "?limit=1000", "?state=failed"],
    "/api/v1/experiments/{id}/export": [
        f"?format={format}&table={table}"
        for format in ("csv", "markdown", "latex", "html")
        for table in ("leaderboard", "trials")
    ],
    "/login": ["?token={token}"],
}
NEED_RAY = ["/readyz", "/api/v1/cluster", "/metrics", "/mlflow", "/mlflow/{path:path}"]
COMMANDS = [
    *("--help", "presets", "check {spec}", "list", "show {id}", "watch {id}", "logs {id}"),
    *("leaderboard {id}", "export {id}", "export {id} --table trials", "model {trial} -o {home}/model.pt"),
    *("token", "token create guest", "token list", "token revoke guest"),
    *("submit {spec}", "pause {new}", "resume {new}", "cancel {new}", "delete {new}"),
]
SAMPLERS = {"grid": 5000, "random": 5000, "qmc": 5000, "tpe": 1000, "gp": 60}  # the large size

results = defaultdict(dict)


@contextmanager
def filled(size):
    """The environment of a home of this size, and the names of things in it."""
    others, settings, seeds = SIZES[size]
    with empty_home() as environment:
        home = Path(environment["THEOTUNE_HOME"])
        stored.fill(home, others, 15, 1)
        [id] = stored.fill(home, 1, settings, seeds)
        (home / "spec.json").write_text(stored.spec(settings, seeds).model_dump_json())
        yield environment, {"home": home, "spec": home / "spec.json", "id": id, "trial": f"{id}theopoula0-0"}


@contextmanager
def untrained(home):
    """The service without Ray, so that what is submitted stays queued."""
    service = stored.open_home(home)
    with serve(service.settings, socket.create_server(("127.0.0.1", 0)), train=False) as running:
        yield service, running


def routes(size):
    """A route's first answer after a change, and its usual one."""

    def call(method, route, values=None, label=None, times=1, **options):
        replies, path = [], route.replace(":path", "").format(**names | (values or {}))
        seconds = [timed(lambda: replies.append(http.request(method, path, **options))) for _ in range(times)]
        assert not replies[0].is_error, (path, replies[0].text)
        cells = results[f"{method} {label or route}"]
        cells[f"{size}, first"] = seconds[0]
        if times > 1:
            cells[f"{size}, again"] = median(seconds[1:])
        untimed.discard((method, route.partition("?")[0]))
        return replies[0]

    def read(route, values=None, label=None):
        with service.database.transaction(write=True) as db:  # a change, so that no verdict is kept
            experiments.change(db, names["id"], revision=tables.experiments.c.revision + 1)
        call("GET", route, values, label, times=2 if "table=trials" in route else 4)

    with filled(size) as (environment, names):
        with untrained(names["home"]) as (service, running):
            http = httpx.Client(base_url=running.url, headers=_bearer(running.token), timeout=None)
            names |= {"key": "one", "name": "all", "format": "svg", "token": running.token, "path": ""}
            every = [
                (m, r.path) for r in iter_route_contexts(create_app(service).routes) for m in _methods(r)
            ]
            untimed = set(every)
            for route in [path for method, path in every if method == "GET" and path not in NEED_RAY]:
                if "/figures/" in route:
                    for name in [name for name in FIGURES if name != "trajectories"]:
                        read(route, {"name": name}, route.replace("{name}.{format}", f"{name}.svg"))
                elif not route.startswith("/job/"):
                    own = {"/api/v1/trials": {"id": names["trial"]}, "/static": {"name": "theotune.css"}}
                    values = next((own[start] for start in own if route.startswith(start)), None)
                    for query in VARIANTS.get(route, [""]):
                        read(route + query, values)
            _write(call, service, names)
        with warm_service(environment | {"THEOTUNE_STANDBY": "0"}, quiet=False) as (client, _):
            http = httpx.Client(base_url=client.url, headers=_bearer(client.token), timeout=None)
            for route in NEED_RAY:
                call("GET", route, times=4)
    assert not untimed, f"These routes were not timed: {untimed}"


def _write(call, service, names):
    """The routes that change something: a user's, then a job's on the stored experiment."""
    spec, code = names["spec"].read_bytes(), BytesIO()
    with zipfile.ZipFile(code, "w") as archive:
        archive.writestr("module.py", spec)
    call("POST", "/api/v1/check", content=spec, times=4)
    uploaded = call("POST", "/api/v1/code", content=code.getvalue(), times=4).json()["id"]
    call("POST", "/api/v1/tokens?name=guest")
    call("DELETE", "/api/v1/tokens/{name:path}", {"name": "guest"})
    call("POST", "/api/v1/experiments", content=spec, times=4)

    with service.database.transaction(write=True) as db:
        experiments.change(db, names["id"], state="running", code=uploaded)
        login = {"code": attempts.create(db, names["id"], 1, 0, 1)[1], "credential": "job"}
    job = partial(call, headers=_bearer("job"), times=4)
    job("POST", "/job/login", json=login)
    for route in ("/job/assignment?wait=false", "/job/orders", "/job/code"):
        job("GET", route)
    job("PUT", "/job/facts", json=stored.FACTS)
    wanted = [
        {"optimizer": "adam", "setting": n, "params": {}, "seed": 0, "phase": "confirm"} for n in range(60)
    ]
    ids = [trial["id"] for trial in job("POST", "/job/trials", json=wanted).json()]
    updates = [{"id": id, "state": "running", "epochs": stored.curve()[:3]} for id in ids]
    job("POST", "/job/report", json={"updates": updates})
    file = {"values": {"id": ids[0], "epoch": 3}}
    job("PUT", "/job/trials/{id}/checkpoints/{epoch}", content=bytes(10**6), **file)
    job("GET", "/job/trials/{id}/checkpoints/{epoch}", **file)
    job("PUT", "/job/trials/{id}/model", content=bytes(10**6), **file)

    for action in ("pause", "resume", "cancel"):
        call("POST", f"/api/v1/experiments/{{id}}/{action}")
    call("DELETE", "/api/v1/experiments/{id}")
    with service.database.transaction(write=True) as db:
        for experiment in experiments.active(db):
            experiments.remove(db, experiments.move(db, experiment.id, "cancelled").id)


def commands(size):
    """Each command once, whole: on a running service, and with none."""

    def run(command, column, **settings):
        arguments, done = [THEOTUNE, *shlex.split(command.format(**names))], []
        options = {"env": environment | settings, "capture_output": True, "text": True, "check": True}
        seconds = timed(lambda: done.append(subprocess.run(arguments, **options)))
        results[f"theotune {command.partition(' -o')[0]}"][f"{size}, {column}"] = seconds
        if command.startswith("submit"):
            names["new"] = done[0].stdout.strip()

    assert {command.split()[0] for command in COMMANDS} | {"run", "serve"} >= set(cli.commands)
    with filled(size) as (environment, names):
        with untrained(names["home"]) as (_, running):
            for command in COMMANDS:
                run(command, "served", THEOTUNE_URL=running.url, THEOTUNE_TOKEN=running.token)
        for command in COMMANDS:
            if not command.startswith("resume"):  # with no service it trains, as `run` does
                run(command, "alone")
        run("run toy --fresh", "alone")
        with warm_service(environment):
            run("run toy --fresh", "served")
        results["theotune serve, until ready and stopped"][f"{size}, alone"] = timed(
            lambda: _serve_briefly(environment)
        )


def _serve_briefly(environment):
    with warm_service(environment, quiet=False):
        pass


def samplers(size):
    """The job's own time for each setting of a whole search, with scores made up in place of training."""

    def declare(wanted):
        return [TrialRecord(id=f"{trial.setting}", **vars(trial)) for trial in wanted]

    def search(spec):
        facts = TaskFacts(**stored.FACTS | {"cheap": False})
        for stage in Procedure(spec, facts, declare, lambda _: None, lambda _: None).stages():
            for trial in stage.trials:
                score = -abs(trial.params["lr"] - 0.01) - abs(trial.params["momentum"] - 0.9)
                if stage.until < spec.task.epochs:
                    trial.probes[stage.until] = score
                else:
                    trial.state, trial.validation = "completed", score

    def spec(sampler, pruner, count):
        space = {"lr": {"min": 1e-4, "max": 1, "log": True}, "momentum": {"min": 0, "max": 0.99}}
        if sampler == "grid":
            space = {"lr": [0.99**n for n in range(count // 5)], "momentum": [0, 0.5, 0.8, 0.9, 0.99]}
        options = {"sampler": sampler, "pruner": pruner, "trials": count}
        return resolve({"task": "cifar10/cnn", "optimizers": {"sgd": space}, "search": options})

    for sampler, large in SAMPLERS.items():
        search(spec(sampler, "none", 5))  # loads its libraries
        threadpool_limits(1)  # as Ray does for a job
        for pruner in ("none", "auto", "hyperband"):
            count = large if size == "large" else 15
            seconds = timed(partial(search, spec(sampler, pruner, count)))
            results[f"{sampler}, pruner {pruner}: 15 or {large:,} settings"][size] = seconds / count


def _methods(route):
    """Of the methods that pass to MLflow alike, GET stands for all."""
    methods = getattr(route, "methods", None) or []
    return ["GET"] if "GET" in methods else list(methods)


def _bearer(token):
    return {"Authorization": f"Bearer {token}"}


def _print_table(title):
    columns = list(dict.fromkeys(column for cells in results.values() for column in cells))
    width = max(map(len, results))
    print(f"\n{title + ', ms':{width}}", *(f"{column:>14}" for column in columns))
    for name, cells in results.items():
        print(f"{name:{width}}", *(f"{1000 * cells[c]:14,.1f}" if c in cells else " " * 14 for c in columns))
    results.clear()


if __name__ == "__main__":
    parts = {part.__name__: part for part in (routes, commands, samplers)}
    for name in sys.argv[1:] or parts:
        for size in SIZES:
            parts[name](size)
        _print_table(name)
