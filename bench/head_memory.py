"""The memory of the head, which is Snakemake's own process, through whole runs on many tiny files.

`head_memory.py [FILES]` runs it alone.
"""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from measure import DATA, OUTPUT, gb, rows_in, table, write_config
from shardmix.run import demo

ROWS = 200
_EVENT_ROWS = 5
_SHARES = {"Res34P": 0.64, "Res2P": 0.15, "QCD": 0.21}  # of the files, as in JetClass-II
_SELECTION = {
    "shuffle": "global",
    "where": "jet_pt > 200 AND jet_sdmass < 500",
    "splits": {"train": {"fraction": 0.9}, "val": {"fraction": 0.1, "shards": {"count": 4}}},
    "shards": {"count": 40},
}
CASES: dict[str, dict[str, Any]] = {
    "`stratify` by 188 labels": _SELECTION | {"stratify": "jet_label"},
    f"`keep_together`, {_EVENT_ROWS} rows an entity": _SELECTION | {"keep_together": "event"},
}
# The command, which then says the most that its process has held. No sampling can miss a peak that way.
_HEAD = """
import atexit, re, sys
from shardmix.cli.app import main
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], flush=True))
sys.exit(main())
"""


def tiny_files(count: int) -> Path:
    """Files with the columns and labels of JetClass-II. Each list has one item, since the head never sees a row."""
    (folder := DATA / f"head{count}").mkdir(parents=True, exist_ok=True)
    for number, (group, share) in enumerate(_SHARES.items()):
        jets = demo.jets(np.random.default_rng(number), 10 * ROWS, 0, group)
        columns = [pc.list_slice(each, 0, 1) if pa.types.is_list(each.type) else each for each in jets.columns]
        jets = pa.table(columns, schema=jets.schema)
        for index in range(round(count * share)):
            if not (path := folder / f"{group}_{index:05d}.parquet").exists():
                rows = jets.take(np.random.default_rng([number, index]).choice(len(jets), ROWS, replace=False))
                rows = rows.append_column("event", [(index * ROWS + np.arange(ROWS)) // _EVENT_ROWS])
                pq.write_table(rows, folder / "partial", compression="none", use_dictionary=False)
                (folder / "partial").rename(path)
    return folder


def head_peak(config: Path) -> int:
    """Do a run, and give the peak of the head's resident bytes."""
    done = subprocess.run([sys.executable, "-c", _HEAD, "run", config], capture_output=True, text=True, cwd=DATA)
    if done.returncode:
        raise SystemExit(f"The run failed:\n{done.stderr[-3000:]}")
    return 1024 * int(done.stdout.split()[-1])


def measure(files: int = 20_000) -> None:
    source = tiny_files(files)
    rows: list[list[object]] = []
    for name, settings in CASES.items():
        shutil.rmtree(OUTPUT, ignore_errors=True)
        config, started = write_config(source, **settings), time.perf_counter()
        head = head_peak(config)
        seconds = time.perf_counter() - started
        jobs = [json.loads(path.read_text()) for path in OUTPUT.glob(".work/runs/*/*/*.json")]
        largest = max(jobs, key=lambda job: job["peak"])
        publish = max(job["peak"] for job in jobs if job["rule"] == "publish")
        written = rows_in((OUTPUT / "current").resolve())
        peaks = [gb(head), gb(head_peak(config)), f"{gb(largest['peak'])} ({largest['rule']})", gb(publish)]
        rows.append([name, f"{written:,}", f"{seconds:.0f}", *peaks])
    table(
        f"{files:,} files of {ROWS} jets, with `shuffle: global`, `where`, two splits and `memory: 1GB`",
        ["Case", "Rows", "Seconds", "Head", "Head, with nothing changed", "Largest job", "Publish job"],
        rows,
    )


if __name__ == "__main__":
    measure(*map(int, sys.argv[1:]))
