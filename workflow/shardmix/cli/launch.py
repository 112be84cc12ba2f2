"""Starting the shipped Snakefile in this process."""

import contextlib
import io
import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shardmix.cli import fast_start
from shardmix.errors import InputError, ShardmixError
from shardmix.run import snakemake_adapter

if TYPE_CHECKING:
    from shardmix.run.session import Task
    from shardmix.stages.schedule.site import Site

Layers = list[dict[str, Any]]
_PACKAGE = Path(__file__).resolve().parent.parent
HOME = _PACKAGE / "_bundle" if (_PACKAGE / "_bundle").is_dir() else _PACKAGE.parent.parent
_SETTINGS = "Settings go after --config, as in --config seed=3 'execution={memory: 4GB}'."


def _with_shipped_profile(arguments: Sequence[str]) -> Iterator[str]:
    own = any(Path("cluster").glob("config*.yaml"))
    previous = ""
    for argument in arguments:
        for word in argument.split("=", 1) if argument.startswith("--profile=") else [argument]:
            yield str(HOME / "cluster") if (previous, word) == ("--profile", "cluster") and not own else word
            previous = word


class _Complaints(logging.Filter):
    """Keeps the first error that Snakemake logs, since a quiet run shows none."""

    first = ""

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR and not self.first:
            self.first = record.getMessage().strip()
        return True

    def sentence(self) -> str:
        said = f"Snakemake failed: {self.first}\n" if self.first else "Snakemake stopped without naming an error. "
        return said + "Run again with --verbose to see all its messages."


class Snakemake:
    def __init__(self, arguments: Sequence[str]) -> None:
        fast_start.import_snakemake()
        from snakemake import cli

        fixed = [
            "--snakefile",
            str(HOME / "workflow/Snakefile"),
            "--workflow-profile",
            "none",
            "--nolock",
            "--drop-metadata",
        ]
        fixed += ["--scheduler", "greedy"]
        try:
            with contextlib.redirect_stderr(said := io.StringIO()):  # it would print pages of usage
                self._parser, self._options = cli.parse_args([*fixed, *_with_shipped_profile(arguments)])
        except SystemExit:
            reason = re.split("[Ee]rror: ", said.getvalue())[-1].strip()
            hint = "The shipped profile for Slurm is --profile cluster." if "profile" in reason else _SETTINGS
            raise InputError(
                f"Snakemake, which gets the options that shardmix does not know, says: {reason}\n{hint}"
            ) from None
        options = self._options
        if options.targets:
            raise InputError(f"Unexpected argument '{options.targets[0]}'. {_SETTINGS}")
        self.cluster = options.executor not in (None, "local", "dryrun", "touch")
        if not self.cluster and options.cores is None and options.jobs is None:
            options.cores = cli.parse_cores("all")
        if options.quiet is None and not (options.verbose or options.dryrun or options.printshellcmds):
            from snakemake.settings.enums import Quietness

            options.quiet = {Quietness.ALL}

    @property
    def cores(self) -> int | None:
        return None if self.cluster else self._options.cores

    def layers(self) -> Layers:
        """The settings of `--configfile` and `--config`."""
        from snakemake import cli

        from shardmix.config import loading

        try:
            return [
                *(loading.read_yaml(Path(p)) for p in self._options.configfile or ()),
                cli.parse_config(self._options.config),
            ]
        except ValueError as error:
            raise InputError(f"--config: {error} {_SETTINGS}") from None

    def run(self, make_task: "Callable[[Layers, Site], Task]") -> list[str]:
        """Carry the task out, and give its summary."""
        from snakemake import cli
        from snakemake.logging import logger

        self.layers()
        launch = snakemake_adapter.launch = snakemake_adapter.Launch(make_task)
        start = Path.cwd()
        complaints = _Complaints()
        logger.addFilter(complaints)
        try:
            succeeded = cli.args_to_api(self._options, self._parser)
        except KeyboardInterrupt:
            if not launch.adapters:
                raise
            succeeded = False
        fast_start.cancel_timers()
        with contextlib.chdir(start / (self._options.directory or os.curdir)):
            lines = [line for each in launch.adapters for line in each.conclude(complaints.sentence()) or ()]
        if not succeeded:
            raise ShardmixError(complaints.sentence())
        return lines
