"""Loads trials from storage, and keeps the verdicts on them until their experiments change."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from threading import Condition
from typing import Any

from cachetools import LRUCache, cached
from sqlalchemy import select

from theotune_service.errors import NotFound
from theotune_service.records import Experiment, Trial
from theotune_service.storage import experiments, tables, trials
from theotune_service.storage.database import Database
from theotune_service.verdict.analysis import Analysis, Curves, analyse
from theotune_service.verdict.comparisons import Comparison, PooledLeaderboard, describe, pool
from theotune_service.verdict.groups import Group, tabulate
from theotune_service.verdict.leaderboard import Leaderboard, entrants_of, leaderboard
from theotune_service.verdict.searches import Tried, tried_settings
from theotune_spaces import limits

Versions = tuple[tuple[str, int, str, int], ...]
"""Experiments' ids, numbers, states and revisions. Both numbers are 0 unless it has succeeded."""

_TRAJECTORIES = 8  # settings drawn for each optimizer on the toy problem


@dataclass(frozen=True)
class Findings:
    """All that the figures and the report show of one experiment."""

    experiment: Experiment
    board: Leaderboard
    analysis: Analysis
    tried: dict[str, list[Tried]]
    trajectories: list[Trial]
    """On the toy problem, the first seed's search trials, whether they diverged or not."""
    curves: Curves


class Standings:
    """Clients that ask together wait for one computation, and share its result: none may change it."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._boards, self._findings = _memo(size=512), _memo(size=8)

    def of_experiment(self, experiment: Experiment) -> Leaderboard:
        version = experiment.id, experiment.revision
        return self._boards(version, lambda: leaderboard(experiment, self._trials(experiment.id)))

    def findings(self, experiment: Experiment) -> Findings:
        return self._findings((experiment.id, experiment.revision), lambda: self._find(experiment))

    def comparisons(self) -> list[Comparison]:
        """Every set of comparable experiments, the one with the newest experiment first."""
        sets = self._versions(tables.experiments.c.comparison.is_not(None))
        newest = sorted(sets.items(), key=lambda item: item[1][-1][1], reverse=True)
        return [self._described(key, versions) for key, versions in newest]

    def of_comparison(self, key: str) -> PooledLeaderboard:
        sets = self._versions(tables.experiments.c.comparison == key)
        if not sets:
            raise NotFound(f"There is no leaderboard {key[:70]!r}.")
        return self._pooled(key, sets[key])

    def of_group(self, name: str) -> Group:
        sets = self._versions(tables.experiments.c.group_name == name)
        if not sets:
            raise NotFound(f"There is no group {name[: limits.TEXT_CHARACTERS]!r}.")
        return tabulate(name, [self._pooled(key, versions) for key, versions in sets.items() if key])

    def _find(self, experiment: Experiment) -> Findings:
        every = self._trials(experiment.id)
        board, entrants = leaderboard(experiment, every), entrants_of(experiment, every)
        tried = {e.label: tried_settings(e, board.direction or "maximize") for e in entrants}
        trajectories = [
            trial
            for trial in (every if experiment.spec.task.name == "toy" else [])
            if trial.phase == "search"
            and trial.seed == experiment.spec.seed
            and trial.setting < _TRAJECTORIES
        ]
        shown = [id for row in board.rows for id in row.trial_ids] + [trial.id for trial in trajectories]
        with self._database.transaction() as db:
            curves = trials.curves(db, shown)
        return Findings(
            experiment, board, analyse(experiment, board, tried, curves), tried, trajectories, curves
        )

    def _described(self, key: str, versions: Versions) -> Comparison:
        return self._boards(("described", versions), lambda: describe(key, self._experiments(versions)))

    def _pooled(self, key: str, versions: Versions) -> PooledLeaderboard:
        def compute() -> PooledLeaderboard:
            found = self._experiments(versions)
            return pool(key, found, {e.id: self._trials(e.id) for e in found if e.state == "succeeded"})

        return self._boards(("pooled", versions), compute)

    def _versions(self, condition: Any) -> dict[str, Versions]:
        """For each comparison, the experiments that succeeded, oldest first, or else one to describe it."""
        column = tables.experiments.c
        query = select(column.comparison, column.id, column.number, column.state, column.revision)
        sets = defaultdict(list)
        with self._database.transaction() as db:
            for row in db.execute(query.where(condition).order_by(column.number)):
                sets[row.comparison].append(row)
        return {
            key: tuple((r.id, r.number, r.state, r.revision) for r in rows if r.state == "succeeded")
            or ((rows[0].id, 0, rows[0].state, 0),)
            for key, rows in sets.items()
        }

    def _experiments(self, versions: Versions) -> list[Experiment]:
        with self._database.transaction() as db:
            return [experiments.get(db, id) for id, *_ in versions]

    def _trials(self, experiment_id: str) -> list[Trial]:
        with self._database.transaction() as db:
            return trials.of_experiment(db, experiment_id)


def _memo(size: int) -> Callable[[Hashable, Callable[[], Any]], Any]:
    """A function of a key and a computation, which runs the computation once for each key."""
    return cached(LRUCache(size), key=lambda key, _: key, condition=Condition())(lambda _, compute: compute())
