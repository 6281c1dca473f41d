"""When two experiments are comparable, and when two trials are the same trial."""

import hashlib
import json
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

from theotune_service.records import Experiment
from theotune_spaces.messages import UNKNOWN_SOFTWARE, TaskFacts, TrialIdentity
from theotune_spaces.optimizers import OPTIMIZERS, split_setting
from theotune_spaces.spec import Training, is_own


def trial_id(experiment_id: str, trial: TrialIdentity) -> str:
    """The same for every attempt, so a job that starts again finds its trials instead of doubling them."""
    return _hash([experiment_id, trial.optimizer, trial.setting, trial.seed, trial.phase])[:16]


class Upload(NamedTuple):
    modules: frozenset[str] = frozenset()
    data: tuple[tuple[str, int, int], ...] = ()
    """The name, size and checksum of each file that is no module. Code may read any of them at any time."""

    @classmethod
    def of(cls, archive: Path) -> "Upload":
        with zipfile.ZipFile(archive) as code:
            files = code.infolist()
        return cls(
            frozenset(file.filename.split("/")[0].removesuffix(".py") for file in files),
            tuple(sorted((f.filename, f.file_size, f.CRC) for f in files if not f.filename.endswith(".py"))),
        )


def comparison_key(experiment: Experiment, facts: TaskFacts, upload: Upload) -> str:
    """Equal for experiments with the same task, recipe, data and protocol. Its form never changes."""
    task = experiment.spec.task
    recipe = task.model_dump(exclude={"target", "precision"})
    code = "built-in"
    if is_own(task.name):
        uploaded = task.name.split(":")[0].split(".")[0] in upload.modules
        code = _hash([experiment.code, experiment.spec.requirements]) if uploaded else experiment.id
    return _hash([recipe, facts.fingerprint, facts.precision, facts.metric, code])[:12]


def variant_key(key: str, experiment: Experiment, facts: TaskFacts) -> str:
    """Tells apart the tasks that one upload builds, say from an environment variable or a file of weights."""
    validation_loss = _rounded(facts.untrained[1:2], 2)  # the only figure that a GPU and a CPU agree on
    return _hash([key, facts.built or experiment.id, validation_loss])[:12]


def reuse_key(experiment: Experiment, upload: Upload, trial: TrialIdentity) -> str | None:
    """A hash of all that decides a trial's result, or None where some of that is out of our sight."""
    spec, facts = experiment.spec, experiment.facts
    if facts is None or facts.software == UNKNOWN_SOFTWARE or (is_own(spec.task.name) and not facts.built):
        return None
    use = spec.optimizers[trial.optimizer].use
    known = OPTIMIZERS.get(use)
    code = [known.implementation, known.arguments] if known else facts.optimizers.get(trial.optimizer)
    own, training = split_setting(use, trial.params, spec.task)
    if code is None or (not known and any(_may_name_a_file(value) for value in own.values())):
        return None
    return _hash(
        [
            spec.task.model_dump(exclude={"target", "precision", *Training.model_fields}),
            facts.model_dump(include={"fingerprint", "software", "device", "precision", "metric", "built"}),
            _rounded(facts.untrained, 4),
            (upload.data, spec.requirements) if is_own(spec.task.name) or not known else (),
            code,
            own,
            training.model_dump(),
            trial.seed,
            trial.phase,
        ]
    )


def _may_name_a_file(value: object) -> bool:
    return isinstance(value, str) and not is_own(value) and ("/" in value or "." in value)


def _rounded(figures: list[float | None], digits: int) -> list[str]:
    return [f"{figure or 0:.{digits}g}" for figure in figures]


def _hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
