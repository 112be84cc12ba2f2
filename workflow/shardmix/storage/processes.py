"""Naming a process so that another can tell whether it still runs. That works without locks, on one machine."""

import os
import socket
from dataclasses import dataclass
from pathlib import Path

from shardmix.storage import disk

_START_FIELD = 19  # of /proc/PID/stat, counted from the one after the program's name


@dataclass(frozen=True)
class Process:
    host: str
    boot: str  # names the running kernel, which containers share although their host names differ
    namespace: str  # within which `pid` counts
    pid: int
    start: str | None  # tells it from a later process with the same number

    @classmethod
    def this(cls) -> "Process":
        host, pid, namespace = socket.gethostname(), os.getpid(), Path("/proc/self/ns/pid")
        return cls(host, disk.boot() or host, os.readlink(namespace) if namespace.exists() else "", pid, _start(pid))

    def is_visible(self) -> bool:
        """Whether its number means the same process to the caller."""
        caller = Process.this()
        return (self.boot, self.namespace) == (caller.boot, caller.namespace)

    def has_ended(self) -> bool:
        """Whether it is certain to have ended. Of a process that is not visible, nothing is."""
        if not self.is_visible():
            return False
        try:
            os.kill(self.pid, 0)
        except ProcessLookupError:
            return True
        except PermissionError:
            pass  # It is another user's.
        return _start(self.pid) not in (None, self.start)


def _start(pid: int) -> str | None:
    """When the process started, in the kernel's ticks. That is empty for a zombie, and None where it cannot be read."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
    except OSError:
        return None
    return "" if fields[0] == "Z" else fields[_START_FIELD]
