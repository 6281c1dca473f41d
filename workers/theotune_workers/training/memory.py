"""What a trial needs, and so how many fit in a pack. Bytes are counted, not sampled, so it never varies."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from theotune_workers.tasks.modes import for_training
from theotune_workers.tasks.workload import Workload
from theotune_workers.training.precision import autocast
from theotune_workers.training.weights import initial_model, trainable

_COPIES = 12  # of the weights in one trial: gradient, three moments and mean, and all again for a probe
_HOST_BYTES = 2 * 2**30
_DEVICE_SHARE = 0.8  # the rest is for the CUDA context, workspaces and fragmentation
_LANES_SHARE = 0.35  # they keep their memory, so the trials and an eager pass must fit beside them
# Past these sizes a pack is no faster for each trial, and only harder to spread over workers.
_MOST_STACKED = 64
_MOST_UNSTACKED = 16
_MOST_LANES = 4
_CACHE_BYTES = 12 * 2**20  # one core's part of the last cache; a replayed stack is fastest when it fits


class Footprint(NamedTuple):
    weights: int
    activations: int
    """What a forward pass keeps for the backward one."""
    lanes: int
    """How many passes to replay side by side on a GPU; 0 if they are not replayed."""


_footprints: WeakKeyDictionary[Workload, Footprint] = WeakKeyDictionary()


def footprint(workload: Workload) -> Footprint:
    if workload not in _footprints:
        model = initial_model(workload, 0)
        weights = sum(tensor.nbytes for tensor in trainable(model).values())
        activations, lanes = _activation_bytes(workload, model), 0
        if workload.replayable and workload.device.type == "cuda":
            lanes = min(_MOST_LANES, _room(workload, _LANES_SHARE) // _lane_bytes(weights, activations))
        _footprints[workload] = Footprint(weights, activations, lanes)
    return _footprints[workload]


def pack_size(workload: Workload, needs: Footprint, stacked: bool) -> int:
    weights, activations, lanes = needs
    room = _HOST_BYTES
    if workload.device.type == "cuda":
        room = _room(workload, _DEVICE_SHARE) - torch.cuda.memory_allocated(workload.device)
    elif stacked and workload.replayable:
        return max(1, min(_MOST_STACKED, _CACHE_BYTES // (5 * weights + 2 * activations)))
    # Stacked trials hold their activations, and the gradients of those, all at once; the others in turn.
    if stacked:
        return max(1, min(_MOST_STACKED, room // (_COPIES * weights + 2 * activations)))
    room -= 2 * activations + lanes * _lane_bytes(weights, activations)
    return max(1, min(_MOST_UNSTACKED, room // (_COPIES * weights)))


def _room(workload: Workload, part: float) -> int:
    return int(part * workload.share * torch.cuda.get_device_properties(workload.device).total_memory)


def _lane_bytes(weights: int, activations: int) -> int:
    return 3 * weights + 2 * activations


def _activation_bytes(workload: Workload, model: nn.Module) -> int:
    """Take one forward and backward pass, and count what the first keeps for the second."""
    kept: dict[int, int] = {}

    def keep(tensor: Tensor) -> Tensor:
        if tensor.layout == torch.strided:
            kept[tensor.data_ptr()] = tensor.nbytes
        return tensor.detach()

    batch = next(workload.batches(torch.Generator().manual_seed(0)))
    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor), autocast(workload):
        objective = workload.loss(for_training(model), batch, None).objective
    objective.backward()
    return sum(kept.values())
