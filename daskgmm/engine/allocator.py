"""Has glibc give freed memory back. What it keeps counts against the limit, and other threads cannot reuse it."""

import ctypes
import gc
import platform
from functools import cache

import pyarrow as pa

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From malloc.h.
_MAPPED_BYTES = 6 << 20  # Above a block of rows, which is worth recycling.
_SPARE_BYTES = 32 << 20  # Free at the top of each heap: a few blocks.


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def unmap_large_arrays() -> None:
    """From now on, in the whole process, as soon as they are freed. By default those of up to 32 MB are kept."""
    if glibc := _glibc():
        glibc.mallopt(_M_MMAP_THRESHOLD, _MAPPED_BYTES)
        glibc.mallopt(_M_TRIM_THRESHOLD, _SPARE_BYTES)


def release_free_memory() -> None:
    """A pass's garbage, Arrow's spare buffers, and the holes that small arrays leave, which no large one can fill."""
    gc.collect()
    pa.default_memory_pool().release_unused()
    if glibc := _glibc():
        glibc.malloc_trim(0)
