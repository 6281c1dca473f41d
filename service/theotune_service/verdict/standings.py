"""Loads trials from storage and keeps the verdicts on them until their experiments change."""

from theotune_service.records import Experiment, Trial
from theotune_service.storage import trials
from theotune_service.storage.database import Database
from theotune_service.verdict.leaderboard import Leaderboard, leaderboard
from theotune_service.verdict.memo import Memo


class Standings:
    """Results are shared between callers, who must not change them."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._boards = Memo[Leaderboard](size=256)

    def of_experiment(self, experiment: Experiment) -> Leaderboard:
        return self._boards.get(
            experiment.id, experiment.revision, lambda: leaderboard(experiment, self._trials(experiment))
        )

    def _trials(self, experiment: Experiment) -> list[Trial]:
        with self._database.transaction() as db:
            return trials.of_experiment(db, experiment.id)
