"""The life of a session within Snakemake's process: opening it, showing its progress, and ending it.

`rules` asks this for the session whenever Snakemake calls one of the Snakefile's functions.
"""

import atexit
import gc
import os
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from shardmix.errors import InputError, ShardmixError, as_user_error
from shardmix.memory import allocator
from shardmix.model.rule_order import RULES, Scope
from shardmix.run.bundle import HOME
from shardmix.run.reporting import Reporter
from shardmix.run.signals import StopSignals
from shardmix.run.snakemake_adapter.workflow import Mode, SnakemakeWorkflow
from shardmix.units import MB

if TYPE_CHECKING:
    from shardmix.run.display import Display
    from shardmix.run.run_files import RunFiles
    from shardmix.run.session import Session, Task
    from shardmix.run.slurm_monitor import SlurmMonitor
    from shardmix.stages.schedule.site import Site

Layers = list[dict[str, Any]]  # of settings, of which later ones win
TaskMaker = Callable[[Layers, "Site"], "Task"]

_ONLY_RECEIPTS = (
    "Note: Snakemake sees only the jobs that are still to do, and their receipts. Shards and versions are not among "
    "its outputs, so --summary does not list them and --delete-all-output does not delete them. "
    "Use shardmix status and shardmix gc for that."
)
_ONLY_OURS = "To run shardmix alone, give its rule `all` as the only target, as in: snakemake shardmix_all"


@dataclass
class Command:
    """A command of ours that has started Snakemake in its own process."""

    make_task: TaskMaker  # is given Snakemake's layers of settings
    reporter: Reporter | None = None  # given if the task is a run of the pipeline
    head: "Head | None" = None  # set when the Snakefile is parsed


command: Command | None = None


