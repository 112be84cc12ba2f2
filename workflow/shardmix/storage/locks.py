"""Locks on an output. The kernel frees them when their process dies, so none is ever stale."""

import errno
import fcntl
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import IO, Any

from shardmix.errors import InputError, LockedError
from shardmix.storage import disk
from shardmix.storage.workspace import Workspace


def _open(workspace: Workspace, name: str) -> IO[str]:
    return (workspace.work / name).open("a")


def _try(file: IO[str], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
        raise InputError(f"The file system of {file.name} has no locks. Mount it with flock, or use another.") from None
    return True


def acquire(workspace: Workspace, run: str) -> IO[str]:
    """Take the lock for a whole run. Closing the file gives it back."""
    file = _open(workspace, "run.lock")
    deadline = time.monotonic() + 0.3  # `status` and `gc` hold it for an instant, to see whether it is free
    while not _try(file, fcntl.LOCK_EX):
        if time.monotonic() > deadline:
            file.close()
            owner = disk.read_json(workspace.work / "owner.json", {})
            who = f" (process {owner['pid']} on {owner['host']}, since {owner['started']})" if owner else ""
            raise LockedError(f"Another run is working on {workspace.output}{who}. Try again when it has ended.")
        time.sleep(0.02)
    with exclusive(workspace):  # lets a `gc` that saw no run finish first
        owner = {"run": run, "pid": os.getpid(), "host": socket.gethostname(), "started": now()}
        disk.write_json(workspace.work / "owner.json", owner)
    return file


def active_run(workspace: Workspace) -> dict[str, Any] | None:
    """Who holds the run lock."""
    path = workspace.work / "run.lock"
    if not path.exists():
        return None
    with path.open() as file:
        return None if _try(file, fcntl.LOCK_SH) else dict(disk.read_json(workspace.work / "owner.json", {}))


@contextmanager
def exclusive(workspace: Workspace) -> Iterator[None]:
    """A short lock for changing the set of versions."""
    with _open(workspace, "versions.lock") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
