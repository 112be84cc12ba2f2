"""Two trials that are run once: 25 GB with a deep check, and a job of four threads under the kernel's own limit."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import datasets_on_disk as data
from measure import BIN, OUTPUT, gb, receipts, shardmix, table, timed, write_config

MODES = ("ranges", "global")
_CGROUP_BYTES = 1_300_000_000  # a job's 1 GB, and 300 MB for Snakemake


def _check_ids(source: Path) -> None:
    """Compare the shards' `uid` with the sources', with pyarrow alone."""
    written, read = (
        np.sort(np.concatenate([pq.read_table(path, columns=["uid"])["uid"] for path in folder.glob("*.parquet")]))
        for folder in (OUTPUT / "current/train", source)
    )
    np.testing.assert_array_equal(written, read)


def large() -> None:
    """It needs 75 GB of disk."""
    source = data.large()
    rows: list[list[object]] = []
    for mode in MODES:
        run = shardmix(source, 92, shuffle=mode)
        _check_ids(source)
        deep = timed(BIN / "shardmix", "verify", OUTPUT, "--deep")
        rows.append([mode, f"{run.rows:,}", f"{run.seconds:.0f}", gb(run.job_peak), f"{deep.seconds:.0f}"])
    size = gb(sum(path.stat().st_size for path in source.glob("*.parquet")))
    table(f"{size} under `memory: 1GB`", ["Shuffle", "Rows", "Seconds", "Largest job", "`verify --deep`"], rows)


def in_cgroup() -> None:
    """The whole run gets a cgroup below this process's own. That needs root, and the first version of cgroups."""
    if not (own := re.search(r":memory:/(.*)", Path("/proc/self/cgroup").read_text())):
        raise SystemExit("This machine has no memory controller of cgroups v1.")
    source = data.standard()
    rows: list[list[object]] = []
    for mode in MODES:
        shutil.rmtree(OUTPUT, ignore_errors=True)
        config = write_config(source, shuffle=mode, shards={"count": 14}, execution={"memory": "1GB", "threads": 4})
        (group := Path("/sys/fs/cgroup/memory", own[1], f"shardmix-{os.getpid()}")).mkdir()
        try:
            (group / "memory.limit_in_bytes").write_text(str(_CGROUP_BYTES))
            enter = ["sh", "-c", 'echo $$ >"$0" && exec "$@"', group / "cgroup.procs"]
            run = timed(*enter, BIN / "shardmix", "run", config, "--cores", "4")
            kills = re.findall(r"oom_kill (\d+)", (group / "memory.oom_control").read_text())[0]
            charged = int((group / "memory.max_usage_in_bytes").read_text())
        finally:
            group.rmdir()
        _check_ids(source)
        run.jobs = receipts()
        threads = max(job["threads"] for job in run.jobs)
        rows.append([mode, threads, f"{run.seconds:.0f}", gb(run.job_peak), gb(charged), kills])
    headers = ["Shuffle", "Threads", "Seconds", "Largest job", "Most charged, with page cache", "Processes killed"]
    table(f"The standard job in a cgroup of {gb(_CGROUP_BYTES)}", headers, rows)
