"""Watching a job's memory, and whether its run is still alive.

This runs in the job's own process, while another thread does the work.
"""

import contextlib
import os
import time
from concurrent.futures import Future
from pathlib import Path

from shardmix import units
from shardmix.errors import ShardmixError
from shardmix.memory.gauge import Gauge, resident
from shardmix.worker import lifeline

_MEMORY_MARGIN = 24 * units.MB  # more than a job can touch between two checks
_MEMORY_CHECK_SECONDS = 0.005
_HEAD_CHECK_SECONDS = 0.5


def watch(job: Future[None], rule: str, run: Path, limit: int, gauge: Gauge) -> None:
    """Wait for `job`, which belongs to `rule`, and raise any error that it ends with.

    Raises just before the process reaches `limit` bytes. Exits the process once the head of the run in the folder `run`
    has ended.
    """
    head_checked = time.monotonic()
    while not job.done():
        gauge.trim_near_limit()
        if resident() >= limit - _MEMORY_MARGIN:
            raise ShardmixError(
                f"A {rule} job stopped short of its memory limit of {units.size(limit)}. Huge rows, thousands of "
                f"columns or a very large plan can cause that. Set execution.memory: {units.setting(2 * limit)}, "
                "on a machine that has more than that."
            )
        time.sleep(_MEMORY_CHECK_SECONDS)
        if time.monotonic() - head_checked > _HEAD_CHECK_SECONDS:
            head_checked = time.monotonic()
            if lifeline.is_cut(run):
                with contextlib.suppress(OSError):
                    print("its run was stopped, or a newer run has taken over", flush=True)
                os._exit(1)
    job.result()
