"""glibc's allocator, set up for training, and what any allocator says when it has nothing left."""

import ctypes
import platform
import re

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_TRIM_THRESHOLD, _MMAP_MAX = -1, -4  # from malloc.h
_OUT_OF_MEMORY = re.compile(
    r"out of memory|can't allocate memory|cannot allocate memory|not enough memory|bad_alloc|_ALLOC_FAILED",
    re.IGNORECASE,
)


def is_out_of_memory(error: BaseException) -> bool:
    """Whether an allocation failed. Only some of torch's allocators raise a class of their own."""
    said = isinstance(error, RuntimeError | OSError) and _OUT_OF_MEMORY.search(str(error))
    return bool(said) or isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"


def keep_freed_memory() -> None:
    """It would hand each step's tensors back to the system, and fault them in again at the next."""
    if _GLIBC:
        _GLIBC.mallopt(_TRIM_THRESHOLD, 2**29)
        _GLIBC.mallopt(_MMAP_MAX, 0)


def release_freed_memory() -> None:
    if _GLIBC:
        _GLIBC.malloc_trim(0)
