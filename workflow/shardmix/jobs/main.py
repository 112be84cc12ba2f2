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


class _NoPandas:
    """pyarrow imports pandas wherever it is installed. That costs each job 0.4 s and 30 MB."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name, name=name)


def _configure(threads: int) -> None:
    os.environ["POLARS_MAX_THREADS"] = os.environ["OMP_NUM_THREADS"] = str(threads)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    os.environ["ARROW_DEFAULT_MEMORY_POOL"] = "system"  # see heap.py
    # polars has a jemalloc of its own: one arena for all threads, in huge pages, which go back soon after their use.
    os.environ["_RJEM_MALLOC_CONF"] = (
        "narenas:1,thp:always,dirty_decay_ms:250,muzzy_decay_ms:0,lg_extent_max_active_fit:40"
    )
    sys.meta_path.insert(0, _NoPandas())


def _fail(stem: Path, error: ShardmixError) -> NoReturn:
    print(f"Error: {error}", file=sys.stderr, flush=True)
    final = isinstance(error, InputError | SourceChangedError)
    try:
        stem.with_suffix(".error").write_text(json.dumps([str(error), error.exit_code, final]))
    finally:
        os._exit(error.exit_code)


def _is_within(limit: int, gauge: memory.Gauge) -> bool:
    gauge.settle()
    return memory.resident() < limit - _LAST_MARGIN


def _guard(stem: Path, run: Path, limit: int, job: Future[None], gauge: memory.Gauge) -> None:
    """Wait for the job. End it just short of its memory limit, or when a newer run has removed this run's folder."""
    looked = time.monotonic()
    while _is_within(limit, gauge):
        if job.done():
            return
        time.sleep(0.005)
        if time.monotonic() - looked > 1:
            looked = time.monotonic()
            if not run.exists():
                os._exit(1)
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
    _configure(int(threads))
    workspace, limit, overhead, job, shared = pickle.loads(stem.with_suffix(".spec").read_bytes())
    if earlier := disk.read_json(stem.with_suffix(".error")):
        if earlier[2]:  # a retry cannot help
            sys.exit(earlier[1])
        stem.with_suffix(".error").unlink()
    granted = min(limit, max(int(megabytes) * units.MB - overhead, job.needs))
    gauge = memory.Gauge(granted)
    with stem.with_suffix(".steps").open("wb", buffering=0) as steps:
        context = Context(workspace, run, gauge, int(threads), advance=lambda: steps.write(b"."))
        context.shared = pickle.loads((run / shared).read_bytes()) if shared else None
        running = ThreadPoolExecutor(1).submit(execute, job, context)
        try:
            _guard(stem, run, limit, running, gauge)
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
