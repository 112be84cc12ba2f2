"""What shardmix asks of Slurm itself: to cancel the jobs of a run that died."""

import getpass
import os
import re
import subprocess
from pathlib import Path

from shardmix.errors import ShardmixError, first_line

# This file is in a run's folder while the run may have jobs in Slurm. It holds the folder's path.
SUBMITTED = "submitted"


def mark_submitted(run: Path) -> None:
    (run / SUBMITTED).write_bytes(bytes(run))


def _has_jobs(run: Path) -> bool:
    """In a copy of an output, the jobs belong to the original's run for as long as that is there."""
    if not (run / SUBMITTED).exists():
        return False
    stated = (run / SUBMITTED).read_bytes()
    return not stated or not os.path.exists(stated) or run.samefile(os.fsdecode(stated))


def cancel_leftovers(run: Path) -> list[str]:
    """Cancel the run's jobs, which carry its id in their comments. Gives notes for the user."""
    if not _has_jobs(run):
        return []
    try:
        queue = _call("squeue", "--noheader", f"--user={getpass.getuser()}", "--format=%i %k")
        jobs = [
            line.split()[0] for line in queue.splitlines() if re.search(rf"_wildcards_{re.escape(run.name)}_", line)
        ]
        if jobs:
            _call("scancel", *jobs)
    except ShardmixError as error:
        return [f"Warning: an earlier run may have left Slurm jobs, which will stop by themselves. {error}"]
    return [f"Cancelled {len(jobs):,} Slurm job(s) of an earlier run."] if jobs else []


def _call(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout
    except (OSError, subprocess.SubprocessError) as error:
        raise ShardmixError(f"{command[0]} failed: {first_line(error)}") from None
