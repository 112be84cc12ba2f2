"""Ctrl-C, SIGTERM and SIGHUP in the head. They stop the jobs and end the run with a message that names them."""

import signal
import threading
from collections.abc import Callable

from shardmix.errors import ShardmixError


class StopSignals:
    def __init__(self, stop_jobs: Callable[[], None]) -> None:
        self._stop_jobs = stop_jobs
        self.error: ShardmixError | None = None  # set once a signal has come

    def install(self) -> None:
        """Take the signals, unless they are ignored, as under nohup.

        Snakemake's scheduler takes SIGTERM when it starts, so call this again after that.
        """
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) not in (signal.SIG_IGN, self._handle):
                    signal.signal(number, self._handle)

    def _handle(self, number: int, frame: object) -> None:
        """Snakemake would let its jobs finish after SIGTERM. After a KeyboardInterrupt it cancels them."""
        name = "Ctrl-C (SIGINT)" if number == signal.SIGINT else signal.Signals(number).name
        self.error = self.error or ShardmixError(f"The run was stopped by {name}. The same command resumes the work.")
        self._stop_jobs()
        raise KeyboardInterrupt
