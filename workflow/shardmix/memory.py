"""The memory of a job: what the planner expects it to need, and what it has at this moment."""

import os
from pathlib import Path

from shardmix.units import MB

BASE = 140 * MB  # Python with its libraries
ROW_GROUP = 16 * MB
ORDER_BYTES = 28  # per row of a shard: its slot, its place in the order, and the sort that shuffles
_SAFE_SHARE = 0.9
_USUAL_OTHER = 280 * MB  # outside the pool, once polars has read and written
_PAGE = os.sysconf("SC_PAGE_SIZE")


def resident() -> int:
    try:
        with open("/proc/self/statm", "rb", buffering=0) as file:
            return int(file.read().split()[1]) * _PAGE
    except FileNotFoundError:
        import psutil

        return int(psutil.Process().memory_info().rss)


def writer_needs(row_group_bytes: float, threads: int) -> int:
    """Row groups are gathered, queued and encoded at the same time."""
    return int((4 + 2 * threads) * row_group_bytes)


def limit_for(held: float) -> int:
    """The `execution.memory` under which a job can hold this many bytes."""
    return int((BASE + held) / _SAFE_SHARE) + 1


def usable(limit: int) -> int:
    """The bytes that a job can hold under this `execution.memory`."""
    return int(limit * _SAFE_SHARE) - BASE


class Gauge:
    """Says how much more a job may allocate, from its real resident size.

    Rows live in Arrow's pool. It keeps freed pages, since fresh ones are slow to touch, and so those count as free.
    """

    def __init__(self, limit: int) -> None:
        import pyarrow as pa

        self.limit = limit
        self._ceiling = int(limit * _SAFE_SHARE)
        self._pool = pa.default_memory_pool()
        self._other = resident()

    def purge(self) -> None:
        """Give the pool's free pages back, and measure all that is not in it."""
        self._pool.release_unused()
        self._other = resident() - self._pool.bytes_allocated()

    def free(self) -> int:
        self.purge()
        return int(self._ceiling - self._other - self._pool.bytes_allocated())

    def fits(self, needed: int) -> bool:
        expected = max(self._other, _USUAL_OTHER) + self._pool.bytes_allocated() + needed
        return max(expected, resident()) <= self._ceiling or needed <= self.free()


def of_machine() -> int:
    """The memory that this process may use: the machine's, or less where a cgroup says so."""
    limits = [os.sysconf("SC_PHYS_PAGES") * _PAGE]
    listing = Path("/proc/self/cgroup")
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers in ("", "memory"):
            root = Path("/sys/fs/cgroup", controllers)
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            folders = [Path(group), *Path(group).parents]
            files = (root / folder.relative_to("/") / name for folder in folders)
            limits += [int(text) for file in files if file.exists() and (text := file.read_text().strip()).isdigit()]
    return min(limits)
