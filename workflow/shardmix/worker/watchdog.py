"""Watching over a job from another thread."""

import contextlib
import os
import time
from concurrent.futures import Future
from pathlib import Path

from shardmix import units
from shardmix.errors import ShardmixError
from shardmix.memory.gauge import Gauge, resident
from shardmix.worker import lifeline

_LAST_MARGIN = 24 * units.MB  # more than a job can touch between two looks
_LOOK_SECONDS = 0.005
_HEAD_SECONDS = 0.5


def watch(job: Future[None], rule: str, run: Path, limit: int, gauge: Gauge) -> None:
    """Wait for the job. Raise just short of its memory limit, and exit when the head of `run` has ended."""
    looked = time.monotonic()
    while not job.done():
        gauge.trim_near_limit()
        if resident() >= limit - _LAST_MARGIN:
            raise ShardmixError(
                f"A {rule} job stopped short of its memory limit of {units.size(limit)}. Huge rows, thousands of "
                f"columns or a very large plan can cause that. Set execution.memory: {units.setting(2 * limit)}, "
                "on a machine that has more than that."
            )
        time.sleep(_LOOK_SECONDS)
        if time.monotonic() - looked > _HEAD_SECONDS:
            looked = time.monotonic()
            if lifeline.is_cut(run):
                with contextlib.suppress(OSError):
                    print("its run was stopped, or a newer run has taken over", flush=True)
                os._exit(1)
    job.result()
