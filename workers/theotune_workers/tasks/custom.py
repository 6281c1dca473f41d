"""`Task`: how users describe a task of their own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from torch import Tensor, nn

from theotune_spaces.messages import Direction


@dataclass(frozen=True, kw_only=True)
class Task:
    """A supervised task. Name it in a spec as `module:attribute`.

    Each of `train`, `validation` and `test` is a pair `(inputs, targets)` of tensors, arrays, DataFrames
    or lists, or a `Dataset` of such pairs.
    """

    model: Callable[[], nn.Module]
    """Makes a new model. It is called with the trial's seed already set."""
    train: Any
    validation: Any = None
    """Chooses settings and epochs. Without it, a tenth of `train` is held out."""
    test: Any = None
    """Ranks the optimizers. Without it, a tenth of `train` is held out."""
    loss: Callable[[Tensor, Tensor], Tensor] = nn.functional.cross_entropy
    """`loss(outputs, targets)`: the mean over a batch."""
    metric: Literal["accuracy", "loss"] | Callable[[Tensor, Tensor], Any] = "accuracy"
    """A function gets a whole split's outputs and targets, on the CPU, and returns a number.

    One of scikit-learn's, or one whose arguments are named like `(y_true, y_pred)`, gets the targets first.
    """
    direction: Direction | None = None
    """Whether to `maximize` or `minimize` a metric that is a function."""
    collate: Callable[[list[Any]], Any] | None = None
    """Turns a list of a Dataset's items into `(inputs, targets)`, as a DataLoader's `collate_fn` does."""
    compile: bool = False
    """Whether to use `torch.compile` on a GPU."""
    replay: bool = False
    """Promises that a step runs the same kernels for all batches of one shape, so that it can be recorded."""

    def __post_init__(self) -> None:
        if isinstance(self.model, nn.Module) or not callable(self.model):
            raise TypeError("Task: model must make a new model for each seed: pass a class or a function.")
        if not callable(self.loss) or isinstance(self.loss, type):
            raise TypeError("Task: loss must be a function of outputs and targets, such as nn.MSELoss().")
        if hasattr(self.metric, "_score_func"):
            raise TypeError(
                "Task: metric is a scorer, which needs one of scikit-learn's estimators. Pass its function, "
                'such as functools.partial(f1_score, average="macro").'
            )
        if callable(self.metric):
            if self.direction not in ("maximize", "minimize"):
                raise ValueError('Task: a metric of your own needs direction="maximize" or "minimize".')
        elif self.metric not in NAMED_METRICS:
            raise ValueError(f'Task: metric must be "accuracy", "loss" or a function, not {self.metric!r}.')
        elif self.direction not in (None, NAMED_METRICS[self.metric]):
            raise ValueError(f"Task: the direction of {self.metric} is {NAMED_METRICS[self.metric]}.")


NAMED_METRICS: dict[str, Direction] = {"accuracy": "maximize", "loss": "minimize"}
