"""One task's jobs as files that Snakemake can ask for.

A job's input is its spec, and its output a small receipt. Which work is missing is decided by the task, which plans it.
"""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from shardmix.errors import ShardmixError
from shardmix.memory import budget
from shardmix.model.jobs import Job, JobSpec, Shared, Stage, Work
from shardmix.model.rule_order import Scope
from shardmix.model.run_plan import PlannedJob, PlanWork, RunPlan
from shardmix.run import progress, slurm
from shardmix.run.run_files import RunFiles
from shardmix.stages.schedule.site import JobSizing
from shardmix.storage import disk, fingerprints, locks
from shardmix.storage.workspace import Workspace
from shardmix.worker import failures
from shardmix.worker.lifeline import Lifeline


class Task(Protocol):
    """Something that needs jobs: a run of the pipeline, or a deep check."""

    workspace: Workspace
    sizing: JobSizing
    scope: Scope  # The session sets this before it asks for a stage.
    rules: list[str]  # those that it may have jobs for, in order
    requires: list[str]  # files that Snakemake must build before the task begins

    def begin(self, run_id: str) -> Path:
        """Get ready to write, and give a folder for the jobs' files. A dry run never calls this."""

    def stages(self) -> Iterator[Stage]:
        """Yield the jobs, stage by stage. The next is asked for only when all jobs of the last are done."""

    def conclusion(self, seconds: float) -> list[str]:
        """The lines of the summary. Raises if the outcome is a failure."""

    def end(self) -> None:
        """Give back what `begin` took, whether or not the task succeeded."""


class JobId(NamedTuple):
    rule: str
    number: int  # among the run's jobs of that rule

    def stem(self, folder: Path) -> Path:
        """The path of the job's files in its run's folder, without their suffixes."""
        return folder / self.rule / str(self.number)


@dataclass(frozen=True)
class PlannedStage:
    jobs: list[JobId]
    plan: RunPlan | None  # Only the stage that publishes has one.
    last: bool

    @property
    def goals(self) -> list[JobId]:
        """The jobs to ask Snakemake for. A publish job asks for all the others itself."""
        return [job for job in self.jobs if job.rule == "publish"] or self.jobs


