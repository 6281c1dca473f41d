"""Forward and backward passes on a GPU, replayed from CUDA graphs, several side by side.

Python launches a pass's hundreds of kernels more slowly than a GPU runs them, and one pass at a usual batch
size leaves much of the card idle. A graph is bound to its memory, so each lane has a model of its own, and a
trial's weights are copied into it: that is cheap, and graphs for every trial and shape of batch would not be.
"""

import gc
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import cycle
from typing import Any

import torch
from torch import Tensor

from theotune_workers.tasks.workload import Batch, Loss
from theotune_workers.training.replay import Replayed, as_cuda_graph
from theotune_workers.training.weights import Weights

Pass = Callable[[Weights, Batch, Any], Loss]
"""Sets the gradient of some weights, given a batch and what they carry from their last step."""


class Lanes:
    def __init__(self, run: Pass, members: Sequence[Weights], count: int) -> None:
        gc.collect()  # earlier lanes may be garbage, and a graph that is freed during a capture breaks it
        self._lanes = [_Lane(run, members[0]) for _ in range(min(count, len(members)))]
        self._lane_of = dict(zip(members, cycle(self._lanes)))
        self._buffers = {member: _buffers(member) for member in members}

    @contextmanager
    def forked(self) -> Iterator[Pass]:
        """The passes of one step. Their graphs share the generator's state, so all must be seeded alike."""
        current = torch.cuda.current_stream()
        for lane in self._lanes:
            lane.stream.wait_stream(current)
        yield self._run
        for lane in self._lanes:
            current.wait_stream(lane.stream)

    def _run(self, member: Weights, batch: Batch, carried: Any) -> Loss:
        lane = self._lane_of[member]
        with torch.cuda.stream(lane.stream):
            lane.weights.vector.copy_(member.vector)
            _copy(lane.buffers, self._buffers[member])
            loss, member.unused = lane.run(batch, carried)
            member.gradient.copy_(lane.weights.gradient)
            _copy(self._buffers[member], lane.buffers)
        return loss


class _Lane:
    """A stream, a model, and a graph for each shape of batch. They run in turn, so they share memory."""

    def __init__(self, run: Pass, like: Weights) -> None:
        self.stream = torch.cuda.Stream()
        self.weights = Weights(like.model)
        self.weights.model.train()
        self.buffers = _buffers(self.weights)
        self._run = run
        self._replayed = Replayed(partial(as_cuda_graph, torch.cuda.graph_pool_handle()))

    def run(self, batch: Batch, carried: Any) -> tuple[Loss, frozenset[int]]:
        """The loss, and the parameters that the pass does not use."""

        def work(inputs: Any, targets: Any, carried: Any) -> tuple[Loss, frozenset[int]]:
            return self._run(self.weights, Batch(inputs, targets), carried), self.weights.unused

        return self._replayed(work, batch.inputs, batch.targets, carried)


def _buffers(weights: Weights) -> list[list[Tensor]]:
    """By type, since one kernel copies a list only if it has one type."""
    by_type = defaultdict(list)
    for buffer in weights.model.buffers():
        by_type[buffer.dtype].append(buffer)
    return list(by_type.values())


def _copy(targets: list[list[Tensor]], sources: list[list[Tensor]]) -> None:
    for group in zip(targets, sources, strict=True):
        torch._foreach_copy_(*group)
