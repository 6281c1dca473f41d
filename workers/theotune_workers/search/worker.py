"""A Ray Tune worker. It outlives its errands, so torch and the data are loaded once."""

import gc
import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray
from ray import tune

from theotune_workers.search.errands import Answer, Errand, Whereabouts
from theotune_workers.search.link import Link
from theotune_workers.search.watchdog import Watchdog
from theotune_workers.training.allocator import release_freed_memory

if TYPE_CHECKING:
    from theotune_workers.search.bench import Bench


class Worker(tune.Trainable):
    def setup(self, config: dict[str, Any], url: str, credential: str, cpus: int, gpus: float) -> None:  # type: ignore[override]
        logging.getLogger("ray.tune").setLevel(logging.ERROR)
        if home := os.environ.get("THEOTUNE_USER_HOME"):
            os.environ["HOME"] = home  # the embedded Ray runs with a HOME of its own
        self._link, self._cpus, self._gpus = Link(url, credential), cpus, gpus
        last_words = Path(self.logdir, "last-words")  # in Ray's session folder, and removed with it
        self._watchdog = Watchdog()
        self._watchdog.start(last_words)
        node = ray.get_runtime_context().get_node_id()
        self._whereabouts = Whereabouts(node=node, pid=os.getpid(), last_words=str(last_words))
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._answers = self._run(Errand.model_validate_json(new_config["errand"]))
        return True

    def step(self) -> dict[str, Any]:
        answer = next(self._answers)
        for update in answer.updates:
            update.node = socket.gethostname()
        if answer.done:
            self._answers = iter(())  # frees the pack's memory
            if answer.fault:
                gc.collect()  # a traceback holds the pack in a cycle
            release_freed_memory()
        return {"done": answer.done, "answer": answer.model_dump_json()}

    def _run(self, errand: Errand) -> Iterator[Answer]:
        yield Answer(done=False, whereabouts=self._whereabouts)
        with nullcontext() if errand.kind == "train" else _loading():
            yield from self._bench.run(errand)

    @cached_property
    def _bench(self) -> "Bench":
        """Not made in `setup`: Tune ends a worker that is still there once another one is idle."""
        from theotune_workers.search.bench import Bench  # here, so that the job itself never loads torch

        return Bench(self._link, self._cpus, self._gpus, self._watchdog)


@contextmanager
def _loading() -> Iterator[None]:
    """Libraries make millions of lasting objects, which the garbage collector would walk again and again."""
    usual = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
