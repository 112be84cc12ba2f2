"""Making an output ready for a run: taking its lock, and ending what a dead run left behind."""

import shutil
from contextlib import ExitStack

from shardmix.errors import InputError
from shardmix.run import slurm
from shardmix.storage import disk, locks
from shardmix.storage.workspace import Workspace


def lock(workspace: Workspace, run_id: str) -> ExitStack:
    """Create the output if need be, and take its run lock. Closing the result gives the lock back."""
    if workspace.current.exists() and not workspace.current.is_symlink():
        raise InputError(f"{workspace.current} is not a link that shardmix made. Move it away, or use another output.")
    try:
        workspace.store.mkdir(parents=True, exist_ok=True)
    except (PermissionError, FileExistsError, NotADirectoryError) as error:
        raise InputError(f"Cannot write to the output {workspace.output}: {error.strerror}.") from None
    return locks.acquire(workspace, run_id)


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