class Head:
    def __init__(self, workflow: SnakemakeWorkflow, files: "RunFiles") -> None:
        self._workflow, self._files, self._command = workflow, files, command
        self._config_files = [] if workflow.is_module else workflow.take_config_files()
        self._signals = StopSignals(lambda: self._session.stop_jobs() if self._session else None)
        self._reporter = command.reporter if command else Reporter()
        self._session: Session | None = None
        self._display: Display | None = None
        self._monitor: SlurmMonitor | None = None
        self._scope = Scope()
        self._is_started = False
        self.failure: ShardmixError | None = None  # of the planning, in a workflow that went on after it
        if command:
            command.head = self
        else:
            atexit.register(self._at_exit)

    @cached_property
    def layers(self) -> Layers:
        """The settings that Snakemake was given. With none, a bare `snakemake` runs the demo."""
        from shardmix.config import loading

        workflow = self._workflow
        overrides = workflow.config if workflow.is_module else loading.with_typed_args(workflow.config_overrides)
        files = [HOME / "config/config.yaml"] if self._is_demo else self._config_files
        return [*map(loading.read_yaml, files), overrides]

    @property
    def _is_demo(self) -> bool:
        workflow = self._workflow
        return not (self._command or workflow.is_module or self._config_files or "groups" in workflow.config_overrides)

    @cached_property
    def task(self) -> "Task":
        """What there is to do. Making it checks the config, but looks at no source."""
        from shardmix.run import demo

        if self._command:
            return self._command.make_task(self.layers, self._site())
        if self._is_demo and self._workflow.mode is not Mode.INSPECT:
            demo.write_missing(Path(demo.DATA))
        assert self._reporter
        return self._reporter.follow(self.layers, self._site)

    def current_manifest(self) -> Path | None:
        """OUTPUT/current/manifest.json, where it can be a target. Faults of the config are left for the run to name."""
        from shardmix.config import loading
        from shardmix.stages.catalog.discovery.patterns import expand

        if self._command or self._workflow.is_module:
            return None
        try:
            output = loading.merge(self.layers).get("output")
            return Path(expand(output), "current/manifest.json") if isinstance(output, str) else None
        except ShardmixError:
            return None

    @property
    def has_task(self) -> bool:
        """Whether the config has been found valid."""
        return "task" in vars(self)

    def _site(self) -> "Site":
        from shardmix.stages.schedule.site import Site

        workflow = self._workflow
        if workflow.mode is Mode.RUN and not workflow.can_start_jobs:
            raise InputError("With 0 cores or jobs nothing would ever start. Give --cores all, or a number.")
        if workflow.mode is Mode.RUN and workflow.cluster == "slurm" and not shutil.which("sbatch"):
            raise InputError("Slurm's sbatch is not on the PATH. Start on a login node, or omit --profile.")
        if workflow.is_for_cluster:
            return Site(cluster=True)
        site = Site(cores=workflow.cores or Site().cores)
        workflow.limit_memory(site.for_jobs // MB)
        return site

    def start(self) -> None:
        """Call this whenever Snakemake asks for the targets."""
        if not self._workflow.is_module:  # A workflow that includes this one decides what signals mean.
            self._signals.install()
        if not self._is_started:
            self._is_started = True
            gc.freeze()  # The collector need not go through all of Snakemake again while we plan.
            if self._workflow.is_module:
                self._workflow.stop_caching_files()
            else:
                allocator.map_large_blocks()
            self._files.mark_start()
            self._scope = self._take_scope()

    def _take_scope(self) -> Scope:
        """Which rules the command line forces or leaves out."""
        workflow = self._workflow
        until, omitted = workflow.take_ends(RULES)
        if workflow.is_module and (until or omitted) and not workflow.is_only_target("all"):
            raise InputError(f"Later rules must not start when shardmix has stopped halfway. {_ONLY_OURS}")
        return Scope.of(workflow.forced(RULES), until, omitted)

    def session(self) -> "Session":
        """The session, which the first call opens. In a real run that takes the output's lock."""
        from shardmix.run.display import Display
        from shardmix.run.session import Session

        self.start()  # Snakemake's scheduler may have taken the signals since.
        if self._session is None:
            self._session = Session(self.task, self._files, self._scope, live=self._workflow.mode is Mode.RUN)
            self._session.open()
            if self._session.folder:
                if self._reporter:
                    self._reporter.begin(self._files.run_id)
                self._display = Display(self._session.folder, bars=bool(self._command) and sys.stderr.isatty())
                if self._workflow.cluster == "slurm":
                    self._follow_slurm(self._session.folder)
        return self._session

    def _follow_slurm(self, folder: Path) -> None:
        from shardmix.run.slurm_monitor import SlurmMonitor
        from shardmix.run.snakemake_adapter.slurm_executor import supervise

        self._monitor = SlurmMonitor(folder, self._workflow.latency_seconds)
        supervise(self._files.link, self._monitor)

    def conclude(self, complaint: str = "Snakemake's own messages say why.") -> list[str]:
        """The summary. Raises if the run failed, with `complaint` as the reason if no job has a better one."""
        try:
            if self._display:
                self._display.close()
            if error := self.failure or self._signals.error:
                raise error
            if not self._is_started:
                self._check_targets()
                return []
            lines = self._summary(complaint)
            self._report(None)
            return lines
        except Exception as problem:
            error = as_user_error(problem)
            self._report(error)
            raise error from None
        finally:
            self._close()

    def _report(self, error: ShardmixError | None) -> None:
        if self._reporter:
            self._reporter.is_real = self._workflow.mode is Mode.RUN
            if error or self._reporter.is_real:
                self._reporter.end(error)

    def _check_targets(self) -> None:
        """Snakemake takes a manifest that it has no rule for as up to date, without asking us."""
        for target in self._workflow.targets:
            manifest = self.current_manifest() if Path(target).name == "manifest.json" else None
            if manifest and manifest.resolve() == Path(target).resolve():
                raise InputError(f"Nothing was checked or run for {target}. Ask for it as {manifest}.")

    def _summary(self, complaint: str) -> list[str]:
        workflow = self._workflow
        if workflow.mode is Mode.INSPECT:
            return [_ONLY_RECEIPTS]
        if workflow.mode is Mode.TOUCH:
            return ["Note: --touch changes nothing of shardmix's, which goes by the content of files."]
        if self._session:
            complaint = (self._monitor and self._monitor.complaint()) or complaint
            return self._session.conclude(complaint, may_end_early=workflow.ends_early)
        if workflow.mode is Mode.DRY_RUN:
            return [f"The sources are listed once `requires` is built. Then may follow: {', '.join(self.task.rules)}."]
        if workflow.ends_early:
            return [f"Stopped before shardmix began, so nothing was published. {_ONLY_OURS}"]
        # Snakemake says nothing of a file that it cannot build, if a result that depends on that is already there.
        raise ShardmixError("Not all files in `requires` were built, so the sources were not looked at.")

    def interruption(self) -> ShardmixError | None:
        """The error to end with, if Ctrl-C or SIGTERM has come."""
        return self._signals.error

    def exit(self, error: ShardmixError) -> NoReturn:
        """End the process with the error's message and exit code. No job may be running.

        Snakemake would show a traceback for any exception, and always exit with 1.
        """
        self._report(error)
        self._close()
        print(f"Error: {error}", file=sys.stderr, flush=True)
        sys.stdout.flush()
        os._exit(error.exit_code)

    def _close(self) -> None:
        if self._display:
            self._display.close()
            self._display = None
        if self._monitor:
            self._monitor.close()
        if self._session:
            self._session.close()
        self._files.unmark_start()

    def _at_exit(self) -> None:
        """Under a bare `snakemake`, print the summary once the whole workflow has ended."""
        try:
            lines = self.conclude()
        except Exception as error:
            self.exit(as_user_error(error))
        for line in lines:
            print(line, file=sys.stderr)
        gc.freeze()  # Python would look for garbage several times as it shuts down.
