"""From a task's name to its workload."""

from pkgutil import resolve_name

import torch

from theotune_spaces.spec import TaskSpec, is_own
from theotune_spaces.tasks import TASKS
from theotune_workers.tasks.workload import Workload


def load_workload(task: TaskSpec, device: torch.device) -> Workload:
    """Load a built-in task, or the user's own, whose code must already be on `sys.path`."""
    return resolve_name(task.name if is_own(task.name) else TASKS[task.name].implementation)(task, device)
