"""A Ray Tune worker. It outlives its errands, so torch and the data are loaded once."""

import logging
import os
import socket
from collections.abc import Iterator
from typing import Any

from ray import tune

from theotune_workers.search.errands import Answer, Errand
from theotune_workers.search.link import Link


class Worker(tune.Trainable):
    def setup(self, config: dict[str, Any], url: str, credential: str, cpus: int, gpus: float) -> None:  # type: ignore[override]
        logging.getLogger("ray.tune").setLevel(logging.ERROR)
        if home := os.environ.get("THEOTUNE_USER_HOME"):
            os.environ["HOME"] = home  # the embedded Ray runs with a HOME of its own
        from theotune_workers.search.bench import Bench  # here, so that the job itself never loads torch

        self._bench = Bench(Link(url, credential), cpus, gpus)
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._answers: Iterator[Answer] = self._bench.run(Errand.model_validate_json(new_config["errand"]))
        return True

    def step(self) -> dict[str, Any]:
        answer = next(self._answers)
        for update in answer.updates:
            update.node = socket.gethostname()
        if answer.done:
            self._answers = iter(())  # frees the pack's memory
        return {"done": answer.done, "answer": answer.model_dump_json()}
