"""Users' data. What fits in memory and never varies is read once; the rest is read batch by batch."""

import hashlib
import pickle
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.data import IterableDataset, TensorDataset, default_collate

from theotune_workers.tasks.heartbeat import beat
from theotune_workers.tasks.seeding import seed_globals
from theotune_workers.tasks.workload import fingerprint

RESIDENT_BYTES = 2**30
_CHUNK = 256
_CPU = torch.device("cpu")

Pair = tuple[Any, Tensor]


class Split:
    """Some examples of one source, which is a pair of tensors or a Dataset."""

    def __init__(self, source: Any, rows: Tensor, collate: Callable[[list[Any]], Any] | None) -> None:
        self._source, self._rows, self._collate = source, rows, collate
        self._resident: Pair | None = None

    @classmethod
    def of(cls, name: str, data: Any, collate: Callable[[list[Any]], Any] | None) -> "Split":
        if isinstance(data, tuple | list) and data and all(isinstance(x, Tensor | np.ndarray) for x in data):
            sizes = [len(part) for part in data]
            if len(sizes) != 2 or sizes[0] != sizes[1]:
                raise ValueError(f"Task: {name} must be inputs and targets of one length, not of {sizes}.")
            data = TensorDataset(*(torch.as_tensor(part).detach() for part in data))
        indexed = hasattr(data, "__getitem__") and hasattr(data, "__len__")
        if not indexed or isinstance(data, IterableDataset | Tensor | np.ndarray | str | dict):
            raise TypeError(
                f"Task: {name} must be (inputs, targets) as tensors or arrays, or a Dataset with a length, "
                f"not a {type(data).__name__}."
            )
        if not len(data):
            raise ValueError(f"Task: {name} has no examples.")
        return cls(data, torch.arange(len(data)), collate)

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def resident(self) -> bool:
        return self._resident is not None

    def subset(self, indices: Tensor) -> "Split":
        return Split(self._source, self._rows[indices], self._collate)

    def settle(self, place: Callable[[Tensor], Tensor]) -> None:
        """Keep the examples where `place` puts them, unless they are too many or vary between readings."""
        if self._collate is None and (chunks := self._constant_chunks()):
            inputs, targets = map(torch.cat, zip(*chunks, strict=True))
            self.fingerprint = _combined(chunks)
            self._resident = place(inputs), place(targets)

    def batches(
        self, order: Sequence[Tensor], seed: int, place: Callable[[Tensor], Tensor]
    ) -> Iterator[Pair]:
        """A batch for each set of indices. Random transforms depend on `seed` and the batch's number."""
        if self._resident:
            inputs, targets = self._resident
            for indices in place(torch.cat(list(order))).split([len(part) for part in order]):
                yield inputs.index_select(0, indices), targets.index_select(0, indices)
        else:
            for number, indices in enumerate(order):
                seed_globals((seed + number) % 2**32, _CPU)
                yield tree_map_only(Tensor, place, self._read(indices))

    @cached_property
    def fingerprint(self) -> str:
        """A hash of every example, as read under a fixed seed."""
        return _combined(self._chunks())

    def _chunks(self) -> Iterator[Pair]:
        seed_globals(0, _CPU)
        return map(self._read, torch.arange(len(self)).split(_CHUNK))

    def _constant_chunks(self) -> list[Pair] | None:
        chunks, reading = [], self._chunks()
        untouched = _random_state()
        for inputs, targets in reading:
            if not isinstance(inputs, Tensor) or _random_state() != untouched:
                return None
            if (inputs.nbytes + targets.nbytes) / len(targets) * len(self) > RESIDENT_BYTES:
                return None
            chunks.append((inputs, targets))
        # A Dataset may also vary by a generator of its own.
        return chunks if _combined([next(self._chunks())]) == _combined(chunks[:1]) else None

    def _read(self, indices: Tensor) -> Pair:
        rows = self._rows[indices]
        if type(self._source) is TensorDataset and self._collate is None:
            batch = self._source[rows]
        else:
            batch = (self._collate or default_collate)([self._source[row] for row in rows.tolist()])
        if not (isinstance(batch, tuple | list) and len(batch) == 2 and isinstance(batch[1], Tensor)):
            raise TypeError("Task: a Dataset's items must be (input, target), with a numeric target.")
        beat()
        inputs, targets = batch
        whole = not targets.is_floating_point() and targets.dtype != torch.bool
        return inputs, targets.long() if whole else targets


def _combined(chunks: Iterable[Pair]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        for leaf in tree_leaves(chunk):
            digest.update((fingerprint(leaf) if isinstance(leaf, Tensor) else repr(leaf)).encode())
    return digest.hexdigest()


def _random_state() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))
