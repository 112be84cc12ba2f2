"""Telling a run that is stuck from one that is busy. `status` and a run that finds the output locked both ask here.

The answer comes from the times of the files in the run's folder, so it needs nothing of a head that hangs.
"""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from shardmix import units
from shardmix.run import progress
from shardmix.run.slurm_waits import WAITING
from shardmix.storage import disk, locks, records
from shardmix.storage.locks import RunOwner
from shardmix.storage.workspace import Workspace

_LIMIT = "stuck_after.json"


@dataclass(frozen=True)
class _Limit:
    seconds: int


@dataclass(frozen=True)
class Activity:
    idle_seconds: int | None  # since the run's last progress, or None if it has no folder yet
    finished: bool  # Its work is done, and a workflow that includes it keeps the lock for its own rules.
    stuck: bool
    waiting: str | None

    def describe(self) -> str:
        """Whole sentences for the user, or nothing if there is nothing to tell."""
        if self.finished:
            return "Its work is done, and it keeps the lock until the rest of its workflow has ended."
        if self.idle_seconds is None:
            return ""
        idle = f"It has made no progress for {units.duration(self.idle_seconds)}"
        verdict = ", and counts as stuck." if self.stuck else "."
        return idle + verdict + (f" {self.waiting.rstrip('.')}." if self.waiting else "")


def record_limit(run: Path, stuck_after: int) -> None:
    """Note the run's own `execution.stuck_after` in its folder, where `status` finds it."""
    records.save(run / _LIMIT, _Limit(stuck_after), synced=False)


def activity(workspace: Workspace, owner: RunOwner, stuck_after: int | None = None) -> Activity:
    """What the owner's run is doing. It is stuck past `stuck_after` seconds, by default those of its own config.

    A run of the first release notes no limit. Nor does it say when it has finished, so it never counts as stuck.
    """
    run = workspace.runs / owner.run
    disk.refresh(workspace.runs, run)
    limit, finished = records.load(_Limit, run / _LIMIT), progress.is_finished(run)
    if (last := progress.last_progress(run)) is None:
        return Activity(None, finished, stuck=False, waiting=None)
    idle = max(0, int(locks.time_of_run(workspace, owner.run) - last))
    stuck = limit is not None and not finished and idle > (limit.seconds if stuck_after is None else stuck_after)
    return Activity(idle, finished, stuck, _waiting(run))


def _waiting(run: Path) -> str | None:
    with contextlib.suppress(OSError):
        return " ".join((run / WAITING).read_text(errors="replace").split()) or None
    return None
