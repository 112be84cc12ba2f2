"""What shardmix asks of Slurm itself: the state of its jobs, and to cancel those that are no longer wanted."""

import getpass
import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from shardmix.errors import ShardmixError, first_line

# This file is in a run's folder while the run may have jobs in Slurm. It holds the folder's path.
SUBMITTED = "submitted"


@dataclass(frozen=True)
class QueueEntry:
    """One job, as squeue lists it."""

    state: str
    partition: str
    reason: str  # why it is pending


def queue(name: str, clusters: str | None = None) -> dict[str, QueueEntry]:
    """The jobs of this name by their ids, with those that ended a short while ago.

    Raises ShardmixError if squeue fails. `clusters` is for jobs that were sent to another cluster than this one.
    """
    options = ["--noheader", "--all", "--array", "--states=all", f"--name={name}", "--format=%i|%T|%P|%r"]
    lines = _call("squeue", *options, *_on(clusters)).splitlines()
    rows = [line.strip().split("|", 3) for line in lines]
    return {row[0]: QueueEntry(*row[1:]) for row in rows if len(row) == 4}  # Other lines name a cluster.


def cancel(ids: Sequence[str], clusters: str | None = None) -> None:
    """Raises ShardmixError if scancel fails."""
    _call("scancel", *_on(clusters), *ids)


def _on(clusters: str | None) -> list[str]:
    return [f"--clusters={clusters}"] if clusters else []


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
        listed = _call("squeue", "--noheader", f"--user={getpass.getuser()}", "--format=%i %k")
        jobs = [
            line.split()[0] for line in listed.splitlines() if re.search(rf"_wildcards_{re.escape(run.name)}_", line)
        ]
        if jobs:
            cancel(jobs)
    except ShardmixError as error:
        return [f"Warning: an earlier run may have left Slurm jobs, which will stop by themselves. {error}"]
    return [f"Cancelled {len(jobs):,} Slurm job(s) of an earlier run."] if jobs else []


def _call(*command: str) -> str:
    # A user's defaults, such as SQUEUE_PARTITION, would hide jobs, which would then seem to have vanished.
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_"))}
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=60, check=True, env=environment).stdout
    except (OSError, subprocess.SubprocessError) as error:
        said = error.stderr.split() if isinstance(error, subprocess.CalledProcessError) else []
        raise ShardmixError(f"{command[0]} failed: {' '.join(said) or first_line(error)}") from None
