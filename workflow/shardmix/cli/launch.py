"""Carrying out a command's task with the shipped Snakefile, in this process."""

import contextlib

from shardmix.errors import ShardmixError
from shardmix.run import head
from shardmix.run.head import Layers, TaskMaker
from shardmix.run.snakemake_adapter.command_line import CommandLine


def layers_of(options: CommandLine) -> Layers:
    """The settings of `--configfile` and `--config`."""
    from shardmix.config import loading

    return [*map(loading.read_yaml, options.config_files), loading.with_typed_args(options.config_overrides)]


def run_task(options: CommandLine, make_task: TaskMaker) -> list[str]:
    """Run the task's jobs, and give its summary."""
    layers_of(options)  # This refuses faulty settings in our words, before Snakemake does in its own.
    command = head.command = head.Command(make_task)
    try:
        succeeded = options.run()
    except KeyboardInterrupt:
        if command.head is None:
            raise
        succeeded = False
    with contextlib.chdir(options.directory):
        lines = command.head.conclude(options.complaint) if command.head else []
    if not succeeded:
        raise ShardmixError(options.complaint)
    return lines
