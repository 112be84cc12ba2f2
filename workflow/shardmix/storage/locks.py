"""Locks on an output. The kernel frees them when their process dies, so none is ever stale."""

import errno
import fcntl
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import IO

from shardmix.errors import InputError, LockedError
from shardmix.storage import records
from shardmix.storage.workspace import Workspace


@dataclass(frozen=True)
class RunOwner:
    """The process that holds an output's run lock."""

    run: str
    pid: int
    host: str
    started: str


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
            owner = last_owner(workspace)
            who = f" (process {owner.pid} on {owner.host}, since {owner.started})" if owner else ""
            raise LockedError(f"Another run is working on {workspace.output}{who}. Try again when it has ended.")
        time.sleep(0.02)
    with exclusive(workspace):  # lets a `gc` that saw no run finish first
        records.save(workspace.work / "owner.json", RunOwner(run, os.getpid(), socket.gethostname(), now()))
    return file


def is_running(workspace: Workspace) -> bool:
    """Whether a run holds the lock."""
    path = workspace.work / "run.lock"
    if not path.exists():
        return False
    with path.open() as file:
        return not _try(file, fcntl.LOCK_SH)


def last_owner(workspace: Workspace) -> RunOwner | None:
    """Who took the run lock last, and may hold it still."""
    return records.load(RunOwner, workspace.work / "owner.json")


@contextmanager
def exclusive(workspace: Workspace) -> Iterator[None]:
    """A short lock for changing the set of versions."""
    with _open(workspace, "versions.lock") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
