"""A job's memory and time for profiles whose executor reads neither `mem_mb` nor `runtime`, as HTCondor's does.

An expression in a profile sees a job's `input` and `attempt`, but not its other resources. So it calls these, as in
`cluster/htcondor.example.yaml`. Users' copies of that file rely on the names. For a job that is not one of ours, and in
a dry run, both give None, and Snakemake then leaves the resource unset.
"""

from collections.abc import Iterable
from pathlib import Path

from shardmix.model.jobs import JobResources
from shardmix.run.run_files import ROOT


def megabytes(inputs: Iterable[str], attempt: int) -> int | None:
    resources = _resources(inputs)
    return resources.megabytes_on(attempt) if resources else None


def seconds(inputs: Iterable[str], attempt: int) -> int | None:
    resources = _resources(inputs)
    return 60 * resources.minutes_on(attempt) if resources else None


def _resources(inputs: Iterable[str]) -> JobResources | None:
    specs = [path for path in map(Path, inputs) if path.suffix == ".spec" and path.is_relative_to(ROOT)]
    return JobResources.load(specs[0].with_suffix(".needs")) if specs else None
