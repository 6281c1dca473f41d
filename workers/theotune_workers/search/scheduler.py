"""All that reaches into Ray Tune's private parts, which is why Ray's minor version is pinned."""

import time
from typing import Any

from ray import tune
from ray.exceptions import RayActorError, RayTaskError
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler

from theotune_workers.search.post_mortem import examine
from theotune_workers.search.reporter import Reporter
from theotune_workers.search.searcher import PackSearcher

_PLACING_SECONDS = 60


class KeepWarm(FIFOScheduler):
    """Keeps a worker for each idle slot. Between two rounds Tune would keep one, and start the rest anew.

    It also tells the searcher why a worker died, and notices when Ray starts no worker at all, so that the
    experiment does not wait in silence.
    """

    def __init__(
        self, searcher: PackSearcher, reporter: Reporter, resources: tune.PlacementGroupFactory
    ) -> None:
        super().__init__()
        self._searcher, self._reporter, self._resources = searcher, reporter, resources
        self._placed_at: float | None = None
        self._kept = 0
        self._cache: Any = None

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        if self._cache is None:
            self._attach(tune_controller._tune_controller)
        self._keep(self._searcher.idle_slots)
        states = {trial.status for trial in tune_controller.get_live_trials()}
        if states != {Trial.PENDING} or self._placed_at is None:
            self._placed_at = time.monotonic()
        self._reporter.unplaced = time.monotonic() - self._placed_at > _PLACING_SECONDS
        return super().choose_trial_to_run(tune_controller)

    def on_trial_complete(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> None:
        self._placed_at = None  # the wait for an assignment or a round, which may follow, does not count
        self._keep(self._searcher.idle_slots + 1)  # the searcher has not yet heard that this one is idle

    def _attach(self, controller: Any) -> None:
        self._cache = controller._actor_cache
        self._cache._may_keep_one = False  # or a spare worker would sit on a slot that was given away
        tunes_own = controller._actor_manager._actor_task_failed

        def task_failed(tracked_actor_task: Any, exception: Exception) -> None:
            trial = controller._actor_to_trial.get(tracked_actor_task._tracked_actor)
            worker = trial and self._searcher.whereabouts.get(trial.trial_id)
            if worker:
                self._searcher.faults[trial.trial_id] = examine(exception, worker)
            # Tune would end the whole job for any other error, such as that of Ray's memory monitor.
            if not isinstance(exception, RayActorError | RayTaskError):
                exception = RayActorError(error_msg=str(exception))
            if trial:
                trial._default_result_or_future = None  # reading it would raise that error once more
            controller._print_trial_errors = not worker  # else the searcher says it better
            tunes_own(tracked_actor_task, exception)
            controller._print_trial_errors = True

        controller._actor_manager._actor_task_failed = task_failed

    def _keep(self, workers: int) -> None:
        self._cache.increase_max(self._resources, workers - self._kept)
        self._kept = workers
