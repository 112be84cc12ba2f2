"""All that the Snakefile calls. It stands between Snakemake's objects and a Session.

Snakemake parses the Snakefile again in each job on a cluster node. There the adapter only reads that job's resources.
"""

import atexit
import os
import secrets
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from shardmix.errors import InputError, ShardmixError, as_user_error
from shardmix.memory import allocator
from shardmix.model.jobs import JobResources
from shardmix.run.signals import StopSignals
from shardmix.units import MB

if TYPE_CHECKING:
    from shardmix.run.display import Display
    from shardmix.run.session import Session, Task
    from shardmix.stages.schedule.site import Site


@dataclass
class Launch:
    """What a command asks of the Snakemake that it starts in its own process."""

    make_task: "Callable[[list[dict[str, Any]], Site], Task]"  # from Snakemake's own config layers
    adapters: list["SnakemakeAdapter"] = field(default_factory=list)


launch: Launch | None = None


class SnakemakeAdapter:
    root = ".snakemake/shardmix"

    def __init__(self, workflow: Any, config: dict[str, Any], home: Path) -> None:
        self._workflow, self._config, self._home = workflow, config, home
        self._in_module = config is not workflow.modifier_stack[0].globals["config"]
        self._session: Session | None = None
        self._display: Display | None = None
        self._signals = StopSignals(lambda: self._session.stop_jobs() if self._session else None)
        self.environment = str(home / "envs/shardmix.yaml")
        self._run = secrets.token_hex(8)
        self.run_pattern = self._run if workflow.is_main_process else "[0-9a-f]{16}"
        conda = any(method.name == "CONDA" for method in workflow.deployment_settings.deployment_method)
        self.command = ["python" if conda else sys.executable, str(home / "scripts/job.py")]
        self.variables = allocator.TUNABLES
        if workflow.is_main_process:
            # A job that read the user's files again would fail if they were edited or deleted meanwhile.
            self._files = [] if self._in_module else list(workflow.config_settings.configfiles)
            if self._files:
                workflow.config_settings.configfiles = []
            if launch:
                launch.adapters.append(self)

    def targets(self, checkpoint: Any) -> list[str]:
        """The input of `all`. Asking for a checkpoint that has not run makes Snakemake run it and ask again."""
        if not self._workflow.is_main_process:
            return []
        reporting = self._workflow.executor_plugin is None and any(word.startswith("--report") for word in sys.argv)
        if reporting and not self._in_module:
            return list(self._guarded(self.plots))
        number = 0
        while stage := self._guarded(lambda: self._open().stage(number)):  # noqa: B023
            if stage.last and not self._in_module:
                receipts = self._open().receipts
                return receipts(number, "publish") or receipts(number)
            checkpoint.get(run=self._run, stage=number)
            number += 1
        # Rules that follow the module get the manifest, so they run again exactly when the version changes.
        workspace = self._open().task.workspace
        version = workspace.current_version() if self._in_module else None
        return [str(workspace.versions / version / "manifest.json")] if version else []

    def plots(self) -> list[str]:
        """Put the current version's plots where the rule `plot` has its output, and give their paths."""
        from shardmix.model import versions
        from shardmix.report import files

        version = versions.resolve(self._open().task.workspace.output)
        folder = Path(self.root, "plots", version.manifest.version)
        folder.mkdir(parents=True, exist_ok=True)
        plots = files.plots_of(version.manifest, version.path)
        for name, svg in plots.items():
            (folder / name).write_text(svg, encoding="utf-8")
        return sorted(str(folder / name) for name in plots)

    def stage_receipts(self, wildcards: Any) -> list[str]:
        # Snakemake skips missing files whose final results exist, unless something that they come from is newer.
        session, stage = self._open(), int(wildcards.stage)
        return session.receipts(stage) + ([str(session.link / f"planned-{stage}")] if session.live else [])

    def receipts(self, *kinds: str) -> Callable[[Any], list[str]]:
        """An input function for the jobs of these rules in the last stage."""
        return lambda _: self._open().receipts(-1, *kinds) if self._workflow.is_main_process else []

    def dealt(self, wildcards: Any) -> list[str]:
        return [f"{self.root}/{wildcards.run}/dealt"] if self.receipts("deal")(wildcards) else []

    def _resources(self, wildcards: Any) -> JobResources:
        if self._session:
            session = self._open()
            return session.task.sizing.resources(session.jobs[wildcards.kind, int(wildcards.job)])
        return JobResources.load(Path(self.root, wildcards.run, wildcards.kind, f"{wildcards.job}.needs"))

    def threads(self, wildcards: Any) -> int:
        return self._resources(wildcards).threads

    def megabytes(self, wildcards: Any, attempt: int) -> int:
        resources = self._resources(wildcards)
        again = resources.retry_megabytes
        return again + (attempt - 1) * again // 8 if again and attempt > 1 else resources.megabytes

    def minutes(self, wildcards: Any, attempt: int) -> int:
        return self._resources(wildcards).minutes * attempt

    def _open(self) -> "Session":
        from shardmix.run.display import Display
        from shardmix.run.session import Session
        from shardmix.stages.schedule.site import Site

        if not self._in_module:  # a workflow that includes this one decides what signals mean
            self._signals.install()
        if self._session is None:
            workflow = self._workflow
            live = workflow.executor_plugin is not None and not workflow.dryrun and not workflow.touch
            site = Site(cluster=bool(workflow.executor_plugin and workflow.non_local_exec))
            if live and 0 in (workflow.resource_settings.cores, workflow.resource_settings.nodes):
                raise InputError("With 0 cores or jobs nothing would ever start. Give --cores all, or a number.")
            if site.cluster and live and workflow.executor_plugin.name == "slurm" and not shutil.which("sbatch"):
                raise InputError("Slurm's sbatch is not on the PATH. Start on a login node, or omit --profile.")
            if not site.cluster:
                site = Site(cores=workflow.resource_settings.cores or site.cores)
                if "mem_mb" not in workflow.global_resources:
                    workflow.register_resource("mem_mb", site.for_jobs // MB)
            self._session = Session(self._task(site), live, self._run)
            if not launch:
                atexit.register(self._at_exit)
            self._session.open()
            if self._session.folder:
                self._display = Display(self._session.folder, bars=bool(launch) and sys.stderr.isatty())
        return self._session

    def _task(self, site: "Site") -> "Task":
        from shardmix.config import loading
        from shardmix.run import demo
        from shardmix.run.pipeline import Pipeline

        overrides = self._config if self._in_module else dict(self._workflow.config_settings.config)
        layers = [*map(loading.read_yaml, self._files), overrides]
        if launch:
            return launch.make_task(layers, site)
        if not self._files and not self._in_module and "groups" not in overrides:
            layers = [loading.read_yaml(self._home / "config/config.yaml"), overrides]
            if self._workflow.executor_plugin:
                demo.write_missing(Path(demo.DATA))
        return Pipeline(loading.validate(loading.merge(layers)), site)

    def _guarded(self, action: Callable[[], Any]) -> Any:
        """Snakemake would show a traceback for an error in an input function, and lose its exit code."""
        try:
            return action()
        except Exception as error:
            self._abort(as_user_error(error))
        except KeyboardInterrupt:
            if self._signals.error:
                self._abort(self._signals.error)
            raise

    def _abort(self, error: ShardmixError) -> NoReturn:
        self._close()
        print(f"Error: {error}", file=sys.stderr, flush=True)
        sys.stdout.flush()
        os._exit(error.exit_code)

    def _close(self) -> None:
        if self._display:
            self._display.close()
        if self._session:
            self._session.close()
        self._display = None

    def conclude(self, complaint: str = "Snakemake's own messages say why.") -> list[str] | None:
        """The summary, or None if Snakemake never asked for the targets. Raises if the run failed."""
        if self._session is None:
            return None
        settings = self._workflow.dag_settings
        option = "--until" if settings.until else "--omit-from" if settings.omit_from else None
        try:
            if self._display:
                self._display.close()
            if self._signals.error:
                raise self._signals.error
            return self._session.conclude(f"{option} left them out: run again without it." if option else complaint)
        finally:
            self._close()

    def _at_exit(self) -> None:
        for line in self._guarded(self.conclude) or ():
            print(line, file=sys.stderr)
