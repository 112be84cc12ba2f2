"""One task's jobs as files that Snakemake can ask for.

Snakemake sees only `.snakemake/shardmix/<run>`, a link to the run's folder, so no path or name of the user's ever
reaches a rule or a shell. A job's output is a small receipt. Which work is missing is decided by the planner.
"""

import contextlib
import secrets
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from shardmix.errors import ShardmixError
from shardmix.model.jobs import Job, JobSpec, Shared, Stage, Work
from shardmix.run import progress, slurm
from shardmix.stages.schedule.site import JobSizing
from shardmix.storage.workspace import Workspace
from shardmix.worker import failures
from shardmix.worker.lifeline import Lifeline

ROOT = Path(".snakemake/shardmix")


class Task(Protocol):
    """Something that needs jobs: a run of the pipeline, or a deep check."""

    workspace: Workspace
    sizing: JobSizing

    def begin(self, run_id: str) -> Path:
        """Get ready to write, and give a folder for the jobs' files. A dry run never calls this."""

    def stages(self) -> Iterator[Stage]:
        """Yield the jobs, stage by stage. The next is asked for only when all jobs of the last are done."""

    def conclusion(self, seconds: float) -> list[str]:
        """The lines of the summary. Raises if the outcome is a failure."""

    def end(self) -> None:
        """Give back what `begin` took, whether or not the task succeeded."""


class Session:
    def __init__(self, task: Task, live: bool, run: str | None = None) -> None:
        """A session that is not live only plans, and writes nothing."""
        self.task, self.live = task, live
        self.run = run or secrets.token_hex(8)
        self.link = ROOT / self.run
        self.folder: Path | None = None
        self.planned: list[Stage] = []
        self.jobs: dict[tuple[str, int], Job[Work]] = {}
        self.finished = False  # the task has no further stage
        self._receipts: list[dict[str, list[str]]] = []
        self._counts: Counter[str] = Counter()
        self._steps: Counter[str] = Counter()
        self._started = time.monotonic()
        self._stages = task.stages()
        self._lifeline: Lifeline | None = None

    def open(self) -> None:
        if self.live:
            self.folder = self.task.begin(self.run)
            self.folder.mkdir(parents=True)
            self._lifeline = Lifeline(self.folder, local=not self.task.sizing.site.cluster)
            ROOT.mkdir(parents=True, exist_ok=True)
            for stale in (link for link in ROOT.iterdir() if link.is_symlink() and not link.exists()):
                stale.unlink(missing_ok=True)
            self.link.symlink_to(self.folder)

    def stage(self, number: int) -> Stage | None:
        """Plan this stage, unless that is done. Those before it must have run."""
        while len(self.planned) <= number and not self.finished:
            if (stage := next(self._stages, None)) is None:
                self.finished = True
            else:
                self._add(stage)
        return self.planned[number] if number < len(self.planned) else None

    def receipts(self, number: int, *rules: str) -> list[str]:
        """The outputs of a stage's jobs, or of those that belong to these rules."""
        return [path for rule, paths in self._receipts[number].items() if rule in rules or not rules for path in paths]

    def _add(self, stage: Stage) -> None:
        """Number the stage's jobs within their rules and, in a live session, write their files."""
        receipts: dict[str, list[str]] = {}
        shared_files: dict[Shared, Path] = {}
        for job in stage.jobs:
            number = self._counts[job.rule]
            self._counts[job.rule] += 1
            self._steps[job.rule] += job.steps
            self.jobs[job.rule, number] = job
            receipts.setdefault(job.rule, []).append(str(self.link / job.rule / f"{number}.json"))
            if self.folder:
                self._write_spec(job, self.folder / job.rule / str(number), shared_files)
        self.planned.append(stage)
        self._receipts.append(receipts)
        if self.folder:
            (self.folder / f"planned-{len(self.planned) - 1}").touch()
            progress.write_totals(self.folder, self._steps)
            if self.task.sizing.site.cluster:
                slurm.mark_submitted(self.folder)

    def _write_spec(self, job: Job[Work], stem: Path, shared_files: dict[Shared, Path]) -> None:
        sizing = self.task.sizing
        stem.parent.mkdir(exist_ok=True)
        JobSpec(self.task.workspace, sizing.limit, sizing.overhead, job).save(stem.with_suffix(".spec"), shared_files)
        sizing.resources(job).save(stem.with_suffix(".needs"))

    def conclude(self, cause: str) -> list[str]:
        """The summary, once all planned jobs have had their turn. Raises the error of any that failed.

        `cause` is a sentence that says why Snakemake left jobs undone, in case none of them failed.
        """
        folder = self.folder
        if folder is None:
            return self.task.conclusion(time.monotonic() - self._started) if self.finished else []
        undone = [folder / rule / str(n) for rule, n in self.jobs if not (folder / rule / f"{n}.json").exists()]
        if undone or (not self.finished and self.stage(len(self.planned))):
            if error := failures.error_of(undone, self.task.workspace):
                raise error
            raise ShardmixError(f"The run ended with jobs left to do. {cause}")
        (folder / slurm.SUBMITTED).unlink(missing_ok=True)
        return self.task.conclusion(time.monotonic() - self._started)

    def stop_jobs(self) -> None:
        if self._lifeline:
            self._lifeline.cut()

    def close(self) -> None:
        self.stop_jobs()
        with contextlib.suppress(OSError):
            self.link.unlink()
        self.task.end()
