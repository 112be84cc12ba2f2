"""Watching a job's memory, and whether its run is still alive.

This runs in the job's own process, while another thread does the work.
"""

import contextlib
import os
import time
from concurrent.futures import Future

from shardmix import units
from shardmix.errors import ShardmixError
from shardmix.memory.gauge import resident
from shardmix.model.jobs import JobContext
from shardmix.worker import lifeline

_MEMORY_MARGIN = 24 * units.MB  # more than a job can touch between two checks
_MEMORY_CHECK_SECONDS = 0.005
_HEAD_CHECK_SECONDS = 0.5


def watch(job: Future[None], rule: str, limit: int, context: JobContext) -> None:
    """Wait for `job`, which belongs to `rule`, and raise any error that it ends with.

    Raises just before the process reaches `limit` bytes. Exits the process once the head of its run has ended.
    """
    head_checked = time.monotonic()
    while not job.done():
        context.gauge.trim_near_limit()
        if resident() >= limit - _MEMORY_MARGIN:
            raise ShardmixError(_out_of_memory(rule, limit, context.user_code))
        time.sleep(_MEMORY_CHECK_SECONDS)
        if time.monotonic() - head_checked > _HEAD_CHECK_SECONDS:
            head_checked = time.monotonic()
            if lifeline.is_cut(context.run_folder):
                with contextlib.suppress(OSError):
                    print("its run was stopped, or a newer run has taken over", flush=True)
                os._exit(1)
    job.result()


def _out_of_memory(rule: str, limit: int, user_code: str) -> str:
    more = f"execution.memory: {units.setting(2 * limit)}, on a machine that has more than that."
    if user_code:
        return f"{user_code} reached the memory limit of {units.size(limit)}. Make it hold less, or set {more}"
    return (
        f"A {rule} job stopped short of its memory limit of {units.size(limit)}. Huge rows, thousands of "
        f"columns or a very large plan can cause that. Set {more}"
    )
