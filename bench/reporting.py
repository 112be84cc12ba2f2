"""What the report and the statistics cost: `reporting.py CONFIG`, after a run of that config."""

import json
import sys
import time
from pathlib import Path

import pyarrow.parquet as pq

import shardmix
from shardmix.columns.statistics import Statistics
from shardmix.config import loading
from shardmix.run.pipeline import Pipeline
from shardmix.stages.schedule.site import Site
from shardmix.stages.schedule.source_map import source_map as map_of


def statistics(files: list[Path], lists: bool) -> float:
    """The seconds that all jobs together spend on them."""
    seconds = 0.0
    for file in map(pq.ParquetFile, files):
        found = Statistics(file.schema_arrow, lists)
        for group in range(file.num_row_groups):
            table = file.read_row_group(group, [file.schema_arrow.names[index] for index in found.columns])
            started = time.perf_counter()
            for index, column in zip(found.columns, table.columns, strict=True):
                found.add(index, column.chunk(0))
            seconds += time.perf_counter() - started
    return seconds


def source_map(pipeline: Pipeline) -> float:
    list(pipeline.stages())
    assert pipeline.mix_jobs
    started = time.perf_counter()
    map_of(pipeline.mix_jobs.plan)
    return time.perf_counter() - started


if __name__ == "__main__":
    config = loading.validate(loading.read_yaml(Path(sys.argv[1])))
    files = shardmix.open(config.output).files()
    seconds = {"scalars": statistics(files, False), "lists": statistics(files, True)}
    print(json.dumps(seconds | {"map": source_map(Pipeline(config, Site(), plan_only=True))}))
