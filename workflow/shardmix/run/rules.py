"""The functions that the rules in `workflow/rules/` call for their inputs, resources and messages.

In the head they plan, by way of the session. Snakemake also parses the Snakefile on cluster nodes and for `run:`
blocks, and there they only read what the head has written.
"""

import os
import secrets
import sys
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from shardmix.errors import InputError, ShardmixError, as_user_error
from shardmix.memory import allocator
from shardmix.model.jobs import JobResources
from shardmix.model.run_plan import RUN_PLAN, RunPlan
from shardmix.run.bundle import HOME
from shardmix.run.head import Head
from shardmix.run.run_files import ROOT, RunFiles
from shardmix.run.snakemake_adapter.workflow import Mode, SnakemakeWorkflow
from shardmix.storage import records

if TYPE_CHECKING:
    from shardmix.run.session import JobId


class Wildcards(Protocol):
    run: str
    job: str
    stage: str


InputFunction = Callable[[Wildcards], list[str]]


_loaded: dict[int, "Rules"] = {}


def load(workflow: Any, config: dict[str, Any], rules: Any, checkpoints: Any) -> "Rules":
    """The functions for the Snakefile that has these global names. Nothing is planned or written while it is parsed.

    Snakemake parses a module again for each `use rule`, with the same `rules`. All those rules belong to one run.
    """
    if known := _loaded.get(id(rules)):
        known.workflow.checkpoints.append(checkpoints)
        return known
    return _loaded.setdefault(id(rules), Rules(SnakemakeWorkflow(workflow, config, rules, checkpoints)))


class Rules:
    def __init__(self, workflow: SnakemakeWorkflow) -> None:
        self.workflow = workflow
        self._files = RunFiles(secrets.token_hex(8))
        self._head = Head(self.workflow, self._files) if self.workflow.is_head else None
        self._has_reconsidered = False
        self.run_pattern = self._files.run_id if self._head else "[0-9a-f]{16}"
        self.environment = str(HOME / "envs/shardmix.yaml")
        self.allocator = allocator.TUNABLES
        self.worker = ["python" if self.workflow.uses_conda else sys.executable, str(HOME / "scripts/job.py")]

    def jobs(self, rule: str) -> "JobsOfRule":
        return JobsOfRule(rule, self._head, self.workflow)

    def targets(self, _: Wildcards) -> list[str]:
        """The input of `all`. Snakemake calls this again after each checkpoint, and so a run goes stage by stage."""
        if self._head is None:
            return self._manifest_elsewhere()
        if self._head.failure:
            return [str(self._files.logs / "failed")]
        try:
            return self._targets(self._head)
        except KeyboardInterrupt:
            if error := self._head.interruption():
                self._head.exit(error)
            raise
        except Exception as error:
            if self.workflow.is_waiting(error):
                raise
            return self._failed(self._head, as_user_error(error))

    def _targets(self, head: Head) -> list[str]:
        workflow, run = self.workflow, self._files.run_id
        head.start()
        plots = self.plots() if workflow.mode is Mode.INSPECT and not workflow.is_module else []
        if workflow.is_module and set("{}") & set(str(head.task.workspace.output)):
            raise InputError(f"Snakemake would take the braces in {head.task.workspace.output} for wildcards. Move it.")
        if head.task.requires:
            workflow.wait_for("sources", run=run)
        number = 0
        while workflow.mode is not Mode.TOUCH and (stage := head.session().stage(number)):
            # A module has yet to learn the version's name. A checkpoint would also hide the plots from --report.
            if (stage.last and not workflow.is_module) or plots:
                return self._receipts(stage.goals) + plots
            workflow.wait_for("stage", run=run, stage=number)
            number += 1
        if workflow.is_module:
            self._reconsider_once()
            return _manifest_of(head.task.workspace.output)
        return plots or [str(self._files.start_mark)]  # A file that exists tells Snakemake that nothing is left to do.

    def _reconsider_once(self) -> None:
        if not self._has_reconsidered:
            self._has_reconsidered = True
            self.workflow.reconsider_waiting_jobs()

    def _failed(self, head: Head, error: ShardmixError) -> list[str]:
        """End on an error of the planning. A workflow that includes ours may have other jobs, which must go on."""
        workflow = self.workflow
        if not workflow.is_module or workflow.mode is not Mode.RUN:
            if workflow.mode is Mode.INSPECT and not workflow.is_module and head.has_task and (plots := self.plots()):
                print(f"Note: the next run cannot be planned. {error}", file=sys.stderr)
                return plots
            head.exit(error)
        head.failure = error
        self._files.logs.mkdir(parents=True, exist_ok=True)
        (self._files.logs / "failure.txt").write_text(f"{error}\n", errors="backslashreplace")
        return [str(self._files.logs / "failed")]

    def _manifest_elsewhere(self) -> list[str]:
        """Repeat what `targets` gave in the head. The head holds the output's lock, so `current` has not moved."""
        from shardmix.stages.catalog.discovery.patterns import expand

        output = self.workflow.config.get("output")
        return _manifest_of(Path(expand(str(output)))) if self.workflow.is_module and output else []

    def manifest_targets(self) -> list[str]:
        """The ways in which a command line may spell the manifest of the output's current version."""
        manifest = self._head.current_manifest() if self._head else None
        if manifest is None:
            return []
        relative = os.path.relpath(manifest)
        return [relative, f"./{relative}", str(manifest)]

    def required(self, _: Wildcards) -> list[str]:
        """The files that the config `requires`."""
        return list(self._head.task.requires) if self._head else []

    def start_mark(self, _: Wildcards) -> list[str]:
        return [str(self._files.start_mark)] if self._head else []

    def stage_receipts(self, wildcards: Wildcards) -> list[str]:
        return self._receipts(self._head.session().stages[int(wildcards.stage)].goals) if self._head else []

    def plan_file(self, _: Wildcards) -> list[str]:
        """The run's plan file, if the jobs in hand are those that it lists."""
        return [str(self._files.link / RUN_PLAN)] if self._head and self._head.session().stages[-1].plan else []

    def planned(self, *rules: str) -> InputFunction:
        """An input function for the receipts of those jobs in the plan file that belong to these rules."""

        def receipts(_: Wildcards) -> list[str]:
            jobs = self._plan.jobs if self._head else []
            return [str(self._files.of_job(job.rule, job.number, ".json")) for job in jobs if job.rule in rules]

        return receipts

    @cached_property
    def _plan(self) -> RunPlan:
        assert self._head
        session = self._head.session()
        planned = session.stages[-1].plan
        assert planned
        if not session.live:  # A dry run writes no file, and can still show the jobs.
            return planned
        path = self.workflow.wait_for("plan", run=self._files.run_id).plan
        return records.load(RunPlan, Path(path)) or planned  # If the file is damaged, the head still knows its content.

    def all_dealt(self, _: Wildcards) -> list[str]:
        return self._barrier("dealt", "deal")

    def all_mixed(self, _: Wildcards) -> list[str]:
        return self._barrier("mixed", "mix", "gather")

    def _barrier(self, name: str, *rules: str) -> list[str]:
        """The output of the rule that waits for all jobs of these `rules`, if any are among the jobs in hand."""
        jobs = self._head.session().stages[-1].jobs if self._head else []
        return [str(self._files.link / name)] if any(job.rule in rules for job in jobs) else []

    def _receipts(self, jobs: "Iterable[JobId]") -> list[str]:
        return [str(self._files.of_job(job.rule, job.number, ".json")) for job in jobs]

    def plots(self) -> list[str]:
        """Put the current version's plots where the rule `plot` has its output, and give their paths."""
        from shardmix.model import versions
        from shardmix.report import files

        assert self._head
        if self._head.task.workspace.current_version() is None:
            return []
        version = versions.resolve(self._head.task.workspace.output)
        folder = ROOT / "plots" / version.manifest.version
        folder.mkdir(parents=True, exist_ok=True)
        plots = files.plots_of(version.manifest, version.path)
        for name, svg in plots.items():
            (folder / name).write_text(svg, encoding="utf-8")
        return sorted(str(folder / name) for name in plots)


