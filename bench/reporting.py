"""What the report and the statistics cost: `reporting.py CONFIG`, after a run of that config.

Without a config it gives the CPU seconds for drawing the most and the fullest plots that a run can have.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import shardmix
from shardmix.columns.statistics import Statistics
from shardmix.config import loading
from shardmix.model.distributions import BinCounts, Histogram, SplitDistributions, Total
from shardmix.model.manifest import ClassWeights, GroupCounts, Manifest, ReweightEntry, ShardEntry, SplitEntry
from shardmix.model.receipts import JobReceipt
from shardmix.model.source_map import GroupBand, SourceMap
from shardmix.report import class_figures, plots
from shardmix.report.drift import Drift
from shardmix.run.pipeline import Pipeline
from shardmix.stages.schedule.site import Site
from shardmix.stages.schedule.source_map import source_map as map_of


def statistics(files: list[Path], lists: bool) -> float:
    """The seconds that all jobs together spend on them."""
    seconds = 0.0
    for file in map(pq.ParquetFile, files):
        found = Statistics(file.schema_arrow, lists)
        for group in range(file.num_row_groups):
            table = file.read_row_group(group)
            columns = {name: table[name].chunk(0) for name in table.schema.names}
            started = time.perf_counter()
            found.add(columns.__getitem__)
            seconds += time.perf_counter() - started
    return seconds


def source_map(pipeline: Pipeline) -> float:
    list(pipeline.stages())
    assert pipeline.mix_jobs
    started = time.perf_counter()
    map_of(pipeline.mix_jobs.plan)
    return time.perf_counter() - started


def most_plots() -> plots.Plots:
    """Five splits of 2,000 shards and 19 groups, 216 classes on three columns with 20 histograms, and three rules."""
    rng = np.random.default_rng(0)
    names, groups = ["train", *"abcd"], [f"a long group {n}" for n in range(19)]

    def shard() -> ShardEntry:
        rows = dict(zip(groups, rng.integers(5000, 20_000, len(groups)).tolist(), strict=True))
        return ShardEntry("", sum(rows.values()), rows, 0, "", int(rng.integers(10**8, 2 * 10**8)), "")

    split = SplitEntry(1, "global", dict.fromkeys(groups, GroupCounts(1, 1, 0, 0)), [shard() for _ in range(2000)])
    bins = {column: np.linspace(0, 1000, 21).tolist() for column in "xyz"}
    before = ClassWeights(rng.integers(0, 9, 20**3).tolist(), [], 0)
    classes = {f"class {n}": before for n in range(216)}

    def histogram(count: int) -> Histogram:
        rows = rng.integers(1, 99, (len(classes), count)).tolist()
        counts = {name: BinCounts(own, own, own, 0, 0, 0) for name, own in zip(classes, rows, strict=True)}
        return Histogram(np.linspace(0, 1000, count + 1).tolist(), counts)

    histograms = {f"column {n}": histogram(100) for n in range(20)}
    totals, binned = dict.fromkeys(classes, Total(9, 3, 2)), {column: histogram(20) for column in bins}
    distributions = dict.fromkeys(names, SplitDistributions(totals, histograms, binned, histogram(100)))
    manifest = Manifest(
        version="",
        created="",
        format_version=1,
        config={"execution": {"memory": 10**9}, "reweight": {"column": "weight"}},
        schema=[],
        cut_flow={},
        splits=dict.fromkeys(names, split),
        reweight=ReweightEntry(bins, classes, {}),
        sources=[],
        skipped=[],
        warnings=[],
        libraries={},
        files=[],
    )
    bands = [GroupBand(group, n / len(groups), (n + 1) / len(groups)) for n, group in enumerate(groups)]
    sources = SourceMap(
        {name: rng.random((112, 112)).tolist() for name in names}, np.linspace(0, 1, 39).tolist(), bands
    )
    drifts = {name: {column: Drift(rng.normal(size=2000).tolist(), 1, 1) for column in "xyz"} for name in names}
    jobs = [
        JobReceipt(rule, "", 1, 1, 60 + 9 * rng.random(), int(rng.integers(10**8, 10**9)), 0, 0)
        for rule in ("mix", "deal", "gather")
        for _ in range(1000)
    ]
    figures = class_figures.by_split(manifest, distributions)
    return plots.of_run(manifest, sources, distributions, figures, drifts, jobs)


def drawing(charts: plots.Plots) -> float:
    """The CPU seconds for importing matplotlib and drawing. Call it once in a process."""
    started = time.process_time()
    from shardmix.report.drawing import draw

    draw(charts.all())
    return time.process_time() - started


if __name__ == "__main__" and len(sys.argv) == 1:
    print(drawing(most_plots()))
elif __name__ == "__main__":
    config = loading.validate(loading.read_yaml(Path(sys.argv[1])))
    files = shardmix.open(config.output).files()
    seconds = {"scalars": statistics(files, False), "lists": statistics(files, True)}
    print(json.dumps(seconds | {"map": source_map(Pipeline(config, Site(), plan_only=True))}))
