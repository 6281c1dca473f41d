"""Users' data. What fits in memory and never varies is read once; the rest is read batch by batch."""

import hashlib
import pickle
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves
from torch.utils.data import TensorDataset, default_collate

from theotune_spaces.messages import METHOD
from theotune_workers.tasks.containers import as_dataset, map_tensors, tensors_in
from theotune_workers.tasks.digests import Digest
from theotune_workers.tasks.heartbeat import beat
from theotune_workers.tasks.seeding import seed_globals
from theotune_workers.tasks.workload import fingerprint

RESIDENT_BYTES = 2**30
_CHUNK = 256
_CPU = torch.device("cpu")

Pair = tuple[Any, Tensor]
Collate = Callable[[list[Any]], Any]


class Contents(NamedTuple):
    """What one reading of every example, under a fixed seed, has shown."""

    fingerprint: str
    whole: bool
    """False if a batch holds something that could not be looked into."""
    draws: bool
    """Whether the reading drew random numbers."""
    odd: dict[str, Tensor]
    """The indices of the first chunk to hold each oddity, such as "NaN in its inputs"."""


class Split:
    """Some examples of one source, which is a pair of tensors or a Dataset."""

    def __init__(self, source: Any, rows: Tensor, collate: Collate | None, method: int) -> None:
        self.rows = rows
        """Each example's number in the source."""
        self._source, self._collate, self._method = source, collate, method
        self._resident: Pair | None = None

    @classmethod
    def of(cls, name: str, data: Any, collate: Collate | None, method: int = METHOD) -> "Split":
        source = as_dataset(name, data, collate is not None)
        return cls(source, torch.arange(len(source)), collate, method)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def resident(self) -> bool:
        return self._resident is not None

    def subset(self, indices: Tensor) -> "Split":
        return Split(self._source, self.rows[indices], self._collate, self._method)

    def settle(self, place: Callable[[Tensor], Tensor]) -> None:
        """Keep the examples where `place` puts them, unless they are too many or vary between readings."""
        if self._collate is None and (chunks := self._constant_chunks()):
            inputs, targets = map(torch.cat, zip(*chunks, strict=True))
            self.contents = self._contents(chunks)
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
                yield map_tensors(place, self._read(indices))

    @cached_property
    def contents(self) -> Contents:
        return self._contents(self._chunks())

    def odd_examples(self) -> dict[str, int]:
        """The index of an example with each oddity: the likeliest ones to break training."""
        found = {}
        for oddity, indices in self.contents.odd.items():
            while len(indices) > 1:
                halves = indices.chunk(2)
                indices = max(halves, key=lambda half: _oddities(self._read(half)).get(oddity, -np.inf))
            found[oddity] = int(indices)
        return found

    def short_targets(self) -> Tensor | None:
        """Every example's target, unless they are too large or too uneven to be classes."""
        if self._is_tensors:
            return self._source.tensors[-1][self.rows]
        listed = getattr(self._source, "targets", None)  # as in torchvision, whose images are slow to read
        if isinstance(listed, list | Tensor) and len(listed) == len(self._source):
            first = listed[0]
            if isinstance(first, int) or (isinstance(first, Tensor) and not first.ndim):
                return torch.as_tensor(listed)[self.rows]
        parts: list[Tensor] = []
        for _, targets in self._chunks():
            labels = targets.ndim == 1 or (targets.ndim == 2 and targets.double().abs().max() <= 1)
            whole = torch.equal(targets, targets.long().to(targets.dtype))
            if not (labels or targets.shape[1:] == (1,)) or not whole:
                return None
            parts.append(targets)
        even = len({part.shape[1:] for part in parts}) == 1 and sum(map(len, parts)) == len(self)
        return torch.cat(parts) if even else None

    def varies(self) -> bool:
        """Whether reading the examples again gives others, as random augmentation does."""
        if self._is_tensors or self.resident:
            return False
        again = self._contents(self._chunks(seed=1)) if self.contents.draws else None
        return (again and again.fingerprint != self.contents.fingerprint) or not self._repeats()

    @property
    def _is_tensors(self) -> bool:
        return type(self._source) is TensorDataset and self._collate is None

    def _repeats(self) -> bool:
        """False for a Dataset that varies by a generator of its own."""
        return Digest(next(self._chunks())).text == Digest(next(self._chunks())).text

    def _chunks(self, seed: int = 0) -> Iterator[Pair]:
        seed_globals(seed, _CPU)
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
        return chunks if self._repeats() else None

    def _read(self, indices: Tensor) -> Pair:
        rows = self.rows[indices]
        if self._is_tensors:
            batch = self._source[rows]
        else:
            batch = (self._collate or default_collate)([self._source[row] for row in rows.tolist()])
        if not (isinstance(batch, tuple | list) and len(batch) == 2 and isinstance(batch[1], Tensor)):
            raise TypeError("Task: a Dataset's items must be (input, target), with a numeric target.")
        beat()
        inputs, targets = batch
        whole = not targets.is_floating_point() and targets.dtype != torch.bool
        return inputs, targets.long() if whole else targets

    def _contents(self, chunks: Iterable[Pair]) -> Contents:
        digest, whole, untouched = hashlib.sha256(), True, _random_state()
        oddest: dict[str, tuple[float, Tensor]] = {}
        for chunk, indices in zip(chunks, torch.arange(len(self)).split(_CHUNK), strict=True):
            for leaf in tree_leaves(chunk):
                if isinstance(leaf, Tensor):
                    text = fingerprint(leaf)
                elif isinstance(leaf, str | int | float | None) or self._method == 1:
                    text = repr(leaf)
                else:
                    inside = Digest(leaf)
                    text, whole = inside.text, whole and inside.whole
                digest.update(text.encode())
            for oddity, degree in _oddities(chunk).items():
                if oddity not in oddest or degree > oddest[oddity][0]:
                    oddest[oddity] = degree, indices
        return Contents(
            digest.hexdigest(),
            whole,
            _random_state() != untouched,
            {name: found[1] for name, found in oddest.items()},
        )


def _oddities(pair: Pair) -> dict[str, float]:
    """What is unusual in some examples, and how much so."""
    inputs, targets = pair
    found: dict[str, float] = {}
    for part, tensors in (("inputs", tensors_in(inputs)), ("target", [targets])):
        for tensor in tensors:
            if tensor.is_floating_point() and not tensor.is_sparse and not tensor.sum().isfinite():
                found |= {f"NaN in its {part}": 1.0} if tensor.isnan().any() else {}
                found |= {f"infinity in its {part}": 1.0} if tensor.isinf().any() else {}
    if targets.dtype == torch.int64 and targets.numel():
        found |= {"the largest target": float(targets.max()), "the smallest target": -float(targets.min())}
    return found


def _random_state() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))
