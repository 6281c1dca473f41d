"""Times the service itself: how soon it starts work, how fast it answers many clients, and how it scales.

python benchmarks/service.py [start] [load] [scale]
"""

import http.client
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median, quantiles

from embedded import empty_home, finish, settle, timed, warm_service
from stored import fill

CLIENTS = 20


def start():
    """From POST until the first epoch can be read."""

    def first_epoch():
        ids.append(client.submit("digits")["id"])
        while not client.experiment(ids[-1])["progress"]["epochs_spent"]:
            time.sleep(0.02)

    ids, seconds = [], []
    with empty_home() as environment, warm_service(environment) as (client, _):
        for _ in range(3):
            seconds.append(timed(first_epoch))
            client.cancel(ids[-1])
            settle()
    print(f"POST to first epoch: {median(seconds):.2f} s")


def load():
    """100,000 trials stored, as many experiments and as one. Each client asks again as soon as it can."""
    for count, seeds in ((100, 1), (1, 100)):
        with empty_home() as environment:
            ids = fill(Path(environment["THEOTUNE_HOME"]), count, 250, seeds)
            with warm_service(environment) as (client, _):
                print(f"{count} × {1000 * seeds:,} trials")
                for path in ("/api/v1/experiments/{}/leaderboard", "/api/v1/experiments/{}/trials"):
                    first = median(_get(client, [path.format(id) for id in ids]))
                    batches = [[path.format(id) for id in random.choices(ids, k=50)] for _ in range(CLIENTS)]
                    with ThreadPoolExecutor(CLIENTS) as pool:
                        seconds = [
                            one for each in pool.map(_get, [client] * CLIENTS, batches) for one in each
                        ]
                    p95 = quantiles(seconds, n=20)[-1]
                    print(
                        f"  {path}: first {1000 * first:.0f} ms; p95 of {CLIENTS} clients {1000 * p95:.0f} ms"
                    )


def scale():
    """Trials that cost next to nothing, so that what is left is the service's and the job's own cost."""
    results = []
    for count in (500, 5000):
        rates = [10 ** (-1 - 3 * n / count) for n in range(count)]
        spec = {"task": {"name": "toy", "epochs": 2}, "optimizers": {"adam": {"lr": rates}}, "confirm": 0}
        with empty_home() as environment, warm_service(environment) as (client, process):
            job = next(
                p for p in process.children(recursive=True) if "theotune_workers.search.entry" in p.cmdline()
            )
            began, memory = time.perf_counter(), 0
            id = client.submit(spec)["id"]
            while client.experiment(id)["state"] in ("queued", "running"):
                memory = max(memory, job.memory_info().rss if job.is_running() else 0)
                time.sleep(0.2)
            finish(client, id)
            results.append((1000 * (time.perf_counter() - began) / count, memory / 2**20))
            print(f"{count:,} trials: {results[-1][0]:.1f} ms each with MLflow; job {results[-1][1]:.0f} MiB")
    print(
        "5,000 against 500: time per trial {:.2f}×, memory {:.2f}×".format(
            *(b / a for a, b in zip(*results, strict=True))
        )
    )


def _get(client, paths):
    """The seconds of each request, through the leanest client there is: it shares the cores."""
    connection = http.client.HTTPConnection(client.url.removeprefix("http://"))

    def get(path):
        connection.request("GET", path, headers={"Authorization": f"Bearer {client.token}"})
        reply = connection.getresponse()
        assert reply.read() and reply.status == 200, path

    return [timed(lambda path=path: get(path)) for path in paths]


if __name__ == "__main__":
    parts = {part.__name__: part for part in (start, load, scale)}
    for name in sys.argv[1:] or parts:
        parts[name]()
