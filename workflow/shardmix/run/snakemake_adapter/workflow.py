"""What Snakemake knows about the run that has loaded the Snakefile."""

from collections.abc import Collection
from enum import Enum, auto
from pathlib import Path
from typing import Any


class Mode(Enum):
    RUN = auto()
    DRY_RUN = auto()
    TOUCH = auto()
    INSPECT = auto()  # --dag, --summary, --report, --delete-all-output and the like, which run no job


class SnakemakeWorkflow:
    """Wraps the objects that Snakemake gives a Snakefile as global names.

    While the Snakefile is parsed, only `is_head`, `is_module`, `uses_conda` and the config are known.
    """

    def __init__(self, workflow: Any, config: dict[str, Any], rules: Any, checkpoints: Any) -> None:
        self._workflow, self._rules = workflow, rules
        self.checkpoints = [checkpoints]  # A module is parsed once for each `use rule`, and each time has its own.
        # Snakemake parses the Snakefile again on a cluster node, and for each `run:` block.
        self.is_head: bool = workflow.is_main_process
        # A module has global names of its own, even where it is given the very config of the workflow around it.
        self.is_module: bool = workflow.modifier.globals is not workflow.modifier_stack[0].globals
        self.config = config

    @property
    def uses_conda(self) -> bool:
        return any(method.name == "CONDA" for method in self._workflow.deployment_settings.deployment_method)

    @property
    def targets(self) -> list[str]:
        """The files and rules that the command line asks for."""
        settings = self._workflow.dag_settings  # None if Snakemake only lints or lists the rules
        return list(settings.targets) if settings else []

    @property
    def config_overrides(self) -> dict[str, Any]:
        """The settings of `--config`."""
        return dict(self._workflow.config_settings.config)

    def take_config_files(self) -> list[Path]:
        """The files of `--configfile`, which Snakemake then no longer passes on to jobs.

        A job that read them again would fail if they had been edited or deleted meanwhile.
        """
        files = list(self._workflow.config_settings.configfiles)
        self._workflow.config_settings.configfiles = []
        return files

    @property
    def mode(self) -> Mode:
        if self._workflow.executor_plugin is None:
            return Mode.INSPECT
        if self._workflow.touch:
            return Mode.TOUCH
        return Mode.DRY_RUN if self._workflow.dryrun else Mode.RUN

    @property
    def cluster(self) -> str | None:
        """The name of the executor, unless jobs run on this machine."""
        plugin = self._workflow.executor_plugin
        return str(plugin.name) if plugin and self._workflow.non_local_exec else None

    @property
    def is_for_cluster(self) -> bool:
        """Whether jobs run on a cluster, or would if this were no dry run.

        A dry run hides the executor that it stands in for. Snakemake has by then chosen threads for any remote one.
        """
        if self.mode is Mode.DRY_RUN:
            return bool(self._workflow.execution_settings.use_threads and self._workflow.resource_settings.nodes)
        return self.cluster is not None

    @property
    def cores(self) -> int | None:
        cores: int | None = self._workflow.resource_settings.cores
        return cores

    @property
    def latency_seconds(self) -> int:
        """The value of `--latency-wait`."""
        return int(self._workflow.execution_settings.latency_wait)

    @property
    def can_start_jobs(self) -> bool:
        return 0 not in (self.cores, self._workflow.resource_settings.nodes)

    def limit_memory(self, megabytes: int) -> None:
        """Keep the jobs that run at once within this much, unless the user has given a limit."""
        if "mem_mb" not in self._workflow.global_resources:
            self._workflow.register_resource("mem_mb", megabytes)

    def forced(self, rules: Collection[str]) -> set[str]:
        """Those of our rules that `--forceall` or `--forcerun` asks for."""
        settings = self._workflow.dag_settings
        return set(rules) if settings.forceall else self._among(rules, settings.forcerun)

    def is_only_target(self, rule: str) -> bool:
        """Whether the command line asks for this rule of ours, and for nothing else."""
        return len(self.targets) == 1 and bool(self._among([rule], self.targets))

    def _among(self, rules: Collection[str], given: Collection[str]) -> set[str]:
        return {rule for rule in rules if self._name_of(rule) in given}

    def _name_of(self, rule: str) -> str:
        """A workflow that uses ours as a module has given the rules names of its own."""
        return str(getattr(self._rules, rule).rule.name)

    @property
    def ends_early(self) -> bool:
        """Whether `--until` or `--omit-from` is given."""
        return bool(self._workflow.dag_settings.until or self._workflow.dag_settings.omit_from)

    def take_ends(self, rules: Collection[str]) -> tuple[set[str], set[str]]:
        """Those of our rules that `--until` names, and those that `--omit-from` names. Snakemake then ignores them.

        It would look for them among the jobs that it knows, and those of later stages are not planned yet.
        """
        until = self._among(rules, self._workflow.dag_settings.until)
        omitted = self._among(rules, self._workflow.dag_settings.omit_from)
        self._workflow.dag.untilrules -= set(map(self._name_of, until))
        self._workflow.dag.omitrules -= set(map(self._name_of, omitted))
        return until, omitted

    def wait_for(self, checkpoint: str, **wildcards: object) -> Any:
        """The outputs of a checkpoint, by name. Call this only from an input function.

        If the checkpoint has not run, this raises. Snakemake then runs it, and calls the input function again.
        """
        latest = [each for each in self.checkpoints if hasattr(each, checkpoint)][-1]
        return getattr(latest, checkpoint).get(**wildcards).output

    def stop_caching_files(self) -> None:
        """Snakemake lists a folder only once while it builds its graph, and would miss the files that we add to it."""
        self._workflow.iocache.deactivate()

    def reconsider_waiting_jobs(self) -> None:
        """Make Snakemake decide afresh which jobs must run because an earlier one has to.

        After a checkpoint it does so only for the jobs that take the checkpoint's result. Those further down would run
        although their inputs have turned out to be up to date.
        """
        dag = self._workflow.dag
        for job in dag.jobs:
            for earlier, files in dag.dependencies[job].items():
                if not dag.finished(job) and not dag.finished(earlier):
                    dag.reason(job).updated_input_run.difference_update(files)

    @staticmethod
    def is_waiting(error: Exception) -> bool:
        """Whether this is what `wait_for` raises, which must reach Snakemake as it is."""
        from snakemake.exceptions import IncompleteCheckpointException

        return isinstance(error, IncompleteCheckpointException)