class Session:
    def __init__(self, task: Task, files: RunFiles, scope: Scope, live: bool) -> None:
        """A session that is not live only plans, and writes nothing."""
        task.scope = scope
        self.task, self.files, self.live = task, files, live
        self.folder: Path | None = None
        self.stages: list[PlannedStage] = []
        self.jobs: dict[JobId, Job[Work]] = {}
        self.finished = False  # The task has no further stage.
        self._left_out: str | None = None  # the first rule that the scope has kept from running
        self._counts: Counter[str] = Counter()
        self._steps: Counter[str] = Counter()
        self._started = time.monotonic()
        self._upcoming = task.stages()
        self._lifeline: Lifeline | None = None

    def open(self) -> None:
        if self.live:
            self.folder = self.task.begin(self.files.run_id)
            self.folder.mkdir(parents=True, exist_ok=True)
            self._lifeline = Lifeline(self.folder, local=not self.task.sizing.site.cluster)
            self.files.link_to(self.folder)

    def stage(self, number: int) -> PlannedStage | None:
        """Plan this stage, unless that is done. Those before it must have run."""
        while len(self.stages) <= number and not self.finished and not self._left_out:
            self._refresh()
            if (stage := next(self._upcoming, None)) is None:
                self.finished = True
                if self.folder:
                    progress.mark_finished(self.folder)
            elif planned := self._add(stage):
                self.stages.append(planned)
        return self.stages[number] if number < len(self.stages) else None

    def _refresh(self) -> None:
        """Make the head see what jobs have written on other hosts. Raises if a newer run has removed its folder."""
        if self.folder:
            self.task.workspace.refresh()
            disk.refresh(self.folder.parent, self.folder, *(self.folder / rule for rule in self._counts))
            if not self.folder.exists():
                raise locks.LockLostError

    def _add(self, stage: Stage) -> PlannedStage | None:
        """Number the stage's jobs and, in a live session, write their files. Gives None if none of them is to run."""
        scope = self.task.scope
        publishes = any(job.rule == "publish" for job in stage.jobs)
        if not scope.runs("plan") and publishes:
            self._left_out = "plan"
            return None
        self._left_out = next((job.rule for job in stage.jobs if not scope.runs(job.rule)), None)
        ids = [self._register(job) for job in stage.jobs if scope.runs(job.rule)]
        plan = RunPlan([self._as_planned(each) for each in ids]) if publishes else None
        if plan:
            ids.append(self._register(Job(PlanWork(plan), cost=0, memory=budget.limit_for(0))))
        if self.folder:
            self._write_files(self.folder, ids)
        return PlannedStage(ids, plan, last=stage.last or bool(self._left_out)) if ids else None

    def _register(self, job: Job[Work]) -> JobId:
        job_id = JobId(job.rule, self._counts[job.rule])
        self._counts[job.rule] += 1
        self._steps[job.rule] += job.steps
        self.jobs[job_id] = job
        return job_id

    def _as_planned(self, job_id: JobId) -> PlannedJob:
        job = self.jobs[job_id]
        return PlannedJob(job.rule, job_id.number, job.cost, job.work.describe(), job.work.iterations)

    def _write_files(self, folder: Path, ids: list[JobId]) -> None:
        sizing, viewpoint = self.task.sizing, fingerprints.viewpoint(folder)
        shared_files: dict[Shared, Path] = {}
        for job_id in ids:
            job, stem = self.jobs[job_id], job_id.stem(folder)
            stem.parent.mkdir(exist_ok=True)
            spec = JobSpec(self.task.workspace, sizing.limit, sizing.overhead, job, viewpoint)
            spec.save(stem.with_suffix(".spec"), shared_files)
            sizing.resources(job).save(stem.with_suffix(".needs"))
            self.files.link_log(job_id.rule, job_id.number)
        progress.write_totals(folder, self._steps)
        if sizing.site.cluster:
            slurm.mark_submitted(folder)

    def conclude(self, cause: str, may_end_early: bool = False) -> list[str]:
        """The summary, once all planned jobs have had their turn. Raises the error of any that failed.

        `cause` says why Snakemake left jobs undone, in case none of them failed. With `may_end_early` that is no error.
        """
        if (folder := self.folder) is None:
            return self._conclusion() if self.finished else self._outlook()
        self._refresh()
        undone = [each.stem(folder) for each in self.jobs if not each.stem(folder).with_suffix(".json").exists()]
        if undone or self.stage(len(self.stages)):
            if error := failures.error_of(undone, self.task.workspace):
                raise error
            if not may_end_early:
                raise ShardmixError(f"The run ended with jobs left to do. {cause}")
        (folder / slurm.SUBMITTED).unlink(missing_ok=True)
        if self.finished:
            return self._conclusion()
        where = f"before the rule {self._left_out}" if self._left_out else "early"
        return [f"Stopped {where}, as asked, so nothing was published. Run again to go on from there."]

    def _conclusion(self) -> list[str]:
        return self.task.conclusion(time.monotonic() - self._started)

    def _outlook(self) -> list[str]:
        """What a dry run cannot show, because it is planned from the results of the jobs that it does show."""
        if not self.stages or self.stages[-1].last:
            return []
        shown = "publish" if self.stages[-1].plan else self.stages[-1].jobs[0].rule
        later = self.task.rules[self.task.rules.index(shown) + 1 :]
        return [f"The next stage is planned from the results of these jobs. Then may follow: {', '.join(later)}."]

    def stop_jobs(self) -> None:
        if self._lifeline:
            self._lifeline.cut()

    def close(self) -> None:
        self.stop_jobs()
        self.task.end()
