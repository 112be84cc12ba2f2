"""One task's jobs as files that Snakemake can ask for.

Snakemake sees only `.snakemake/shardmix/<run>`, a link to the run's folder, so no path or name of the user's ever
reaches a rule or a shell. A job's output is a small receipt. Which work is missing is decided by the planner.
"""

import contextlib
import pickle
import secrets
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from shardmix.errors import ShardmixError
from shardmix.model.jobs import Job, Stage
from shardmix.run import progress, slurm
from shardmix.stages.schedule.site import JobSizing
from shardmix.storage.workspace import Workspace
from shardmix.units import MB
from shardmix.worker import failures
from shardmix.worker.lifeline import Lifeline

ROOT = Path(".snakemake/shardmix")
_CLUSTER_OVERHEAD = 350 * MB  # the two Snakemake processes that start a job on its node
_SLOWEST_RATE = 20 * MB  # bytes of a job's cost per second, on a busy shared file system


class Task(Protocol):
    workspace: Workspace
    sizing: JobSizing

    def begin(self, run: str) -> Path: ...

    def stages(self) -> Iterator[Stage]: ...

    def conclusion(self, seconds: float) -> list[str]: ...

    def end(self) -> None: ...


class Session:
    def __init__(self, task: Task, live: bool, run: str | None = None) -> None:
        """A session that is not live only plans, and writes nothing."""
        self.task, self.live = task, live
        self.run = run or secrets.token_hex(8)
        self.link = ROOT / self.run
        self.folder: Path | None = None
        self.planned: list[Stage] = []
        self.jobs: dict[tuple[str, int], Job] = {}
        self.finished = False  # the task has no further stage
        self._receipts: list[dict[str, list[str]]] = []
        self._counts: Counter[str] = Counter()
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

    def receipts(self, number: int, *kinds: str) -> list[str]:
        return [path for kind, paths in self._receipts[number].items() if kind in kinds or not kinds for path in paths]

    def _add(self, stage: Stage) -> None:
        receipts: dict[str, list[str]] = {}
        shared: dict[int, str] = {}
        for job in stage.jobs:
            number = self._counts[job.rule]
            self._counts[job.rule] += 1
            self.jobs[job.rule, number] = job
            receipts.setdefault(job.rule, []).append(str(self.link / job.rule / f"{number}.json"))
            if self.folder:
                self._write_spec(self.folder, job, number, shared)
        self.planned.append(stage)
        self._receipts.append(receipts)
        if self.folder:
            (self.folder / f"planned-{len(self.planned) - 1}").touch()
            totals: Counter[str] = Counter()
            for job in self.jobs.values():
                totals[job.rule] += job.steps
            progress.write_totals(self.folder, totals)
            if self.task.sizing.site.cluster:
                slurm.mark_submitted(self.folder)

    def _write_spec(self, folder: Path, job: Job, number: int, shared: dict[int, str]) -> None:
        (folder / job.rule).mkdir(exist_ok=True)
        if job.shared is not None and id(job.shared) not in shared:
            shared[id(job.shared)] = f"{job.rule}/{number}.shared"
            (folder / shared[id(job.shared)]).write_bytes(pickle.dumps(job.shared))
        sizing = self.task.sizing
        overhead = _CLUSTER_OVERHEAD if sizing.site.cluster else 0
        spec = self.task.workspace, sizing.limit, overhead, replace(job, shared=None), shared.get(id(job.shared))
        (folder / job.rule / f"{number}.spec").write_bytes(pickle.dumps(spec))
        (folder / job.rule / f"{number}.needs").write_text(" ".join(map(str, self.needs(job.rule, number))))

    def needs(self, kind: str, number: int) -> tuple[int, int, int, int]:
        """Threads, megabytes at first and on a retry, and minutes."""
        job, sizing = self.jobs[kind, number], self.task.sizing
        minutes = 10 + job.cost // (60 * _SLOWEST_RATE)
        if not sizing.site.cluster:
            return job.threads, sizing.limit // MB, 0, minutes
        return job.threads, (job.needs + _CLUSTER_OVERHEAD) // MB, (sizing.limit + _CLUSTER_OVERHEAD) // MB, minutes

    def conclude(self, cause: str) -> list[str]:
        """The summary, once all planned jobs have had their turn. Raises the error of any that failed.

        `cause` is a sentence that says why Snakemake left jobs undone, in case none of them failed.
        """
        folder = self.folder
        if folder is None:
            return self.task.conclusion(time.monotonic() - self._started) if self.finished else []
        undone = [folder / kind / str(n) for kind, n in self.jobs if not (folder / kind / f"{n}.json").exists()]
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
