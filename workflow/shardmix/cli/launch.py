"""Carrying out a command's task with the shipped Snakefile, in this process."""

import contextlib
import json
import os
import signal
import sys
from collections.abc import Callable, Iterator
from functools import partial

from shardmix.errors import InputError, ShardmixError, as_user_error
from shardmix.model.outcomes import Outcome
from shardmix.run import head
from shardmix.run.head import Layers, TaskMaker
from shardmix.run.reporting import Reporter
from shardmix.run.snakemake_adapter.command_line import CommandLine
from shardmix.storage import records


def layers_of(options: CommandLine) -> Layers:
    """The settings of `--configfile` and `--config`."""
    from shardmix.config import loading

    return [*map(loading.read_yaml, options.config_files), loading.with_typed_args(options.config_overrides)]


def run_task(options: CommandLine, make_task: TaskMaker, reporter: Reporter | None = None) -> list[str]:
    """Run the task's jobs, and give its summary."""
    layers_of(options)  # This refuses faulty settings in our words, before Snakemake does in its own.
    command = head.command = head.Command(make_task, reporter)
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


@contextlib.contextmanager
def reporting(as_json: bool) -> Iterator[Reporter]:
    """Follow a run to any end. With `as_json`, stdout gets its outcome, and all else that is printed goes to stderr."""
    reporter = Reporter(_json_printer()) if as_json else Reporter()
    if as_json:
        signal.signal(signal.SIGTERM, partial(_report_and_die, reporter))  # until the head installs its own handler
    try:
        yield reporter
        if as_json and not reporter.outcome:
            raise InputError("--json tells what a run did, and these options make none. Try shardmix plan --json.")
    except Exception as problem:
        error = as_user_error(problem)
        reporter.end(error)
        raise error from None
    except KeyboardInterrupt:
        reporter.end(ShardmixError("The run was interrupted."))
        raise


def _report_and_die(reporter: Reporter, number: int, _frame: object) -> None:
    error = ShardmixError("The run was stopped by SIGTERM before it began.")
    error.exit_code = 128 + number  # as a shell shows it
    reporter.end(error)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def _json_printer() -> Callable[[Outcome], None]:
    """Keep stdout for one JSON object. Its descriptor is replaced, since libraries and jobs write to that."""
    sys.stdout.flush()
    stdout = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    return lambda outcome: print(json.dumps(records.to_json(outcome)), file=stdout, flush=True)
