"""The two locks of an output: one for a whole run, and a short one for changing the set of versions.

Each is an `flock` together with a lease (`leases`). The `flock` answers at once, and is all that the first release
takes. The lease holds where `flock` is local to a host, or missing.
"""

import errno
import fcntl
import os
import secrets
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from shardmix.errors import LockedError, ShardmixError, out_of_space
from shardmix.storage import leases, records
from shardmix.storage.workspace import Workspace

_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_RETRY_SECONDS = 0.02
_GLANCE_BEATS = 3  # how long a lease is watched for an answer on which nothing is deleted


@dataclass(frozen=True)
class RunOwner:
    """The process that holds an output's run lock."""

    run: str
    pid: int
    host: str
    started: str


class LockLostError(ShardmixError):
    """This process was taken for dead, or its run has ended, so it must change nothing more."""

    def __init__(self) -> None:
        super().__init__("This run has lost the output's lock, and a newer run may have taken over. Run again.")


def _run_lease(workspace: Workspace) -> Path:
    return workspace.leases / "run"


def _flock(file: IO[str], mode: int) -> int | None:
    """Lock the file and give its device, or None where there is no `flock`. Raises BlockingIOError if it is held."""
    try:
        fcntl.flock(file, mode)
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
        return None
    return os.fstat(file.fileno()).st_dev


def acquire(workspace: Workspace, run: str) -> ExitStack:
    """Take the lock for a whole run, or raise a bare LockedError. Closing the result gives it back."""
    with ExitStack() as held:
        file = held.enter_context((workspace.work / "run.lock").open("a"))
        device = _flock_for_run(file)
        if (lease := leases.take(_run_lease(workspace), run, device)) is None:
            raise LockedError
        held.callback(lease.release)
        with exclusive(workspace, run):  # lets a `gc` that saw no run finish first
            records.save(workspace.work / "owner.json", RunOwner(run, os.getpid(), socket.gethostname(), now()))
        return held.pop_all()


def _flock_for_run(file: IO[str]) -> int | None:
    deadline = time.monotonic() + 0.3  # `status` and `gc` hold it for an instant, to see whether it is free
    while True:
        try:
            return _flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise LockedError from None
            time.sleep(_RETRY_SECONDS)


def check_held(workspace: Workspace, run: str) -> None:
    """Raise unless this run has the run lock. Any process of the run may ask, on any host."""
    if leases.last_beat(_run_lease(workspace) / run) is None:
        raise LockLostError


def _probe_flock(workspace: Workspace) -> int | None:
    """Take the run's `flock` for an instant, with the result of `_flock`."""
    try:
        with (workspace.work / "run.lock").open() as file:
            return _flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return None


def is_running(workspace: Workspace) -> bool:
    """Whether a run holds the lock. The caller holds the short lock, and may delete work files if none does."""
    try:
        device = _probe_flock(workspace)
    except BlockingIOError:
        return True
    return leases.is_held(_run_lease(workspace), device)


def seems_running(workspace: Workspace) -> bool:
    """Like `is_running`, but only reads, and takes seconds at most. A run that has just died elsewhere still counts."""
    try:
        device = _probe_flock(workspace)
    except BlockingIOError:
        return True
    for file in leases.files_of(_run_lease(workspace)):
        if (alive := leases.known_alive(file, device)) is None:
            is_recent = abs(time.time() - (leases.last_beat(file) or 0)) < leases.EXPIRY_SECONDS
            alive = is_recent or leases.beats_within(file, _GLANCE_BEATS * leases.BEAT_SECONDS)
        if alive:
            return True
    return False


def time_of_run(workspace: Workspace, run: str) -> float:
    """The present time by the clock that dates this run's files: the caller's own, unless the lease shows another."""
    file = _run_lease(workspace) / run
    beat, glance = leases.last_beat(file), _GLANCE_BEATS * leases.BEAT_SECONDS
    if beat is not None and abs(time.time() - beat) > glance and leases.beats_within(file, glance):
        return leases.last_beat(file) or beat
    return time.time()


def last_owner(workspace: Workspace) -> RunOwner | None:
    """Who took the run lock last, and may hold it still."""
    return records.load(RunOwner, workspace.work / "owner.json")


@contextmanager
def exclusive(workspace: Workspace, run: str | None = None, frees_space: bool = False) -> Iterator[Callable[[], None]]:
    """A short lock for changing the set of versions. On behalf of a `run`, it raises if that has lost the run lock.

    It gives a function that raises if either lock has been lost since. A caller that `frees_space` goes on without the
    lease where a full disk has no room for one.
    """
    with ExitStack() as held:
        device = _flock(held.enter_context((workspace.work / "versions.lock").open("a")), fcntl.LOCK_EX)
        lease = None
        try:
            while (lease := leases.take(workspace.leases / "versions", secrets.token_hex(8), device)) is None:
                time.sleep(_RETRY_SECONDS)
            held.callback(lease.release)
        except OSError as error:
            if not (frees_space and out_of_space(error)):
                raise

        def check() -> None:
            if lease and leases.last_beat(lease.file) is None:
                raise LockLostError
            if run:
                check_held(workspace, run)

        workspace.refresh()
        check()
        yield check


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
