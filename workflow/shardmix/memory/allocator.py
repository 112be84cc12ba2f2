"""The settings of a job's memory allocators, and the C library's heap, where its rows live.

Touching fresh pages takes a third of a job's time with the allocators' defaults. So a job keeps the pages that it
frees, and gives them back only near its limit. Of Arrow's allocators only glibc's does that at once and on demand.
"""

import ctypes
from functools import cache
from typing import Any

# glibc reads this when a process starts: one heap for all threads and sizes, in huge pages, that never shrinks.
TUNABLES = "GLIBC_TUNABLES=" + ":".join(
    f"glibc.malloc.{setting}" for setting in ("arena_max=1", "mmap_max=0", "hugetlb=1", f"trim_threshold={1 << 40}")
)
# pyarrow and polars read these when they are imported.
LIBRARY_SETTINGS = {
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    # polars has a jemalloc of its own: one arena for all threads, in huge pages, which go back soon after their use.
    "_RJEM_MALLOC_CONF": "narenas:1,thp:always,dirty_decay_ms:250,muzzy_decay_ms:0,lg_extent_max_active_fit:40",
}
_SIZE = ctypes.c_size_t
_M_MMAP_THRESHOLD = -3


class _Mallinfo(ctypes.Structure):
    _fields_ = (("_before", _SIZE * 7), ("used", _SIZE), ("free", _SIZE), ("_after", _SIZE))


@cache
def _function(name: str) -> Any:
    return getattr(ctypes.CDLL(None), name, None)


def sizes() -> tuple[int, int] | None:
    """The heap's used and free bytes, or None before glibc 2.33."""
    if (mallinfo := _function("mallinfo2")) is None:
        return None
    mallinfo.restype = _Mallinfo
    found = mallinfo()
    return found.used, found.free


def map_large_blocks() -> None:
    """Give each large array back to the system as soon as it is freed. That is slower, but keeps the head small."""
    if mallopt := _function("mallopt"):
        mallopt(_M_MMAP_THRESHOLD, 1 << 16)


def trim() -> None:
    """Give all free pages back."""
    if malloc_trim := _function("malloc_trim"):
        malloc_trim(_SIZE(0))
