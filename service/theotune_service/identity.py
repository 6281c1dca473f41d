"""When two experiments are comparable, and when two trials are the same trial."""

import hashlib
import json
import zipfile
from pathlib import Path
from typing import Any

from theotune_service.records import Experiment
from theotune_spaces.messages import TaskFacts, TrialIdentity
from theotune_spaces.optimizers import OPTIMIZERS, split_setting
from theotune_spaces.spec import Training, is_own

MIXED_SOFTWARE = "mixed"


def trial_id(experiment_id: str, trial: TrialIdentity) -> str:
    """The same for every attempt, so a job that starts again finds its trials instead of doubling them."""
    return _hash([experiment_id, trial.optimizer, trial.setting, trial.seed, trial.phase])[:16]


def uploaded_modules(archive: Path) -> set[str]:
    with zipfile.ZipFile(archive) as code:
        return {name.split("/")[0].removesuffix(".py") for name in code.namelist()}


def comparison_key(experiment: Experiment, facts: TaskFacts, uploaded: set[str]) -> str:
    """Equal for experiments with the same task, recipe, data and protocol."""
    task = experiment.spec.task
    recipe = task.model_dump(exclude={"target", "precision"})
    code = _version(task.name, experiment, uploaded)
    return _hash([recipe, facts.fingerprint, facts.precision, facts.metric, code or experiment.id])[:12]


def reuse_key(experiment: Experiment, uploaded: set[str], trial: TrialIdentity) -> str | None:
    """A hash of all that decides a trial's result, or None where some of that is out of our sight."""
    spec, facts = experiment.spec, experiment.facts
    use = spec.optimizers[trial.optimizer].use
    code = [_version(name, experiment, uploaded) for name in (spec.task.name, use)]
    if facts is None or facts.software == MIXED_SOFTWARE or None in code:
        return None
    own, training = split_setting(use, trial.params, spec.task)
    known = OPTIMIZERS.get(use)
    return _hash(
        [
            spec.task.model_dump(exclude={"target", "precision", *Training.model_fields}),
            facts.model_dump(include={"fingerprint", "software", "device", "precision"}),
            code,
            [known.implementation, known.arguments] if known else use,
            own,
            training.model_dump(),
            trial.seed,
            trial.phase,
        ]
    )


def _version(name: str, experiment: Experiment, uploaded: set[str]) -> str | None:
    """What stands for the code behind a name. A module installed on the workers may change unseen."""
    if not is_own(name):
        return "built-in"
    if name.split(":")[0].split(".")[0] not in uploaded:
        return None
    return _hash([experiment.code, experiment.spec.requirements])


def _hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
