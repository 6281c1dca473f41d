"""Randomness as a function of the seed and the place in a trial, so that no random state needs saving."""

import hashlib
import random

import numpy as np
import torch


def derive_seed(*path: int | str) -> int:
    return int.from_bytes(hashlib.blake2b(repr(path).encode(), digest_size=4).digest())


def seed_globals(seed: int, device: torch.device) -> None:
    """Seed what dropout and users' code draw from. Unlike `torch.manual_seed`, it suits every step."""
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
