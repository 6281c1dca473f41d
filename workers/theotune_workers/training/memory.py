"""What a trial needs, and so how many fit in a pack. Bytes are counted, not sampled, so it never varies."""

import torch
from torch import Tensor, nn

from theotune_workers.tasks.workload import Workload
from theotune_workers.training.precision import autocast
from theotune_workers.training.weights import trainable

_COPIES = 12  # of the weights in one trial: gradient, three moments and mean, and all again for a probe
_HOST_BYTES = 2 * 2**30
_DEVICE_SHARE = 0.8  # the rest is for the CUDA context, workspaces and fragmentation
# Past these sizes a pack is no faster for each trial, and only harder to spread over workers.
_MOST_STACKED = 64
_MOST_UNSTACKED = 16


def weight_bytes(model: nn.Module) -> int:
    return sum(tensor.nbytes for tensor in trainable(model).values())


def activation_bytes(workload: Workload, model: nn.Module) -> int:
    """Take one forward and backward pass, and count what the first keeps for the second."""
    kept: dict[int, int] = {}

    def keep(tensor: Tensor) -> Tensor:
        if tensor.layout == torch.strided:
            kept[tensor.data_ptr()] = tensor.nbytes
        return tensor.detach()

    batch = next(workload.batches(torch.Generator().manual_seed(0)))
    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor), autocast(workload):
        objective = workload.loss(model.train(), batch, None).objective
    objective.backward()
    model.zero_grad()
    return sum(kept.values())


def pack_size(device: torch.device, share: float, weights: int, activations: int, stacked: bool) -> int:
    room = _HOST_BYTES
    if device.type == "cuda":
        total = torch.cuda.get_device_properties(device).total_memory
        room = int(_DEVICE_SHARE * share * total) - torch.cuda.memory_allocated(device)
    # Stacked trials hold their activations, and the gradients of those, all at once; the others in turn.
    if stacked:
        return max(1, min(_MOST_STACKED, room // (_COPIES * weights + 2 * activations)))
    return max(1, min(_MOST_UNSTACKED, (room - 2 * activations) // (_COPIES * weights)))
