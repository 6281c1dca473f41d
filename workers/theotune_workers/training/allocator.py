"""The C allocator, set up for training."""

import ctypes
import platform


def keep_freed_memory() -> None:
    """glibc hands each step's tensors back to the system, and faulting them in again costs a sixth of it."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # from malloc.h
        ctypes.CDLL(None).mallopt(trim_threshold, 2**29)
        ctypes.CDLL(None).mallopt(mmap_max, 0)
