"""Where the jobs will run, and so how many there should be."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from shardmix import units
from shardmix.config.sections import Execution
from shardmix.memory import budget
from shardmix.memory.gauge import of_machine
from shardmix.model.jobs import Job, JobResources, Work
from shardmix.units import MB

MAX_JOBS = 1000
_WORTH_A_JOB = 100 * MB  # below this, starting a process costs more than it saves
_WORTH_A_CLUSTER_JOB = 4_000 * MB
_PER_CLUSTER_THREAD = 16_000 * MB
_CLUSTER_OVERHEAD = 350 * MB  # the two Snakemake processes that start a job on its node
_SLOWEST_RATE = 20 * MB  # bytes of a job's cost per second, on a busy shared file system


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Site:
    """A cluster, or else this machine with the cores and bytes that may be used on it."""

    cluster: bool = False
    cores: int = field(default_factory=_cores)
    memory: int = field(default_factory=of_machine)

    @property
    def for_jobs(self) -> int:
        """The memory that local jobs may use together. Snakemake itself needs the rest."""
        return max(self.memory - 300 * MB, self.memory // 2)


@dataclass(frozen=True)
class JobSizing:
    """Decides how many jobs there are and what each gets, from the site and the config's `execution`."""

    site: Site
    limit: int  # the memory of one job
    nodes: int | None = None  # These three are None for `auto`.
    threads: int | None = None
    iterations_per_job: int | None = None

    @classmethod
    def of(cls, execution: Execution, site: Site) -> "JobSizing":
        counts = [
            None if n == "auto" else n for n in (execution.nodes, execution.threads, execution.iterations_per_job)
        ]
        return cls(site, execution.memory if site.cluster else min(execution.memory, site.for_jobs), *counts)

    @property
    def parallel_jobs(self) -> int:
        """How many local jobs run at once."""
        return max(1, min(self.site.cores // (self.threads or 1), self.site.for_jobs // self.limit))

    def setting_for(self, held: float) -> str:
        """The setting under which a job can hold this many bytes, for a message."""
        limit = budget.limit_for(held)
        elsewhere = (
            " on a machine that has more than that" if not self.site.cluster and limit > self.site.for_jobs else ""
        )
        return f"execution.memory: {units.setting(limit)}{elsewhere}"

    def job_count(self, cost: float, items: int, overlap: float = 0) -> int:
        """How many jobs to make of `items` that together have this cost in bytes.

        `overlap` is what each further job would decode a second time.
        """
        if self.nodes:
            wanted = self.nodes
        elif self.site.cluster:
            wanted = min(MAX_JOBS, int(cost // max(_WORTH_A_CLUSTER_JOB, 12 * overlap)))
        else:
            wanted = min(self.parallel_jobs, int(cost // _WORTH_A_JOB))
        return max(1, min(wanted, items))

    def threads_for_one_job(self, cost: float) -> int:
        """Among how many threads to share work of this cost, if one job has all of it."""
        most = self.threads or (1 if self.site.cluster else self.site.cores)
        return max(1, min(most, int(cost // _WORTH_A_JOB)))

    def give_threads(self, jobs: Sequence[Job[Work]], spare: float | None = None) -> None:
        """Set the threads of jobs that will run together. Each further thread holds row groups in the `spare` bytes."""
        spare = budget.usable(self.limit) / 2 if spare is None else spare
        most = 1 + max(0, int(spare // (2 * budget.ROW_GROUP)))
        for job in jobs:
            if self.site.cluster:
                automatic = min(4, 1 + job.cost // _PER_CLUSTER_THREAD)
            else:
                automatic = max(1, self.site.cores // min(len(jobs), self.parallel_jobs))
            job.threads = min(self.threads or automatic, most)
            job.memory = min(self.limit, job.memory + 2 * budget.ROW_GROUP * job.threads)

    @property
    def overhead(self) -> int:
        """The memory that must be reserved beside a job's own."""
        return _CLUSTER_OVERHEAD if self.site.cluster else 0

    def resources(self, job: Job[Work]) -> JobResources:
        """A cluster job first asks for the memory that it is expected to need, and for the limit only on a retry."""
        minutes = 10 + job.cost // (60 * _SLOWEST_RATE)
        most = (self.limit + self.overhead) // MB
        if not self.site.cluster:
            return JobResources(job.threads, most, None, minutes, job.work.describe())
        return JobResources(job.threads, (job.memory + self.overhead) // MB, most, minutes, job.work.describe())
