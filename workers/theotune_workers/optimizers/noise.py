"""Standard normal noise that follows from a seed, a step and a position, with no running state.

`normal_` would take most of a step: on the CPU it draws on one core, and on a GPU it is one more pass over
memory. A value that is computed from its position vectorises, and can be made inside the step's own kernel.
"""

import functools
import math
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from theotune_workers.optimizers.fusion import WORTHWHILE_MODEL, Fused

_BLOCK = 2**14  # pairs that NumPy makes at a time: few enough for every pass to stay in the cache


class Noise:
    """A vector of independent standard normal values for each step.

    Optimizers that are given the same `Noise` and step in lockstep pay for one draw between them.
    """

    def __init__(self, seed: int) -> None:
        if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or seed < 0:
            raise ValueError(f"seed must be a whole number, 0 or more, not {seed!r}")
        self.seed: int = int(seed)
        self._latest: dict[torch.device, tuple[int, Tensor, Tensor]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Noise, (self.seed,)

    def key(self, step: int) -> int:
        """The counter from which this step's first two values are made."""
        return _key(self.seed, step)

    def draw(self, step: int, count: int, device: torch.device) -> Tensor:
        """The first `count` values of this step, in float32. The draw of another step overwrites them."""
        latest = self._latest.get(device)
        if latest and latest[2].numel() == count:
            drawn_for, pairs, values = latest
            if drawn_for == step:
                return values
        else:
            pairs = torch.empty((count + 1) // 2, dtype=torch.int64, device=device)
            values = pairs.view(torch.float32)[:count]
        key = self.key(step)
        if device.type != "cpu":
            _fill_with_torch(pairs, key)
        elif count >= WORTHWHILE_MODEL:
            _fused_fill(pairs, key)
        else:
            _fill_with_numpy(pairs, key)
        self._latest[device] = step, pairs, values
        return values


def values_at(key: Any, start: Any, like: Tensor) -> Tensor:
    """A step's values from position `start` on, each made by itself, so that it fuses into what uses it."""
    positions = torch.arange(len(like), device=like.device) + start
    radius, angle = _polar((positions >> 1) + key, torch)
    return radius * torch.cos(angle - (positions & 1).float() * (math.pi / 2))


@functools.lru_cache(16)
def _key(seed: int, step: int) -> int:
    return int(np.random.SeedSequence(seed, spawn_key=(step,)).generate_state(1, np.uint64)[0]) // 2


def _polar(counters: Any, arrays: ModuleType) -> tuple[Any, Any]:
    """A normal point in the plane for each int64 counter, in float32; `arrays` is NumPy or torch.

    The bits are SplitMix64's (Steele, Lea and Flood, 2014), here in signed arithmetic that wraps around.
    Box and Muller's transform spends 32 of them on the radius, which reaches 6.6, and 32 on the angle.
    """
    bits = counters * (0x9E3779B97F4A7C15 - 2**64)
    bits ^= (bits >> 30) & (2**34 - 1)
    bits *= 0xBF58476D1CE4E5B9 - 2**64
    bits ^= (bits >> 27) & (2**37 - 1)
    bits *= 0x94D049BB133111EB - 2**64
    bits ^= (bits >> 31) & (2**33 - 1)

    high = arrays.asarray(arrays.asarray(bits >> 32, dtype=arrays.int32), dtype=arrays.float32)
    low = arrays.asarray(arrays.asarray(bits, dtype=arrays.int32), dtype=arrays.float32)
    return arrays.sqrt(-2 * arrays.log(abs(high + 0.5) * 2.0**-31)), low * (math.pi * 2.0**-31)


def _normal_pairs(counters: Any, arrays: ModuleType) -> Any:
    """Both coordinates of each point, packed into an int64."""
    radius, angle = _polar(counters, arrays)
    first = arrays.asarray((radius * arrays.cos(angle)).view(arrays.int32), dtype=arrays.int64)
    second = arrays.asarray((radius * arrays.sin(angle)).view(arrays.int32), dtype=arrays.int64)
    return (first & (2**32 - 1)) | (second << 32)


def _fill_with_torch(pairs: Tensor, key: Tensor | int) -> None:
    pairs.copy_(_normal_pairs(torch.arange(len(pairs), device=pairs.device) + key, torch))


def _fill_with_numpy(pairs: Tensor, key: int) -> None:
    """Uncompiled, NumPy runs the formula at twice torch's speed."""
    for start in range(0, len(pairs), _BLOCK):
        block = pairs.numpy()[start : start + _BLOCK]
        block[:] = _normal_pairs(np.arange(start, start + len(block), dtype=np.int64) + key, np)


_fused_fill = Fused(_fill_with_torch, otherwise=_fill_with_numpy)
