"""Standard normal noise that follows from a seed, a step and a position, with no running state.

On the CPU, `normal_` draws on one core and would take most of a step. So there each value is computed from
its position, which vectorises and spreads over the cores.
"""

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
    A GPU draws with torch's own generator, so its values differ from the CPU's and depend on `count` too.
    """

    def __init__(self, seed: int) -> None:
        if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or seed < 0:
            raise ValueError(f"seed must be a whole number, 0 or more, not {seed!r}")
        self.seed: int = int(seed)
        self._latest: dict[torch.device, tuple[int, Tensor, Tensor]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Noise, (self.seed,)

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
        key = int(np.random.SeedSequence(self.seed, spawn_key=(step,)).generate_state(1, np.uint64)[0]) // 2
        if device.type != "cpu":
            values.normal_(generator=torch.Generator(device).manual_seed(key))
        elif count >= WORTHWHILE_MODEL:
            _fused_fill(pairs, key)
        else:
            _fill_with_numpy(pairs, key)
        self._latest[device] = step, pairs, values
        return values


def _normal_pairs(counters: Any, arrays: ModuleType) -> Any:
    """Two float32 normal values packed into each int64, from int64 counters; `arrays` is NumPy or torch.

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
    radius = arrays.sqrt(-2 * arrays.log(abs(high + 0.5) * 2.0**-31))
    angle = low * (math.pi * 2.0**-31)

    first = arrays.asarray((radius * arrays.cos(angle)).view(arrays.int32), dtype=arrays.int64)
    second = arrays.asarray((radius * arrays.sin(angle)).view(arrays.int32), dtype=arrays.int64)
    return (first & (2**32 - 1)) | (second << 32)


def _fill_with_torch(pairs: Tensor, key: Tensor) -> None:
    pairs.copy_(_normal_pairs(torch.arange(len(pairs), device="cpu") + key, torch))


def _fill_with_numpy(pairs: Tensor, key: int) -> None:
    """Uncompiled, NumPy runs the formula at twice torch's speed."""
    for start in range(0, len(pairs), _BLOCK):
        block = pairs.numpy()[start : start + _BLOCK]
        block[:] = _normal_pairs(np.arange(start, start + len(block), dtype=np.int64) + key, np)


_fused_fill = Fused(_fill_with_torch, otherwise=_fill_with_numpy)
