"""What shardmix asks of Slurm itself: to cancel the jobs of a run that died."""

import getpass
import re
import subprocess
from pathlib import Path

from shardmix.errors import ShardmixError, first_line

SUBMITTED = "submitted"  # this file is in a run's folder while the run may have jobs in Slurm


def cancel_leftovers(run: Path) -> list[str]:
    """Cancel the run's jobs, which carry its id in their comments. Gives notes for the user."""
    if not (run / SUBMITTED).exists():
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
