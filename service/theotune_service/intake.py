"""Storing what a job sends: the task's facts, the trials that it wants, and their progress.

Every function may be called twice with the same message, as a job repeats whatever went unanswered.
"""

from sqlalchemy import Connection

from theotune_service import identity
from theotune_service.errors import Conflict
from theotune_service.records import Experiment, Trial
from theotune_service.storage import experiments, logs, trials
from theotune_service.storage.files import Files
from theotune_spaces.messages import FINISHED, Outcome, TaskFacts, TrialIdentity, TrialUpdate


def record_facts(db: Connection, files: Files, experiment: Experiment, facts: TaskFacts) -> None:
    for name, cause in (("fingerprint", "data"), ("precision", "precision")):
        if experiment.facts and getattr(experiment.facts, name) != getattr(facts, name):
            raise Conflict(
                f"A worker's {cause} differs from the one that this experiment began with "
                f"({getattr(facts, name)} against {getattr(experiment.facts, name)}). "
                "Make it the same on every node, then resume."
            )
    if experiment.facts and experiment.facts.software != facts.software:
        # Upgraded in mid-search, or nodes differ: from now on nobody can say what trained a trial.
        facts.software = identity.MIXED_SOFTWARE
        trials.bar_from_reuse(db, experiment.id)
    key = identity.comparison_key(experiment, facts, _uploaded(files, experiment))
    experiments.change(db, experiment.id, facts=facts.model_dump(), comparison=key)
    experiments.recount(db, experiment.id)


def declare(db: Connection, files: Files, experiment: Experiment, wanted: list[TrialIdentity]) -> list[Trial]:
    """The stored trial for each one wanted. A new one takes over the result of its twin, if it has one."""
    ids = [identity.trial_id(experiment.id, trial) for trial in wanted]
    stored = trials.by_id(db, ids)
    uploaded = _uploaded(files, experiment)
    new = [
        (
            Trial(id=id, experiment_id=experiment.id, **vars(trial)),
            identity.reuse_key(experiment, uploaded, trial),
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
            logs.note(db, experiment.id, f"Trial {trial.id} of {trial.optimizer} failed:\n{trial.error}")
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


def _uploaded(files: Files, experiment: Experiment) -> set[str]:
    return identity.uploaded_modules(files.code(experiment.code)) if experiment.code else set()
