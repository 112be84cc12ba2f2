"""Starting Snakemake in this process, with the options that a user gave to a command of ours.

`snakemake.api` has no way to read options and profiles, so they go through Snakemake's own command-line code.
"""

import contextlib
import io
import logging
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from shardmix.errors import InputError
from shardmix.memory.imports import without_collector
from shardmix.run.bundle import HOME
from shardmix.run.snakemake_adapter.importing import without_unused_libraries

_SETTINGS = "Settings go after --config, as in --config seed=3 'execution={memory: 4GB}'."
_FIXED = [
    *("--snakefile", str(HOME / "workflow/Snakefile")),
    *("--workflow-profile", "none"),
    *("--scheduler", "greedy"),
    "--nolock",  # The output has a lock of its own, and runs for other outputs may share the working directory.
    "--drop-metadata",
]


class CommandLine:
    def __init__(self, arguments: Sequence[str]) -> None:
        """Parse Snakemake's options. Raises InputError if they are wrong."""
        self._parser, self._options = _parsed([*_FIXED, *_with_shipped_profile(arguments)])
        options = self._options
        if options.targets:
            raise InputError(f"Unexpected argument '{options.targets[0]}'. {_SETTINGS}")
        self.cluster = options.executor not in (None, "local", "dryrun", "touch")
        self.directory = Path(options.directory or os.curdir).absolute()
        self._first_error = _FirstError()
        self._set_defaults(arguments)

    def _set_defaults(self, arguments: Sequence[str]) -> None:
        from snakemake import cli
        from snakemake.settings.enums import Quietness

        options = self._options
        if not self.cluster and options.cores is None and options.jobs is None:
            options.cores = cli.parse_cores("all")
        if not self.cluster and not any(word.startswith("--max-jobs-per") for word in arguments):
            # Local jobs need no limit on their rate, and with one Snakemake waits a second before it exits.
            options.max_jobs_per_timespan = None
        if options.quiet is None and not (options.verbose or options.dryrun or options.printshellcmds):
            options.quiet = {Quietness.ALL}

    @property
    def cores(self) -> int | None:
        return None if self.cluster else self._options.cores

    @property
    def config_files(self) -> list[Path]:
        return [Path(path) for path in self._options.configfile or ()]

    @property
    def config_overrides(self) -> dict[str, Any]:
        from snakemake import cli

        try:
            return dict(cli.parse_config(self._options.config))
        except ValueError as error:
            raise InputError(f"--config: {error} {_SETTINGS}") from None

    def run(self) -> bool:
        """Let Snakemake do what the options say. Gives whether it succeeded."""
        from snakemake import cli
        from snakemake.logging import logger

        logger.addFilter(self._first_error)
        return bool(cli.args_to_api(self._options, self._parser))

    @property
    def complaint(self) -> str:
        """Sentences on why Snakemake failed, for when no job of ours can say."""
        first = self._first_error.message
        said = f"Snakemake failed: {first}\n" if first else "Snakemake stopped without naming an error. "
        return said + "Run again with --verbose to see all its messages."


def _parsed(arguments: list[str]) -> tuple[Any, Any]:
    """Snakemake's parser, and the options that it finds in the arguments and their profiles."""
    with without_collector(), without_unused_libraries():
        from snakemake import cli

    try:
        with contextlib.redirect_stderr(said := io.StringIO()):  # It would print pages of usage.
            parser, options = cli.parse_args(arguments)
    except SystemExit:
        reason = re.split("[Ee]rror: ", said.getvalue())[-1].strip()
        hint = "The shipped profile for Slurm is --profile cluster." if "profile" in reason else _SETTINGS
        raise InputError(
            f"Snakemake, which gets the options that shardmix does not know, says: {reason}\n{hint}"
        ) from None
    return parser, options


def _with_shipped_profile(arguments: Sequence[str]) -> Iterator[str]:
    """`--profile cluster` means ours, unless the working directory has a profile of that name."""
    has_own = any(Path("cluster").glob("config*.yaml"))
    previous = ""
    for argument in arguments:
        for word in argument.split("=", 1) if argument.startswith("--profile=") else [argument]:
            yield str(HOME / "cluster") if (previous, word) == ("--profile", "cluster") and not has_own else word
            previous = word


class _FirstError(logging.Filter):
    """Keeps the first error that Snakemake logs, since a quiet run shows none."""

    message = ""

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR and not self.message:
            self.message = record.getMessage().strip()
        return True
