"""Showing a run's progress: bars on a terminal, and plain lines in a log.

A thread of the head polls what `progress` counts of the jobs' steps, and writes it to stderr.
"""

import sys
import threading
import time
from pathlib import Path

from shardmix.run.progress import Progress, progress

# What each rule's progress counts. The rules that are not listed count files.
_NOUNS = {"mix": "shards", "gather": "shards", "export": "shards", "deal": "chunks"} | dict.fromkeys(
    ["transform", "dedupe", "scan", "tally", "compare"], "parts"
)
_HIDDEN_RULES = ("plan", "publish", "keys")
_LINE_SECONDS = 60  # the longest pause between lines
_BAR_SECONDS = 0.5


class Display:
    """Shows the progress of the run whose files are in `folder`, from its creation until `close`."""

    def __init__(self, folder: Path, bars: bool) -> None:
        self._folder = folder
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._bars if bars else self._lines, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stop.set()
        self._thread.join()

    def _state(self) -> dict[str, Progress]:
        return {rule: state for rule, state in progress(self._folder).items() if rule not in _HIDDEN_RULES}

    def _lines(self) -> None:
        """Print a line for each rule that has advanced, at pauses that double up to a limit."""
        shown: dict[str, Progress] = {}
        started, ending = time.monotonic(), False
        while not ending:
            ending = self._stop.wait(min(_LINE_SECONDS, max(1.0, time.monotonic() - started)))
            for rule, (done, total) in self._state().items():
                if done and shown.get(rule) != (done, total):
                    shown[rule] = Progress(done, total)
                    print(f"{rule}: {done:,} of {total:,} {_NOUNS.get(rule, 'files')}", file=sys.stderr, flush=True)

    def _bars(self) -> None:
        from rich import progress as bars
        from rich.console import Console

        columns = "{task.description}", bars.BarColumn(), bars.MofNCompleteColumn(), "{task.fields[noun]}"
        with bars.Progress(
            *columns, bars.TimeElapsedColumn(), console=Console(stderr=True), auto_refresh=False
        ) as view:
            tasks: dict[str, bars.TaskID] = {}
            ending = False
            while not ending:
                ending = self._stop.wait(_BAR_SECONDS)
                for rule, (done, total) in self._state().items():
                    if rule not in tasks:
                        tasks[rule] = view.add_task(rule, noun=_NOUNS.get(rule, "files"))
                    view.update(tasks[rule], completed=done, total=total)
                view.refresh()
