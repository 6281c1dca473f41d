"""Standard normal noise that depends on a seed and a step number, and on no running state."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

_BLOCK = 2**16  # values made at a time: few enough for every pass over them to stay in the cache


class Noise:
    """One vector of independent standard normal values for each step.

    Optimizers that are given the same `Noise` and step in lockstep pay for one draw between them.
    """

    def __init__(self, seed: int) -> None:
        if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or seed < 0:
            raise ValueError(f"seed must be a whole number, 0 or more, not {seed!r}")
        self.seed = int(seed)
        self._latest: dict[torch.device, tuple[int, Tensor]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Noise, (self.seed,)

    def draw(self, step: int, count: int, device: torch.device) -> Tensor:
        """The `count` float32 values of this step. The next step's draw overwrites them."""
        drawn_for, values = self._latest.get(device, (None, None))
        if values is None or values.numel() != count:
            values = torch.empty(count, dtype=torch.float32, device=device)
        elif drawn_for == step:
            return values
        entropy = np.random.SeedSequence(self.seed, spawn_key=(step,))
        if device.type == "cpu":
            _fill_from_bits(values, np.random.SFC64(entropy))
        else:
            seed = int(entropy.generate_state(1, np.uint64)[0])
            values.normal_(generator=torch.Generator(device).manual_seed(seed))
        self._latest[device] = step, values
        return values


def _fill_from_bits(values: Tensor, source: np.random.BitGenerator) -> None:
    """Inverts the normal distribution function on random bits, in vectorised passes.

    On the CPU, `normal_` spends most of its time drawing from its Mersenne Twister value by value.
    """
    for block in values.split(_BLOCK):
        count = block.numel()
        bits = torch.from_numpy(source.random_raw((count + 1) // 2).view(np.int32)[:count])
        # The odd integers below 2²⁴ in size: exact in float32, symmetric about 0, and short of ±1 once scaled.
        block.copy_(bits.bitwise_right_shift_(7).bitwise_or_(1))
        block.mul_(2.0**-24).erfinv_().mul_(math.sqrt(2))
