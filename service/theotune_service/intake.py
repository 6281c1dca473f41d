"""Storing what a job sends: the task's facts, the trials that it wants, and their progress.

Every function may be called twice with the same message, as a job repeats whatever went unanswered.
"""

import math
from collections.abc import Iterator

from sqlalchemy import Connection

from theotune_service import identity
from theotune_service.errors import Conflict
from theotune_service.records import Experiment, Trial
from theotune_service.storage import experiments, logs, trials
from theotune_service.storage.files import Files
from theotune_spaces.messages import (
    FINISHED,
    UNKNOWN_SOFTWARE,
    Outcome,
    TaskFacts,
    TrialIdentity,
    TrialUpdate,
)
from theotune_spaces.spec import is_own


def record_facts(db: Connection, files: Files, experiment: Experiment, facts: TaskFacts) -> None:
    if experiment.facts:
        facts = _reconciled(experiment.facts, facts, list(experiment.spec.optimizers))
        if (facts.software, facts.optimizers) != (experiment.facts.software, experiment.facts.optimizers):
            trials.bar_from_reuse(db, experiment.id)
    key = _comparison(db, experiment, facts, _upload(files, experiment))
    experiments.change(db, experiment.id, facts=facts.model_dump(), comparison=key)
    experiments.recount(db, experiment.id)


def _reconciled(first: TaskFacts, now: TaskFacts, labels: list[str]) -> TaskFacts:
    """A later worker's facts, without what it and the first disagree on. Refuses another task."""
    for cause, name in _differences(first, now):
        raise Conflict(
            f"A worker's {cause} differs from the one that this experiment began with "
            f"({name} {getattr(now, name)} against {getattr(first, name)}). "
            "Make it the same on every node, with the same environment variables and files, then resume."
        )
    # Upgraded in mid-search, or nodes differ: from now on nobody can say what trained a trial.
    same = (first.software, first.built) == (now.software, now.built)
    others = [label for label, code in now.optimizers.items() if code != first.optimizers.get(label, "")]
    return now.model_copy(
        update={
            "method": first.method,
            "software": now.software if same else UNKNOWN_SOFTWARE,
            "built": now.built if now.built == first.built else None,
            "optimizers": now.optimizers | dict.fromkeys(others),
            "changed": [
                label for label in labels if now.built != first.built or label in (*first.changed, *others)
            ],
        }
    )


def _differences(first: TaskFacts, now: TaskFacts) -> Iterator[tuple[str, str]]:
    """What a worker has built differently, and the fact that shows it."""
    causes = {"fingerprint": "data", "precision": "precision", "parameters": "model", "direction": "metric"}
    for name, cause in (causes | {"metric": "metric"}).items():
        if getattr(first, name) != getattr(now, name):
            yield cause, name
    tolerance = 2e-2 if now.device == "cuda" or now.precision == "bfloat16" else 1e-4
    losses = zip(first.untrained[:2], now.untrained[:2], strict=False)
    if not all(math.isclose(one or 0, other or 0, rel_tol=tolerance, abs_tol=1e-6) for one, other in losses):
        yield "model or loss", "untrained"
    for label, move in first.moves.items():
        if not math.isclose(move, now.moves.get(label, move), rel_tol=2e-2):  # some step in bfloat16
            yield f"optimizer {label}", "moves"


def _comparison(db: Connection, experiment: Experiment, facts: TaskFacts, upload: identity.Upload) -> str:
    """The task's key, unless that already stands for another model that the same upload built."""
    key = identity.comparison_key(experiment, facts, upload)
    if facts.method == 1 or not is_own(experiment.spec.task.name):
        return key

    def newest(comparison: str) -> Experiment | None:
        found, _ = experiments.page(db, 2, comparison=comparison)
        return next((other for other in found if other.id != experiment.id), None)

    variant, holder = identity.variant_key(key, experiment, facts), newest(key)
    if holder and holder.facts and holder.facts.method > 1:
        return key if identity.variant_key(key, holder, holder.facts) == variant else variant
    return variant if newest(variant) else key


def declare(db: Connection, files: Files, experiment: Experiment, wanted: list[TrialIdentity]) -> list[Trial]:
    """The stored trial for each one wanted. A new one takes over the result of its twin, if it has one."""
    ids = [identity.trial_id(experiment.id, trial) for trial in wanted]
    stored = trials.by_id(db, ids)
    upload = _upload(files, experiment)
    new = [
        (
            Trial(id=id, experiment_id=experiment.id, **vars(trial)),
            identity.reuse_key(experiment, upload, trial),
        )
        for id, trial in zip(ids, wanted, strict=True)
        if id not in stored
    ]
    twins = trials.twins(db, [key for _, key in new if key]) if experiment.spec.reuse else {}
    for trial, key in new:
        if key in twins:
            _take_over(files, trial, twins[key])
        stored[trial.id] = trial
    with experiments.counting(db, experiment, [trial.id for trial, _ in new]):
        trials.add(db, new)
    return [stored[id] for id in ids]


def record_updates(db: Connection, experiment: Experiment, updates: list[TrialUpdate]) -> list[Trial]:
    """Stores the updates, and returns the trials that they finished."""
    if not updates:
        return []
    with experiments.counting(db, experiment, list({news.id for news in updates})):
        accepted = trials.apply(db, experiment.id, updates)
    finished = list(trials.by_id(db, [news.id for news in accepted if news.state in FINISHED]).values())
    for trial in finished:
        if trial.error:
            logs.note(
                db,
                experiment.id,
                f"Trial {trial.id} of {trial.optimizer} {trial.state} with an error:\n{trial.error}",
            )
    if finished:
        experiments.change(db, experiment.id, losses=0)
    return finished


def _take_over(files: Files, trial: Trial, twin: Trial) -> None:
    for name in Outcome.model_fields:
        setattr(trial, name, getattr(twin, name))
    trial.reused_from = twin.id
    if twin.state == "pruned":
        # Its probes are what is reused. Among new rivals it may survive, and is trained then.
        trial.state = "queued"
    if twin.has_model and files.model(twin).exists():
        files.share(files.model(twin), files.model(trial))
        trial.has_model = True


def _upload(files: Files, experiment: Experiment) -> identity.Upload:
    return identity.Upload.of(files.code(experiment.code)) if experiment.code else identity.Upload()
