"""Timing whole processes, and printing the results as Markdown."""

import contextlib
import json
import os
import re
import shutil
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil
import pyarrow.parquet as pq

HERE = Path(__file__).resolve().parent
DATA = Path(os.environ.get("BENCH_DATA", HERE / "data")).absolute()
OUTPUT = DATA / "output"
BIN = Path(sys.executable).parent


@dataclass
class Run:
    seconds: float
    tree: int  # the peak of the summed resident memory of all its processes
    jobs: list[dict[str, Any]] = field(default_factory=list)
    rows: int = 0
    largest: int = 0  # the highest peak of one process

    @property
    def job_peak(self) -> int:
        return max((job["peak"] for job in self.jobs), default=0)


def _resident(pid: int) -> tuple[int, int]:
    """The bytes that a process has now, and the most that it has had."""
    found = dict(re.findall(r"(VmRSS|VmHWM):\s*(\d+)", Path(f"/proc/{pid}/status").read_text()))
    return 1024 * int(found.get("VmRSS", 0)), 1024 * int(found.get("VmHWM", 0))


def timed(*command: object, **environment: str) -> Run:
    os.sync()
    with tempfile.TemporaryFile() as log:
        started, peak, largest = time.perf_counter(), 0, 0
        process = psutil.Popen(list(map(str, command)), stdout=log, stderr=log, cwd=DATA, env=os.environ | environment)
        while True:
            with contextlib.suppress(psutil.TimeoutExpired):
                code = process.wait(0.1)
                break
            with contextlib.suppress(psutil.Error, OSError):
                sizes = [_resident(each.pid) for each in [process, *process.children(recursive=True)]]
                peak, largest = max(peak, sum(now for now, _ in sizes)), max(largest, *(top for _, top in sizes))
        seconds = time.perf_counter() - started
        if code:
            log.seek(0)
            raise SystemExit(f"{command} failed:\n{log.read().decode()[-3000:]}")
    return Run(seconds, peak, largest=largest)


def warm(source: Path) -> None:
    """So that no way finds more of its input in the page cache than another."""
    for path in source.glob("*.parquet"):
        with path.open("rb", buffering=0) as file:
            while file.read(1 << 20):
                pass


def rows_in(folder: Path) -> int:
    return sum(pq.read_metadata(path).num_rows for path in folder.rglob("*.parquet"))


def _complete(run: Run, folder: Path, expected: int | None) -> Run:
    run.rows = rows_in(folder)
    if expected is not None and run.rows != expected:
        raise SystemExit(f"{run.rows} rows were written instead of {expected}")
    return run


def peer(method: str, source: Path, shards: int, row_group_rows: int = 3000) -> Run:
    shutil.rmtree(OUTPUT, ignore_errors=True)
    warm(source)
    python = os.environ["DAFT_PYTHON"] if method == "daft" else sys.executable  # Daft needs an older pyarrow
    run = timed(python, HERE / "peers.py", method, source, OUTPUT, shards, ROW_GROUP_ROWS=str(row_group_rows))
    return _complete(run, OUTPUT, rows_in(source))


def write_config(source: Path, **settings: Any) -> Path:
    """Files that share the part of their name before the last `_` are a group."""
    names = sorted({path.name.rpartition("_")[0] for path in source.glob("*.parquet")})
    groups = {name: f"{source}/{name}_*.parquet" for name in names}
    config = {"groups": groups, "output": str(OUTPUT), "execution": {"memory": "1GB"}} | settings
    (DATA / "config.yaml").write_text(json.dumps(config))
    return DATA / "config.yaml"


def receipts() -> list[dict[str, Any]]:
    """What the jobs of the last run measured."""
    return [json.loads(path.read_text()) for path in OUTPUT.glob(".work/runs/*/*/*.json")]


def shardmix(source: Path, shards: int, fresh: bool = True, **settings: Any) -> Run:
    if fresh:
        shutil.rmtree(OUTPUT, ignore_errors=True)
    warm(source)
    run = timed(BIN / "shardmix", "run", write_config(source, **{"shards": {"count": shards}} | settings))
    run.jobs = receipts()
    return _complete(run, (OUTPUT / "current").resolve(), None if "where" in settings else rows_in(source))


def medians(ways: dict[str, Any], repeats: int) -> dict[str, Run]:
    """Run the ways in turns, so that a slow minute hits them all. Gives the median time and the highest memory."""
    runs: dict[str, list[Run]] = {name: [] for name in ways}
    for _ in range(repeats):
        for name, way in ways.items():
            runs[name].append(way())
            print(f"  {name}: {runs[name][-1].seconds:.1f} s", file=sys.stderr, flush=True)
    return {
        name: Run(
            statistics.median(r.seconds for r in own),
            max(r.tree for r in own),
            [j for r in own for j in r.jobs],
            own[0].rows,
        )
        for name, own in runs.items()
    }


def table(title: str, headers: list[str], rows: list[list[object]]) -> None:
    print(f"\n### {title}\n")
    for row in [headers, ["---"] * len(headers), *rows]:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def gb(count: float) -> str:
    return f"{count / 1e9:.2f} GB" if count else ""


def compare(title: str, ways: dict[str, Any], repeats: int) -> dict[str, Run]:
    """A table of times over the first way's."""
    runs = medians(ways, repeats)
    base = next(iter(runs.values())).seconds
    rows: list[list[object]] = [
        [name, f"{run.seconds:.1f}", f"{run.seconds / base:.2f}", gb(run.tree), gb(run.job_peak)]
        for name, run in runs.items()
    ]
    table(f"{title} (median of {repeats})", ["Method", "Seconds", "Ratio", "All processes", "Largest job"], rows)
    return runs
