"""`shardmix plan`: taking a pipeline as far as its plan, which `plan_view` then prints."""

import contextlib
import os
from typing import Any

from shardmix.cli import plan_view
from shardmix.cli.launch import layers_of, run_task
from shardmix.config import loading
from shardmix.errors import ShardmixError
from shardmix.run.head import Layers
from shardmix.run.pipeline import Pipeline
from shardmix.run.snakemake_adapter.command_line import CommandLine
from shardmix.stages.schedule import documents
from shardmix.stages.schedule.site import Site

_MOST_SKIPPED = 10  # files that are named


def show(settings: dict[str, Any], arguments: list[str], as_json: bool) -> None:
    """Print the plan for a config file's settings. `arguments` go to Snakemake."""
    pipeline = _planned(settings, arguments)
    if pipeline.mix_jobs is None:
        notes, warnings = pipeline.messages()
        raise ShardmixError(" ".join([*notes, *warnings]) or "There is no plan until its jobs have run.")
    if as_json:
        print(documents.plan_file(pipeline.mix_jobs.plan, pipeline.mix_jobs).text())
    else:
        skipped = [f"Skipped: {file.path} {file.reason}" for file in pipeline.discovered().found.bad[:_MOST_SKIPPED]]
        warnings = [f"Warning: {warning}" for warning in pipeline.discovered().found.warnings]
        plan_view.show(pipeline.mix_jobs, [*pipeline.discovered().notes, *skipped, *warnings])


def _planned(settings: dict[str, Any], arguments: list[str]) -> Pipeline:
    """Give a pipeline that has gone as far as its plan. Snakemake is only started if the plan needs jobs."""
    options = CommandLine(arguments) if arguments else None
    site = Site(options.cluster, options.cores or Site().cores) if options else Site()
    layers = layers_of(options) if options else []
    with contextlib.chdir(options.directory if options else os.curdir):
        tried = [_planner([settings, *layers], site)]
        needs_jobs = next(tried[0].stages(), None) is not None
    if needs_jobs:

        def with_jobs(layers: Layers, site: Site) -> Pipeline:
            tried.append(_planner([settings, *layers], site))
            return tried[-1]

        run_task(options or CommandLine([]), with_jobs)
    return tried[-1]


def _planner(layers: Layers, site: Site) -> Pipeline:
    """Merge the layers of settings into a checked config, and give a pipeline that only plans."""
    return Pipeline(loading.validate(loading.merge(layers)), site, plan_only=True)
