"""The memory of a job: what the planner expects it to need, and what it has at this moment."""

import os
import time
from functools import cache
from pathlib import Path

from shardmix.units import MB

BASE = 140 * MB  # Python with its libraries
ROW_GROUP = 16 * MB
ORDER_BYTES = 28  # per row of a shard: its slot, its place in the order, and the sort that shuffles
_SAFE_SHARE = 0.9
_POLARS_WORKING = 60 * MB  # what polars adds once it has read and written, beside what callers ask for
REUSE_FROM = 800 * MB  # below this limit, the share that is kept spare is too small for pages that are kept
DECAY_SECONDS = 0.25  # freed pages that are not used again go back within this time
_PAGE = os.sysconf("SC_PAGE_SIZE")


@cache
def _statm(pid: int) -> int | None:
    return os.open(path, os.O_RDONLY) if os.path.exists(path := "/proc/self/statm") else None


def resident() -> int:
    if (descriptor := _statm(os.getpid())) is None:
        import psutil

        return int(psutil.Process().memory_info().rss)
    return int(os.pread(descriptor, 128, 0).split()[1]) * _PAGE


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
    """Says how much more a job may allocate, from its real resident size. Rows live in Arrow's pool.

    With `reuse` the pool keeps freed pages for a while, and they count as free. They may not suit the next
    allocation, so a caller asks again after each step, and the gauge then waits for them to go back if it must.
    """

    def __init__(self, limit: int, reuse: bool) -> None:
        import pyarrow as pa

        self.limit, self._reuse = limit, reuse
        self._ceiling = int(limit * _SAFE_SHARE)
        self._pool = pa.default_memory_pool()
        self._least_other = 0
        self._other = 0  # all that is not in the pool, as of the last wait

    def free(self) -> int:
        self._wait_for(self._ceiling)
        return self._ceiling - resident()

    def fits(self, needed: int) -> bool:
        now, held = resident(), self._pool.bytes_allocated()
        self._least_other = self._least_other or now - held + _POLARS_WORKING
        self._other = min(self._other, now - held)
        if now + needed <= self._ceiling:
            return True
        if not self._reuse:
            return self._wait_for(needed)
        return max(self._other, self._least_other) + held + needed <= self._ceiling and self._wait_for(0)

    def _wait_for(self, needed: int) -> bool:
        deadline = time.monotonic() + 2 * DECAY_SECONDS * self._reuse
        while resident() + needed > self._ceiling:
            self._pool.release_unused()
            if time.monotonic() >= deadline:
                self._other = resident() - self._pool.bytes_allocated()
                return resident() + needed <= self._ceiling
            time.sleep(0.01)
        return True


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
