"""Watching over a job from another thread."""

import os
import time
from concurrent.futures import Future
from pathlib import Path

from shardmix import memory, units
from shardmix.errors import ShardmixError

_LAST_MARGIN = 24 * units.MB  # more than a job can touch between two looks
_LOOK_SECONDS = 0.005


def watch(job: Future[None], kind: str, run: Path, limit: int, gauge: memory.Gauge) -> None:
    """Wait for the job. Raise just short of its memory limit, and exit when a newer run has removed `run`."""
    looked = time.monotonic()
    while not job.done():
        gauge.settle()
        if memory.resident() >= limit - _LAST_MARGIN:
            raise ShardmixError(
                f"A {kind} job stopped short of its memory limit of {units.size(limit)}: the rows are larger than "
                f"their footers say, or very wide. Set execution.memory: {units.setting(2 * limit)}, "
                "or use smaller shards."
            )
        time.sleep(_LOOK_SECONDS)
        if time.monotonic() - looked > 1:
            looked = time.monotonic()
            if not run.exists():
                os._exit(1)
    job.result()
