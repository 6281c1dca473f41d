"""The paper's own results, offered only beside a run that repeats the paper's experiment.

The figures are from Tables 2 to 4 of "Polygonal Unadjusted Langevin Algorithms: Creating stable and
efficient adaptive algorithms for neural networks": means and deviations of three runs on the test set.
"""

from dataclasses import dataclass, field

from pydantic import BaseModel

from theotune_spaces.messages import TaskFacts
from theotune_spaces.optimizers import OPTIMIZERS, split_setting
from theotune_spaces.spec import INFINITY, Params, Range, Spec, TaskSpec, Value
from theotune_spaces.tasks import TASKS

_CIFAR = [f"cifar{classes}/{net}" for classes in (10, 100) for net in ("vgg11", "resnet34", "densenet121")]
_CIFAR_EPOCHS, _CIFAR_DROP, _PTB_EPOCHS = 500, 150, 750

# Accuracy in percent, in the order of _CIFAR, then its deviations.
_TABLE_2 = {
    "theopoula": ((92.10, 95.43, 95.66, 70.31, 77.53, 79.90), (0.0231, 0.095, 0.066, 0.117, 0.144, 0.133)),
    "adabelief": ((92.17, 95.29, 95.58, 69.50, 77.33, 79.12), (0.035, 0.196, 0.095, 0.111, 0.172, 0.382)),
    "adam": ((90.79, 93.11, 93.21, 67.30, 73.02, 74.03), (0.075, 0.184, 0.240, 0.137, 0.231, 0.334)),
    "adamp": ((91.68, 95.18, 95.17, 69.41, 76.14, 77.58), (0.162, 0.116, 0.079, 0.297, 0.347, 0.091)),
    "adabound": ((91.81, 94.83, 95.05, 68.61, 76.27, 77.56), (0.272, 0.131, 0.176, 0.312, 0.256, 0.120)),
    "amsgrad": ((91.24, 93.76, 93.74, 67.71, 73.51, 74.50), (0.115, 0.108, 0.236, 0.291, 0.692, 0.416)),
    "rmsprop": ((90.82, 93.06, 92.89, 65.45, 71.79, 71.75), (0.201, 0.120, 0.310, 0.394, 0.287, 0.632)),
    "sgd": ((90.73, 94.61, 94.46, 67.78, 77.16, 78.95), (0.090, 0.280, 0.159, 0.320, 0.214, 0.312)),
}
_TABLE_4 = (91.48, 94.93, 95.26, 68.11, 75.91, 77.99)
# Perplexity and its deviation, with 1, 2 and 3 layers.
_TABLE_3 = {
    "theopoula": ((82.75, 0.209), (67.15, 0.126), (61.07, 0.161)),
    "asgd": ((82.85, 0.308), (67.53, 0.171), (61.60, 0.094)),
    "adabelief": ((84.46, 0.272), (67.34, 0.496), (61.52, 0.302)),
}


class Published(BaseModel):
    score: float
    """In our units: accuracy is a fraction."""
    std: float | None
    source: str
    note: str | None
    """How this run's length differs from the paper's."""


@dataclass(frozen=True)
class _Result:
    score: float
    std: float | None
    source: str
    best: Params = field(default_factory=dict)
    """Where its setting departs from the optimizer's reference and the task's recipe."""
    searched: dict[str, list[Value]] = field(default_factory=dict)


def published(spec: Spec, facts: TaskFacts, label: str) -> Published | None:
    """The paper's figure for an entry that runs the paper's setting, and none that the paper did not try."""
    task, use = spec.task, spec.optimizers[label].use
    if not facts.official:
        return None
    if task.name in _CIFAR and task.protocol == "paper":
        results, epochs = _cifar_results(task, use), _CIFAR_EPOCHS
    elif task.name.startswith("ptb/") and task.name in TASKS:
        results, epochs = _ptb_results(int(task.name[-1]), use), _PTB_EPOCHS
    else:
        return None
    for result in results:
        if _repeats(spec, label, result):
            note = f"The paper trains for {epochs} epochs, this run for {task.epochs}."
            return Published(
                score=result.score,
                std=result.std,
                source=result.source,
                note=None if task.epochs == epochs else note,
            )
    return None


def _cifar_results(task: TaskSpec, use: str) -> list[_Result]:
    if use not in _TABLE_2:
        return []
    column = _CIFAR.index(task.name)
    score, std = (round(row[column] / 100, 6) for row in _TABLE_2[use])
    # The drop may come at the paper's epoch, or at the recipe's share of a run of any length.
    drop: Params = {"decay_at": task.decay_at} if round(task.decay_at * task.epochs) == _CIFAR_DROP else {}
    if use != "theopoula":
        return [_Result(score, std, "Table 2", drop)]
    return [
        _Result(score, std, "Table 2", drop, OPTIMIZERS[use].default_space),
        _Result(round(_TABLE_4[column] / 100, 6), None, "Table 4", drop | {"eps": INFINITY}),
    ]


def _ptb_results(layers: int, use: str) -> list[_Result]:
    if use not in _TABLE_3:
        return []
    score, std = _TABLE_3[use][layers - 1]
    if use == "adabelief":
        lr, eps = (1e-3, 1e-16) if layers == 1 else (1e-2, 1e-12)
        decays: dict[str, list[Value]] = {"decay_factor": [0.1, 0.5], "patience": [5, 10, 20]}
        return [_Result(score, std, "Table 3", {"lr": lr, "eps": eps, "schedule": "plateau"}, decays)]
    best: Params = {"lr": 10 if layers == 1 else 30}
    if use == "theopoula":
        best |= {"eps": 100, "beta": 1e10, "averaging": "patience"}
    return [_Result(score, std, "Table 3", best)]


def _repeats(spec: Spec, label: str, result: _Result) -> bool:
    entry = spec.optimizers[label]
    recipe = TaskSpec(name=spec.task.name, **TASKS[spec.task.name].recipe)
    ours = _in_full(entry.use, {}, spec.task) | entry.space
    for name, best in _in_full(entry.use, result.best, recipe).items():
        domain = ours[name]
        if isinstance(domain, Range):
            return False
        values = domain if isinstance(domain, list) else [domain]
        if best not in values or any(value not in result.searched.get(name, [best]) for value in values):
            return False
    return spec.task.batch_size == recipe.batch_size


def _in_full(use: str, params: Params, task: TaskSpec) -> Params:
    own, training = split_setting(use, params, task)
    return own | training.model_dump()
