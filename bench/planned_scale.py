"""Planning 1 TB and 100 TB for a cluster, from footers that have no files: `planned_scale.py [FILES SHUFFLE]`.

Only finding the files and reading their footers are left out, with the check for free space. The rest is the head's own
code, up to the last job's spec.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from array import array
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

from measure import gb, table
from shardmix import units
from shardmix.config.model import Config
from shardmix.formats.parquet.footer import read_footer
from shardmix.model.rule_order import Scope
from shardmix.model.sources import Footer, Source
from shardmix.run import demo, publishing, run
from shardmix.run.pipeline import Pipeline
from shardmix.run.run_files import RunFiles
from shardmix.run.session import Session
from shardmix.stages.catalog.discovery.discover import Discovery
from shardmix.stages.catalog.footers import Catalog
from shardmix.stages.schedule.mix_jobs import MixJobs
from shardmix.stages.schedule.site import Site

_GROUPS = {"Res34P": 1290, "Res2P": 300, "QCD": 420}  # the files of JetClass-II
_FILES, _FILE_ROWS, _FILE_BYTES = sum(_GROUPS.values()), 100_000, 500_000_000


class Planned(NamedTuple):
    shards: int
    jobs: dict[str, int]  # by rule
    scratch_files: int
    passes: int  # over the rows
    part_bytes: float  # the mean, in the deal jobs' piles
    index_bytes: int  # the most that a gather job reads
    scratch_bytes: int
    decoded: int  # bytes
    seconds: float  # of CPU time
    peak: int


def _sources(count: int) -> Iterator[Source]:
    """Files of one row group each, whose columns have the proportions of the demo's, and differ by 2% in size."""
    demo.write_missing(Path("sample"), 600, {"QCD": 1})
    sample = read_footer(Source("", "", "sample/QCD_0000.parquet", 0, 0, ""))
    column_shares = np.array([sample.memory, sample.disk]) / sum(sample.disk)
    rng = np.random.default_rng(0)
    for group, files in _GROUPS.items():
        for index in range(files * count // _FILES):
            size, name = int(_FILE_BYTES * rng.uniform(0.98, 1.02)), f"{group}_{index:06d}.parquet"
            source = Source(group, name, f"/data/JetClassII/{name}", size, 0, f"{size} {name}", inode=name)
            memory, disk = (array("q", (shares * size).astype(np.int64).tobytes()) for shares in column_shares)
            source.footer = Footer(sample.schema, [_FILE_ROWS], [size], memory, disk)
            yield source


def _most_bands(jobs: MixJobs) -> int:
    """The bands of the gather job that has the most."""
    return max(len({shard.index // job.work.band_shards for shard in job.work.shards}) for job in jobs.gather)


def plan(files: int, shuffle: str) -> Planned:
    """Do the head's part of a run in the working directory, with no job started."""
    settings = {"output": "out", "shuffle": shuffle, "shards": {"size": "1GB"}, "execution": {"memory": "4GB"}}
    config = Config.model_validate({"groups": {group: f"/data/JetClassII/{group}_*" for group in _GROUPS}} | settings)
    found, pipeline, run_files = Discovery(list(_sources(files))), Pipeline(config, Site(cluster=True)), RunFiles("0")
    run_files.mark_start()
    session, started = Session(pipeline, run_files, Scope(), live=True), time.process_time()
    with (
        mock.patch.object(run, "discover", return_value=found),
        mock.patch.object(Catalog, "describe", side_effect=lambda sources: (sources, [])),
        mock.patch.object(publishing, "refuse_without_space"),
    ):
        session.open()
        try:
            session.stage(0)
        finally:
            session.close()
    seconds, jobs = time.process_time() - started, pipeline.mix_jobs
    assert jobs
    return Planned(
        shards=len(jobs.plan.keys),
        jobs=Counter(job.rule for job in session.jobs if job.rule != "plan"),
        scratch_files=len(jobs.deal),
        passes=max((shape.passes for shape in jobs.shapes), default=1),
        part_bytes=max((shape.size / shape.parts for shape in jobs.shapes), default=0),
        index_bytes=max((shape.band_index * _most_bands(jobs) for shape in jobs.shapes), default=0),
        scratch_bytes=jobs.scratch,
        decoded=jobs.decoded,
        seconds=seconds,
        peak=1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]),
    )


def measure() -> None:
    rows: list[list[object]] = []
    for files in (_FILES, 100 * _FILES):
        for shuffle in ("ranges", "global"):
            planned = Planned(*json.loads(subprocess.check_output([sys.executable, __file__, str(files), shuffle])))
            jobs = ", ".join(f"{count:,} {rule}" for rule, count in planned.jobs.items())
            sizes = map(units.size, (planned.part_bytes, planned.index_bytes, planned.scratch_bytes, planned.decoded))
            counts = [f"{files:,}", shuffle, f"{planned.shards:,}", jobs, f"{planned.scratch_files:,}", planned.passes]
            rows.append([*counts, *sizes, f"{planned.seconds:.0f}", gb(planned.peak)])
    headers = ["Files", "Shuffle", "Shards", "Jobs", "Scratch files", "Passes", "Mean part", "Index of a job"]
    headers += ["Scratch", "Decoded", "CPU seconds", "Head"]
    table("Planning files of 0.5 GB for a cluster, in shards of 1 GB under `memory: 4GB`", headers, rows)


if __name__ == "__main__":
    if len(sys.argv) == 1:
        measure()
    else:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            print(json.dumps(plan(int(sys.argv[1]), sys.argv[2])))
