"""Running one job from its spec. This module is imported before any library reads the environment."""

import errno
import importlib
import json
import os
import pickle
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NoReturn

from shardmix import disk, memory, units
from shardmix.errors import InputError, ShardmixError, full_disk
from shardmix.jobs import guard, libraries
from shardmix.specs import Context, Job
from shardmix.storage import SourceChangedError

_FUNCTIONS = {
    "digest": "sources.digests:digest",
    "ingest": "sources.ingest:ingest",
    "scan": "scan.jobs:scan",
    "keys": "scan.leaks:check_keys",
    "mix": "mix.jobs:mix",
    "deal": "mix.jobs:deal",
    "gather": "mix.jobs:gather",
    "publish": "publish.job:publish",
    "hash": "verify.hashing:hash_rows",
    "compare": "verify.comparing:compare",
}


def execute(job: Job, context: Context) -> None:
    module, function = _FUNCTIONS[job.kind].split(":")
    try:
        getattr(importlib.import_module(f"shardmix.{module}"), function)(job.work, context)
    except Exception as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or "No space left" in str(error):
            raise full_disk(context.workspace.output, context.workspace.scratch_root) from None
        if isinstance(error, OSError) and error.strerror:
            raise ShardmixError(f"{error.filename or 'A file'}: {error.strerror}. Fix that and run again.") from None
        raise


def _fail(stem: Path, error: ShardmixError) -> NoReturn:
    print(f"Error: {error}", file=sys.stderr, flush=True)
    final = isinstance(error, InputError | SourceChangedError)
    try:
        stem.with_suffix(".error").write_text(json.dumps([str(error), error.exit_code, final]))
    finally:
        os._exit(error.exit_code)


def main(receipt: str, threads: str, megabytes: str) -> None:
    """Run the job whose receipt is to be written, within what Snakemake granted it."""
    started, stem = time.monotonic(), Path(receipt).resolve().with_suffix("")
    run = stem.parent.parent
    libraries.configure(int(threads))
    workspace, limit, overhead, job, shared = pickle.loads(stem.with_suffix(".spec").read_bytes())
    if earlier := disk.read_json(stem.with_suffix(".error")):
        if earlier[2]:  # a retry cannot help
            sys.exit(earlier[1])
        stem.with_suffix(".error").unlink()
    granted = min(limit, max(int(megabytes) * units.MB - overhead, job.needs))
    gauge = memory.Gauge(granted, int(threads))
    with stem.with_suffix(".steps").open("wb", buffering=0) as steps:
        context = Context(workspace, run, gauge, int(threads), advance=lambda: steps.write(b"."))
        context.shared = pickle.loads((run / shared).read_bytes()) if shared else None
        running = ThreadPoolExecutor(1).submit(execute, job, context)
        try:
            guard.watch(running, job.kind, run, limit, gauge)
        except KeyboardInterrupt:
            os._exit(130)
        except ShardmixError as error:
            _fail(stem, error)
    measured = {"rule": job.kind, "host": socket.gethostname(), "planned": job.cost, "threads": int(threads)}
    measured |= {"seconds": round(time.monotonic() - started, 3), "peak": memory.peak(), **context.measured}
    disk.write_json(stem.with_suffix(".json"), measured, synced=False)  # only this run reads it
    sys.stdout.flush()
    os._exit(0)  # all is on disk, and freeing the libraries' memory one by one would only take time
