"""Running one job from its spec. This module is imported before any library reads the environment."""

import errno
import importlib
import json
import os
import pickle
import resource
import socket
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NoReturn

from shardmix import disk, memory, units
from shardmix.errors import InputError, ShardmixError
from shardmix.specs import Context, Job
from shardmix.storage import SourceChangedError

_FUNCTIONS = {
    "digest": "sources.digests:digest",
    "ingest": "sources.ingest:ingest",
    "scan": "scan.jobs:scan",
    "keys": "scan.jobs:check_keys",
    "mix": "mix.jobs:mix",
    "deal": "mix.jobs:deal",
    "gather": "mix.jobs:gather",
    "publish": "publish.job:publish",
    "hash": "verify.jobs:hash_rows",
    "compare": "verify.jobs:compare",
}
_FRUGAL = "_SHARDMIX_FRUGAL"
_LAST_MARGIN = 24 * units.MB  # more than a job can touch between two looks of the guard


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


def full_disk(*folders: Path | None) -> ShardmixError:
    where = " or ".join(str(folder) for folder in folders if folder)
    return ShardmixError(f"No space is left on the disk of {where}. Free some and run again: finished work is kept.")


def _configure(threads: int, reuse: bool) -> None:
    os.environ["POLARS_MAX_THREADS"] = os.environ["OMP_NUM_THREADS"] = str(threads)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # Touching fresh pages is a third of the time with the allocators' defaults. Huge pages make it cheaper, and one
    # arena lets any thread reuse what another freed. jemalloc's first arena gives large blocks back at once, which
    # suits a job that is short of memory. With more memory the job's thread gets a second arena that keeps them.
    common = f"dirty_decay_ms:{1000 * memory.DECAY_SECONDS:.0f},muzzy_decay_ms:0,lg_extent_max_active_fit:40,thp:always"
    os.environ["_RJEM_MALLOC_CONF"] = f"{common},narenas:1"
    os.environ["JE_ARROW_MALLOC_CONF"] = f"{common},narenas:{1 + reuse},oversize_threshold:{1 << 40}"
    if sys.platform == "linux":  # Arrow's default, mimalloc, often keeps pages when it is asked to give them back
        os.environ["ARROW_DEFAULT_MEMORY_POOL"] = "jemalloc"


def _fail(stem: Path, error: ShardmixError) -> NoReturn:
    print(f"Error: {error}", file=sys.stderr, flush=True)
    final = isinstance(error, InputError | SourceChangedError)
    try:
        stem.with_suffix(".error").write_text(json.dumps([str(error), error.exit_code, final]))
    finally:
        os._exit(error.exit_code)


def _guard(stem: Path, run: Path, limit: int, job: Future[None], reuse: bool) -> None:
    """Wait for the job. End it just short of its memory limit, or when a newer run has removed this run's folder."""
    looked = time.monotonic()
    while memory.resident() < limit - _LAST_MARGIN:
        if job.done():
            return
        time.sleep(0.005)
        if time.monotonic() - looked > 1:
            looked = time.monotonic()
            if not run.exists():
                os._exit(1)
    if reuse:  # kept pages may be all that is too much, so start again without them. Finished shards stay
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {_FRUGAL: "1"})
    _fail(
        stem,
        ShardmixError(
            f"A {stem.parent.name} job stopped short of its memory limit of {units.size(limit)}: "
            "the rows are larger than "
            f"their footers say, or very wide. Set execution.memory: {units.setting(2 * limit)}, or use smaller shards."
        ),
    )


def main(receipt: str, threads: str, megabytes: str) -> None:
    """Run the job whose receipt is to be written, within what Snakemake granted it."""
    started, stem = time.monotonic(), Path(receipt).resolve().with_suffix("")
    run = stem.parent.parent
    spec = stem.with_suffix(".spec").read_bytes()
    _configure(int(threads), reuse := bool(spec[0]) and _FRUGAL not in os.environ)
    workspace, limit, overhead, job, shared = pickle.loads(spec[1:])
    if earlier := disk.read_json(stem.with_suffix(".error")):
        if earlier[2]:  # a retry cannot help
            sys.exit(earlier[1])
        stem.with_suffix(".error").unlink()
    granted = min(limit, max(int(megabytes) * units.MB - overhead, job.needs))
    gauge = memory.Gauge(granted, reuse)
    with stem.with_suffix(".steps").open("wb", buffering=0) as steps:
        context = Context(workspace, run, gauge, int(threads), advance=lambda: steps.write(b"."))
        context.shared = pickle.loads((run / shared).read_bytes()) if shared else None
        running = ThreadPoolExecutor(1).submit(execute, job, context)
        try:
            _guard(stem, run, limit, running, reuse)
            running.result()
        except KeyboardInterrupt:
            os._exit(130)
        except ShardmixError as error:
            _fail(stem, error)
    measured = {"rule": job.kind, "host": socket.gethostname(), "planned": job.cost, "threads": int(threads)}
    measured |= {"seconds": round(time.monotonic() - started, 3), "peak": _peak(), **context.measured}
    disk.write_json(stem.with_suffix(".json"), measured)
    sys.stdout.flush()
    os._exit(0)  # all is on disk, and freeing the libraries' memory one by one would only take time


def _peak() -> int:
    status = Path("/proc/self/status")
    if status.exists():  # getrusage would count the parent's memory before exec as well
        return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
