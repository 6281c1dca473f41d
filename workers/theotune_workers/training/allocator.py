"""glibc's allocator, set up for training."""

import ctypes
import platform

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_TRIM_THRESHOLD, _MMAP_MAX = -1, -4  # from malloc.h


def keep_freed_memory() -> None:
    """It would hand each step's tensors back to the system, and fault them in again at the next."""
    if _GLIBC:
        _GLIBC.mallopt(_TRIM_THRESHOLD, 2**29)
        _GLIBC.mallopt(_MMAP_MAX, 0)


def release_freed_memory() -> None:
    if _GLIBC:
        _GLIBC.malloc_trim(0)
