"""How much memory this process uses and may use. A job asks the gauge before it holds more rows."""

import os
import resource
from functools import cache
from pathlib import Path

from shardmix.memory import allocator
from shardmix.memory.budget import SAFE_SHARE
from shardmix.units import MB

_KEEP_CLEAR = 76 * MB  # for each thread and each GB of the limit: freed pages go back before they come nearer to it
_PAGE = os.sysconf("SC_PAGE_SIZE")


@cache
def _statm(pid: int) -> int | None:
    return os.open(path, os.O_RDONLY) if os.path.exists(path := "/proc/self/statm") else None


def resident() -> int:
    if (descriptor := _statm(os.getpid())) is None:
        import psutil

        return int(psutil.Process().memory_info().rss)
    return int(os.pread(descriptor, 128, 0).split()[1]) * _PAGE


def peak() -> int:
    status = Path("/proc/self/status")
    if status.exists():  # getrusage would count the parent's memory before exec as well
        return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


class Gauge:
    """Says how much more a job may allocate, from its real resident size.

    Freed pages that the heap keeps count as free. They may not suit the next allocation, so whoever watches the job
    calls `trim_near_limit` often.
    """

    def __init__(self, limit: int, threads: int) -> None:
        self.limit = limit
        self._ceiling = int(limit * SAFE_SHARE)
        self._trim_from = max(self._ceiling, limit - _KEEP_CLEAR * max(threads, limit / (1000 * MB)))
        self._outside: int | None = 0  # what was resident beside the heap's used bytes after the last trim

    def free(self) -> int:
        self.trim_near_limit()
        sizes, outside = allocator.sizes(), self._outside  # another thread may reset that at any moment
        if sizes is None or outside is None:
            allocator.trim()
            self._outside = resident() - (sizes[0] if sizes else 0)
            return self._ceiling - resident()
        used, free = sizes
        now = resident()  # after a trim not all free bytes are resident, so `now - free` alone would be too little
        return self._ceiling - min(now, max(now - free, used + outside))

    def fits(self, needed: int) -> bool:
        return resident() + needed <= self._ceiling or needed <= self.free()

    def trim_near_limit(self) -> None:
        """Give freed pages back to the system if the job is close to its limit."""
        if resident() > self._trim_from:
            allocator.trim()
            self._outside = None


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
