"""Making a fault land at its moment.

Every process of a run counts what it does to the output's files, by an audit hook, in one counter for each phase.
A moment is a phase and a count, and the process that reaches it causes the fault before it goes on.
"""

import os
import signal
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

from system.faults.damage import Damage

HEAD = "head"  # what the head does itself: footers, planning, and the jobs' specs
BEFORE, BETWEEN, AFTER = (f"publish, {when} its renames" for when in ("before", "between", "after"))
PHASES = (HEAD, "ingest", "scan", "keys", "plan", "mix", "deal", "gather", "export", BEFORE, BETWEEN, AFTER)
VICTIMS = ("run", "head", "job")

_FILE_EVENTS = {"open", "os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.link", "os.symlink"}
_COUNTERS, _HIT = "counters", "hit"


@dataclass(frozen=True)
class Fault:
    phase: str
    moment: int  # the number of the file event in that phase, from 1
    victim: str | None = None  # what gets SIGKILL
    damage: Damage | None = None  # what is done while the run goes on


def events(folder: Path) -> dict[str, int]:
    """How many file events each phase had, in the run that was started in this folder."""
    return {path.name: path.stat().st_size for path in (folder / _COUNTERS).iterdir()}


def was_hit(folder: Path) -> bool:
    return (folder / _HIT).exists()


class Watch:
    """The audit hook of one process, which must be in the process group that the head leads."""

    def __init__(self, folder: Path, rule: str, fault: Fault | None) -> None:
        self._folder, self._fault = folder, fault
        self._phase = BEFORE if rule == "publish" else rule
        self._output = str(folder / "out")
        self._own = threading.local()

    def install(self) -> None:
        (self._folder / _COUNTERS).mkdir(exist_ok=True)
        sys.addaudithook(self._on_event)

    def _on_event(self, event: str, arguments: tuple) -> None:
        if event not in _FILE_EVENTS or getattr(self._own, "is_busy", False):
            return
        paths = [os.path.abspath(each) for each in arguments[:2] if isinstance(each, str | os.PathLike)]
        # Jobs look at the lifeline by the clock, so that would make the counts differ from run to run.
        if not any(path.startswith(self._output) and not path.endswith("lifeline") for path in paths):
            return
        self._own.is_busy = True
        try:
            moment = self._count()
            if self._fault and (self._fault.phase, self._fault.moment) == (self._phase, moment):
                self._strike(self._fault)
        finally:
            self._own.is_busy = False
        if event == "os.rename":
            self._pass_rename(Path(paths[-1]))

    def _count(self) -> int:
        """Appending gives each event a number of its own, also among jobs that run side by side."""
        with (self._folder / _COUNTERS / self._phase).open("ab", buffering=0) as counter:
            counter.write(b".")
            return counter.tell()

    def _pass_rename(self, target: Path) -> None:
        if target.parent == Path(self._output, "versions"):
            self._phase = BETWEEN
        elif target == Path(self._output, "current"):
            self._phase = AFTER

    def _strike(self, fault: Fault) -> None:
        if fault.damage and not fault.damage.apply(Path(self._output)):
            return
        (self._folder / _HIT).touch()
        if fault.victim:
            head = os.getpgrp()
            os.kill({"run": -head, "head": head, "job": os.getpid()}[fault.victim], signal.SIGKILL)
