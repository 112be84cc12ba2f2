"""A file in a run's folder that tells the jobs whether their head still wants them.

The head removes it when it stops, and a newer run removes the whole folder. A head that is killed can remove nothing,
so it also holds a lock on the file, which the kernel frees. Only jobs on the head's own machine trust that lock.
Where there is no `flock`, the file names the head's process instead.
"""

import contextlib
import fcntl
import json
from dataclasses import asdict
from pathlib import Path

from shardmix.storage.processes import Process

_NAME = "lifeline"
_LOCKED = "locked"


class Lifeline:
    """The head's end."""

    def __init__(self, run: Path, local: bool) -> None:
        self._path = run / _NAME
        self._file = self._path.open("w")
        if local:
            try:
                fcntl.flock(self._file, fcntl.LOCK_EX)
                text = _LOCKED
            except OSError:
                text = json.dumps(asdict(Process.this()))
            with contextlib.suppress(OSError):
                self._file.write(text)
                self._file.flush()

    def cut(self) -> None:
        with contextlib.suppress(OSError), contextlib.closing(self._file):
            self._path.unlink()


def is_cut(run: Path) -> bool:
    """Whether a job of this run should stop."""
    try:
        with (run / _NAME).open() as file:
            if (text := file.read()) != _LOCKED:
                return text.endswith("}") and Process(**json.loads(text)).has_ended()
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:  # the head holds the lock, or the file system has a passing fault
        return isinstance(error, FileNotFoundError) or not run.exists()
    return True
