"""Running one job from its spec. `scripts/job.py` calls this, in a process of its own for each job.

A job's files share a stem, such as `RUN/mix/3`: its spec, its log, its progress, and in the end a receipt or an error.
This module and its imports must not load NumPy, pyarrow or polars, which read the environment as they start.
"""

import faulthandler
import os
import signal
import socket
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NoReturn

from shardmix import units
from shardmix.errors import InputError, OutOfSpaceError, ShardmixError, named, out_of_space
from shardmix.memory.gauge import Gauge, peak
from shardmix.memory.imports import without_collector
from shardmix.model.jobs import JobContext, JobSpec
from shardmix.model.receipts import JobReceipt
from shardmix.storage import access, fingerprints, records
from shardmix.storage.fingerprints import SourceChangedError
from shardmix.worker import libraries, watchdog
from shardmix.worker.dispatch import execute, function_for
from shardmix.worker.failures import Failure


def _fail(stem: Path, error: BaseException) -> NoReturn:
    """Record the failure and exit. On a full disk nothing can be recorded, so the exit status then is the errno."""
    status = error.number if isinstance(error, OutOfSpaceError) else out_of_space(error)
    try:
        if isinstance(error, ShardmixError):
            failure = Failure(str(error), error.exit_code, not isinstance(error, InputError | SourceChangedError))
        else:
            failure = Failure(f"A {stem.parent.name} job failed with an unexpected {named(error)}", see_log=True)
            traceback.print_exception(error)
        if not status:
            status = failure.exit_code
            failure.save(stem)
        print(f"Error: {failure.message}", file=sys.stderr, flush=True)
    except OSError as unrecorded:
        status = out_of_space(unrecorded) or status
    finally:
        os._exit(status or 1)


def main(receipt: str, threads: str, megabytes: str) -> NoReturn:
    """Run the job whose receipt is to be written, within what Snakemake granted it."""
    stem = Path(receipt).resolve().with_suffix("")
    faulthandler.enable()  # so that a crash in a library leaves a traceback in the log
    if earlier := Failure.load(stem):
        if not earlier.retryable:
            sys.exit(earlier.exit_code)
        stem.with_suffix(".error").unlink()
    try:
        _run(stem, int(threads), int(megabytes))
    except KeyboardInterrupt:
        os._exit(128 + signal.SIGINT)
    except BaseException as error:  # a panic in polars is no Exception
        _fail(stem, error)
    sys.stdout.flush()
    os._exit(0)  # all is on disk, and freeing the libraries' memory one by one would only take time


def _run(stem: Path, threads: int, megabytes: int) -> None:
    started = time.monotonic()
    run = stem.parent.parent
    libraries.configure(threads, stem.parent.name)
    with without_collector():
        spec = JobSpec.load(stem.with_suffix(".spec"))  # This imports NumPy and pyarrow.
        function_for(spec.job.work)  # This imports the job's own code, while the collector is still off.
    job = spec.job
    spec.workspace.refresh()
    fingerprints.compare_from(run, spec.viewpoint)
    access.configure(spec.servers)
    granted = min(spec.memory_limit, max(megabytes * units.MB - spec.overhead, job.memory))
    gauge = Gauge(granted, threads)
    with stem.with_suffix(".steps").open("wb", buffering=0) as steps:
        context = JobContext(spec.workspace, run, gauge, threads, advance=lambda: steps.write(b"."))
        running = ThreadPoolExecutor(1).submit(execute, job, context)
        watchdog.watch(running, job.rule, spec.memory_limit, context)
    seconds = round(time.monotonic() - started, 3)
    receipt = JobReceipt(
        job.rule, socket.gethostname(), job.cost, threads, seconds, peak(), context.decoded, context.spilled
    )
    records.save(stem.with_suffix(".json"), receipt, synced=False)  # Only this run reads it.
