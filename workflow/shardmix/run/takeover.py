"""Making an output ready for a run: taking its lock, and ending what a dead run left behind."""

import shutil
from contextlib import ExitStack
from pathlib import Path

from shardmix import units
from shardmix.errors import InputError, LockedError, ShardmixError
from shardmix.run import progress, slurm, stalls
from shardmix.storage import disk, locks
from shardmix.storage.workspace import Workspace


def lock(workspace: Workspace, run_id: str, stuck_after: int) -> ExitStack:
    """Create the output if need be, and take its run lock. Closing the result gives the lock back.

    Where another run has it, the error says how that is doing. It is no LockedError if that run has made no progress
    for `stuck_after` seconds, since a schedule takes such an error for success.
    """
    if workspace.current.exists() and not workspace.current.is_symlink():
        raise InputError(f"{workspace.current} is not a link that shardmix made. Move it away, or use another output.")
    try:
        workspace.store.mkdir(parents=True, exist_ok=True)
    except (PermissionError, FileExistsError, NotADirectoryError) as error:
        raise InputError(f"Cannot write to the output {workspace.output}: {error.strerror}.") from None
    try:
        return locks.acquire(workspace, run_id)
    except LockedError:
        raise _refusal(workspace, stuck_after) from None


def _refusal(workspace: Workspace, stuck_after: int) -> ShardmixError:
    workspace.refresh()
    busy, again = f"Another run is working on {workspace.output}", "Try again when it has ended."
    if (owner := locks.last_owner(workspace)) is None:
        return LockedError(f"{busy}. {again}")
    activity = stalls.activity(workspace, owner, stuck_after)
    found = f"{busy} (process {owner.pid} on {owner.host}, since {owner.started}). {activity.describe()}".rstrip()
    if not activity.stuck:
        return LockedError(f"{found} {again}")
    return ShardmixError(
        f"{found} End process {owner.pid} on {owner.host} and run again: finished work is kept. If such waits are "
        f"usual here, raise execution.stuck_after, which is {units.duration(stuck_after)}."
    )


def make_folder(workspace: Workspace, run_id: str, stuck_after: int) -> Path:
    """Create the new run's folder, with what others need to see whether the run gets on."""
    folder = workspace.runs / run_id
    folder.mkdir(parents=True)
    progress.write_totals(folder, {})
    stalls.record_limit(folder, stuck_after)
    return folder


def end_earlier_runs(workspace: Workspace, run_id: str) -> list[str]:
    """Stop their jobs and delete their half-written files. Gives notes for the user."""
    notes = []
    with locks.exclusive(workspace, run_id):
        for folder in workspace.runs.glob("*"):
            notes += slurm.cancel_leftovers(folder)
            shutil.rmtree(folder, ignore_errors=True)  # Its jobs see this, and stop.
    for partial in [*workspace.store.glob(f".*{disk.PARTIAL}"), *workspace.piles.glob(f"*/.*{disk.PARTIAL}")]:
        partial.unlink(missing_ok=True)
    return notes