def _manifest_of(output: Path) -> list[str]:
    """The manifest within the current version's own folder. Rules that take it run again when the version changes."""
    current = output / "current"
    return [str(output / "versions" / current.readlink().name / "manifest.json")] if current.is_symlink() else []


class JobsOfRule:
    """The functions for one rule's directives. Each takes the wildcards of a job."""

    def __init__(self, rule: str, head: Head | None, workflow: SnakemakeWorkflow) -> None:
        self._rule, self._head, self._workflow = rule, head, workflow

    def spec(self, wildcards: Wildcards) -> list[str]:
        """The file that tells the job what to do. A dry run writes none, and gives another new file in its place."""
        files = RunFiles(wildcards.run)
        is_written = self._head is None or self._workflow.mode is Mode.RUN
        return [str(files.of_job(self._rule, _number(wildcards), ".spec") if is_written else files.start_mark)]

    def description(self, wildcards: Wildcards) -> str:
        return self._resources(wildcards).description

    def threads(self, wildcards: Wildcards) -> int:
        return self._resources(wildcards).threads

    def megabytes(self, wildcards: Wildcards, attempt: int) -> int:
        return self._resources(wildcards).megabytes_on(attempt)

    def minutes(self, wildcards: Wildcards, attempt: int) -> int:
        return self._resources(wildcards).minutes_on(attempt)

    def _resources(self, wildcards: Wildcards) -> JobResources:
        if self._head is None:
            return JobResources.load(RunFiles(wildcards.run).of_job(self._rule, _number(wildcards), ".needs"))
        from shardmix.run.session import JobId

        session = self._head.session()
        return session.task.sizing.resources(session.jobs[JobId(self._rule, _number(wildcards))])


def _number(wildcards: Wildcards) -> int:
    """A rule of which a run has only one job needs no wildcard for it."""
    return int(getattr(wildcards, "job", 0))
