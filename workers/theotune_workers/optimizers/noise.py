"""Standard normal noise that follows from a seed and a step number, with no running state."""

from numbers import Integral
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_PAIRS = 1024  # per row. Rows are always made whole, so that a value does not depend on how many follow it.
_ROWS = 32  # made at a time: few enough for every pass over them to stay in the cache


class Noise:
    """A vector of independent standard normal values for each step.

    Optimizers that are given the same `Noise` and step in lockstep pay for one draw between them.
    The CPU and a GPU draw different values from one seed.
    """

    def __init__(self, seed: int) -> None:
        if isinstance(seed, bool) or not isinstance(seed, Integral) or seed < 0:
            raise ValueError(f"seed must be a whole number, 0 or more, not {seed!r}")
        self.seed = int(seed)
        self._latest: dict[torch.device, tuple[int, Tensor, Tensor]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Noise, (self.seed,)

    def draw(self, step: int, count: int, device: torch.device) -> Tensor:
        """The first `count` values of this step, in float32. The draw of another step overwrites them."""
        latest = self._latest.get(device)
        if latest and latest[2].numel() == count:
            drawn_for, rows, values = latest
            if drawn_for == step:
                return values
        else:
            rows = torch.empty(-(-count // (2 * _PAIRS)), 2, _PAIRS, dtype=torch.float32, device=device)
            values = rows.view(-1)[:count]
        entropy = np.random.SeedSequence(self.seed, spawn_key=(step,))
        if device.type == "cpu":
            _box_muller(rows.numpy(), np.random.SFC64(entropy))
        else:
            seed = int(entropy.generate_state(1, np.uint64)[0])
            rows.normal_(generator=torch.Generator(device).manual_seed(seed))
        self._latest[device] = step, rows, values
        return values


def _box_muller(rows: NDArray[np.float32], source: np.random.BitGenerator) -> None:
    """Fills `rows`, spending 32 random bits a value, which reaches 6.6 deviations into the tails.

    This is the transform behind `normal_` too. NumPy has a faster source of bits and faster logarithms
    and sines, and on the CPU the noise is most of the cost of a step.
    """
    for start in range(0, len(rows), _ROWS):
        block = rows[start : start + _ROWS]
        bits = source.random_raw(block.size // 2).view(np.int32).reshape(block.shape)
        radius, angle = bits[:, 0].astype(np.float32), bits[:, 1].astype(np.float32)
        radius += 0.5  # never 0
        np.abs(radius, out=radius)
        radius *= 2.0**-31
        np.log(radius, out=radius)
        radius *= -2
        np.sqrt(radius, out=radius)
        angle *= np.pi * 2.0**-31
        np.multiply(radius, np.cos(angle), out=block[:, 0])
        np.multiply(radius, np.sin(angle, out=angle), out=block[:, 1])
