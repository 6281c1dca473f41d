"""From a task's name to its workload."""

from pkgutil import resolve_name

import torch

from theotune_spaces.messages import METHOD
from theotune_spaces.spec import TaskSpec, is_own
from theotune_spaces.tasks import TASKS
from theotune_workers.tasks.custom import Task
from theotune_workers.tasks.own import OwnTask
from theotune_workers.tasks.seeding import seed_globals
from theotune_workers.tasks.workload import Workload


def load_workload(task: TaskSpec, device: torch.device, method: int = METHOD) -> Workload:
    """Load a built-in task, or the user's own, whose code must already be on `sys.path`."""
    if not is_own(task.name):
        return resolve_name(TASKS[task.name].implementation)(task, device)
    seed_globals(0, device)  # so that every worker makes the same of a `random_split` in the user's module
    found = resolve_name(task.name)
    given = found() if callable(found) else found
    if not isinstance(given, Task):
        raise TypeError(
            f"{task.name} must be a theotune.Task or a function that returns one, "
            f"but it gave a {type(given).__name__}."
        )
    return OwnTask(task, device, given, method)
