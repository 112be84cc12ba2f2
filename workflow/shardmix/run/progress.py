"""How far a run has come, as any process can read it from the run's folder.

The head writes how many steps each rule has in all. A job adds one byte to its own `.steps` file for each step.
"""

import contextlib
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from shardmix.storage import disk

_TOTALS = "steps.json"
_FINISHED = "finished"


class Progress(NamedTuple):
    done: int
    total: int


def write_totals(run: Path, steps: Mapping[str, int]) -> None:
    disk.write_json(run / _TOTALS, steps)


def mark_finished(run: Path) -> None:
    """Note that the run has no further stage."""
    with contextlib.suppress(OSError):  # A disk that has just filled up must not fail a run that is done.
        (run / _FINISHED).touch()


def is_finished(run: Path) -> bool:
    return (run / _FINISHED).exists()


def last_progress(run: Path) -> float | None:
    """When the run last began, planned a stage, or had a job start, take a step or end. None if it never did."""
    times = []
    for pattern in (_TOTALS, "*/*.steps", "*/*.json"):
        for path in run.glob(pattern):
            with contextlib.suppress(FileNotFoundError):
                times.append(path.stat().st_mtime)
    return max(times, default=None)


def progress(run: Path) -> dict[str, Progress]:
    """The progress of each rule that has jobs so far."""
    done: Counter[str] = Counter()
    for path in run.glob("*/*.steps"):
        with contextlib.suppress(FileNotFoundError):
            done[path.parent.name] += path.stat().st_size
    return {rule: Progress(min(done[rule], total), total) for rule, total in disk.read_json(run / _TOTALS, {}).items()}
