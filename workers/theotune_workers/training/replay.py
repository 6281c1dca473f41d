"""Recording a pass once for each shape of its inputs, and repeating it without the Python that made it."""

from collections.abc import Callable, Hashable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

_VALUE_DEPENDENT = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_MOST_TAPE_BYTES = 2**26  # a tape keeps every intermediate result, and gains nothing on large ones

Work = Callable[[], Any]
Recorder = Callable[[Work], tuple[Any, Work | None]]
"""Does some work. Gives its result and, if it can, what does the work again in the same memory."""


class Replayed:
    """A function of tensors that runs the same kernels whenever they have the same shapes."""

    def __init__(self, record: Recorder) -> None:
        self._record = record
        self._seen: set[Hashable] = set()
        self._recordings: dict[Hashable, tuple[list[Any], Any, Work | None]] = {}

    def __call__(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function` is always the same. Keeping it would tie its owner's memory into a cycle."""
        given, structure = tree_flatten(arguments)
        shapes = tuple(leaf.shape if isinstance(leaf, Tensor) else leaf for leaf in given)
        if shapes not in self._seen:  # it may compile and choose its kernels, which must not be recorded
            self._seen.add(shapes)
            return function(*arguments)
        if shapes in self._recordings:
            slots, result, again = self._recordings[shapes]
            if again is None:
                return function(*arguments)
            for slot, leaf in zip(slots, given, strict=True):
                if isinstance(slot, Tensor):
                    slot.copy_(leaf)
            again()
        else:
            slots = tree_map_only(Tensor, Tensor.clone, given)
            result, again = self._record(partial(function, *tree_unflatten(slots, structure)))
            self._recordings[shapes] = slots, result, again
        return tree_map_only(Tensor, Tensor.clone, result)


def as_cuda_graph(pool: Any, work: Work) -> tuple[Any, Work]:
    """On the current stream, which must not be the default one. Graphs that run in turn may share a pool."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool, torch.cuda.current_stream(), capture_error_mode="thread_local"):
        result = work()
    graph.replay()
    return result, graph.replay


def as_tape(work: Work) -> tuple[Any, Work | None]:
    """The CPU's counterpart of a CUDA graph: the operators that are left below vmap and autograd."""
    with _Tape() as tape:
        result = work()
    return result, tape.play if tape.repeatable else None


class _Tape(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.repeatable = True
        self._calls: list[Work] = []
        self._held: dict[int, int] = {}

    @torch.no_grad()
    def play(self) -> None:
        for call in self._calls:
            call()

    def __torch_dispatch__(self, func: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self._held |= _memory(result)
        if _VALUE_DEPENDENT & set(func.tags) or sum(self._held.values()) > _MOST_TAPE_BYTES:
            self.repeatable, self._calls = False, []
        if not self.repeatable:
            return result
        # Aliases, which keep their shapes whatever is done to the originals.
        args, kwargs, output = tree_map_only(Tensor, Tensor.detach, (args, kwargs or {}, result))
        if torch.Tag.inplace_view in func.tags:
            pass
        elif func is torch.ops.aten.lift_fresh.default:  # from `torch.tensor`, and perhaps changed later
            self._calls.append(partial(output.copy_, output.clone()))
        elif func._schema.is_mutable:
            self._calls.append(partial(func, *args, **kwargs))
        elif _memory(output).keys() <= _memory(args).keys():
            pass  # a view shows the new values as it is
        elif isinstance(output, Tensor) and (found := _with_out(func)):
            self._calls.append(partial(found[0], *args, **kwargs, **{found[1]: output}))
        else:
            self._calls.append(partial(_copy_into, tree_leaves(output), partial(func, *args, **kwargs)))
        return result


def _memory(tensors: Any) -> dict[int, int]:
    """The size of each storage, by its address."""
    storages = (leaf.untyped_storage() for leaf in tree_leaves(tensors) if isinstance(leaf, Tensor))
    return {storage.data_ptr(): storage.nbytes() for storage in storages}


@cache
def _with_out(func: OpOverload) -> tuple[OpOverload, str] | None:
    """The overload that takes the same arguments and then a tensor to write to, with that argument's name."""
    wanted = [(argument.name, argument.type) for argument in func._schema.arguments]
    for name in func.overloadpacket.overloads():
        other = getattr(func.overloadpacket, name)
        arguments = other._schema.arguments
        if [(one.name, one.type) for one in arguments[:-1]] == wanted and arguments[-1].is_out:
            return other, arguments[-1].name
    return None


def _copy_into(outputs: list[Tensor | None], compute: Work) -> None:
    for output, value in zip(outputs, tree_leaves(compute()), strict=True):
        if output is not None:
            output.copy_(value)
