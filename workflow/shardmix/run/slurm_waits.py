"""Saying what a run waits for in Slurm: now and then on stderr, and at all times in a file that `status` shows."""

import contextlib
import sys
from pathlib import Path

from shardmix import units
from shardmix.storage import disk

WAITING = "waiting.txt"  # in the run's folder, with one line, for as long as something waits
_FIRST_NOTE_SECONDS = 60
_LONGEST_PAUSE_SECONDS = 1800


class WaitNotice:
    def __init__(self, folder: Path) -> None:
        self._path = folder / WAITING
        self._pause = _FIRST_NOTE_SECONDS
        self._printed_at: float | None = None

    def show(self, what: str, since: float, now: float) -> None:
        """Record a wait. A long one is also printed, at pauses that double up to a limit."""
        waited = now - since
        line = f"Waiting for Slurm{f' for {units.duration(waited)}' if waited else ''}: {what}"
        # A full disk, or a folder that a newer run has removed, is for the jobs to report.
        with contextlib.suppress(OSError), disk.replacing(self._path, synced=False) as partial:
            partial.write_text(f"{line}\n", encoding="utf-8")
        if waited >= _FIRST_NOTE_SECONDS and (self._printed_at is None or now - self._printed_at >= self._pause):
            print(line, file=sys.stderr, flush=True)
            self._printed_at = now
            self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)

    def clear(self) -> None:
        self._pause, self._printed_at = _FIRST_NOTE_SECONDS, None
        with contextlib.suppress(OSError):
            self._path.unlink()
