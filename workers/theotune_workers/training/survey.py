"""What a worker learns about a task before any trial runs. Mistakes in users' code surface here."""

import torch

from theotune_spaces.messages import METHOD, UNKNOWN_SOFTWARE, TaskFacts
from theotune_spaces.spec import Spec, is_own
from theotune_workers.tasks.own import OwnTask
from theotune_workers.tasks.workload import Workload
from theotune_workers.training import provenance
from theotune_workers.training.memory import footprint, pack_size
from theotune_workers.training.optimizer_checks import check_optimizer
from theotune_workers.training.precision import precision
from theotune_workers.training.stack import can_stack
from theotune_workers.training.task_checks import check_task
from theotune_workers.training.weights import initial_model


def survey(
    spec: Spec, workload: Workload, device: torch.device, share: float, rehearsal: int = 0
) -> TaskFacts:
    """Try the task and the user's optimizers once.

    `share` is the part of the device that a pack may use, and `rehearsal` numbers the setting to try first.
    """
    workload.share = share
    model = initial_model(workload, 0)
    built, software, untrained = None, provenance.our_software(), []
    if isinstance(workload, OwnTask):
        built, software = provenance.of_task(workload, model)
        untrained = check_task(workload, model)
        software = software if untrained else UNKNOWN_SOFTWARE
    own = {label: entry for label, entry in spec.optimizers.items() if is_own(entry.use)}
    optimizers = {label: provenance.of_optimizer(entry, rehearsal) for label, entry in own.items()}
    moves = {label: provenance.move_of(entry) for label, entry in own.items()}
    for entry in own.values():
        check_optimizer(workload, model, entry, rehearsal)
    return TaskFacts(
        metric=workload.metric,
        direction=workload.direction,
        examples=workload.examples,
        fingerprint=workload.fingerprint,
        official=workload.official,
        parameters=sum(tensor.numel() for tensor in model.parameters()),
        device="cuda" if device.type == "cuda" else "cpu",
        precision=precision(workload),
        software=software,
        pack_size=pack_size(workload, footprint(workload), can_stack(workload)),
        cheap=workload.cheap,
        method=METHOD,
        built=built,
        untrained=untrained,
        optimizers=optimizers,
        moves={label: move for label, move in moves.items() if move is not None},
    )
