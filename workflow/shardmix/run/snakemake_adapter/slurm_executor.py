"""Lets a `SlurmMonitor` follow our jobs in place of Snakemake's Slurm plugin, which still submits them.

The plugin has no hook for this, and its executor may already exist when a module's rules are first needed. So methods
of its class are wrapped. Jobs of other rules go to the plugin's own code. `tests/run/test_slurm_contract.py` holds
what this assumes.
"""

import asyncio
import contextlib
import re
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from shardmix.run.slurm_monitor import SlurmJob, SlurmMonitor, Verdict
from shardmix.run.slurm_reasons import Request

_SBATCH_SAID = re.compile(r"The error message was '(.*?)'\.\n +sbatch call:", re.DOTALL)
_SLOWDOWN = 1.25  # of the checks, for as long as no job ends
_LONGEST_PAUSE_SECONDS = 180
_NAP_SECONDS = 0.2


def supervise(run: Path, monitor: SlurmMonitor) -> None:
    """From now on, the monitor decides about the jobs whose outputs are in the folder `run`, as the rules spell it."""
    from snakemake_executor_plugin_slurm import Executor

    supervisor = _Supervisor(run, monitor, Executor)
    Executor.run_job = lambda executor, job: supervisor.run_job(executor, job)
    Executor.report_job_error = lambda executor, *args, **named: supervisor.report_job_error(executor, *args, **named)
    Executor.check_active_jobs = lambda executor, active: supervisor.check_active_jobs(executor, active)
    Executor.sleep = _sleep


class _Supervisor:
    """Its public methods stand in for the executor's of the same names. `info` is Snakemake's SubmittedJobInfo."""

    def __init__(self, run: Path, monitor: SlurmMonitor, plugin: Any) -> None:
        self._run, self._monitor = run, monitor
        self._run_job = plugin.run_job
        self._report_job_error = plugin.report_job_error
        self._check_active_jobs = plugin.check_active_jobs

    def _is_ours(self, job: Any) -> bool:
        return not job.is_group() and any(Path(output).is_relative_to(self._run) for output in job.output)

    def run_job(self, executor: Any, job: Any) -> None:
        if self._is_ours(job) and self._monitor.has_given_up:
            executor.workflow.scheduler.error_callback(job)  # This uses up the retries at once, and in silence.
        else:
            self._run_job(executor, job)

    def report_job_error(self, executor: Any, info: Any, msg: str | None = None, **details: Any) -> None:
        if self._is_ours(info.job) and info.external_jobid is None:
            said = _SBATCH_SAID.search(msg or "")
            words = said[1] if said else (msg or "").removeprefix("Job submission failed with exception: ")
            self._monitor.refused(_stem(info.job), _request(info.job), words)
        self._report_job_error(executor, info, msg=msg, **details)

    async def check_active_jobs(self, executor: Any, active: list[Any]) -> AsyncIterator[Any]:
        """Report the jobs that have ended, and yield the others."""
        ours = [info for info in active if self._is_ours(info.job)]
        others = [info for info in active if not self._is_ours(info.job)]
        # The first check, which has no jobs, may come before the executor has given itself a name.
        verdicts = self._monitor.check(executor.run_uuid, [_as_slurm_job(info) for info in ours]) if ours else []
        for info, verdict in zip(ours, verdicts, strict=True):
            if verdict is Verdict.ACTIVE:
                yield info
            else:
                self._act_on(executor, info, verdict)
        if set(verdicts) == {Verdict.ACTIVE} and not others:
            slower = executor.next_seconds_between_status_checks * _SLOWDOWN
            executor.next_seconds_between_status_checks = min(slower, _LONGEST_PAUSE_SECONDS)
            return
        async for info in self._check_active_jobs(executor, others):  # Without jobs, this only resets the pause.
            yield info

    def _act_on(self, executor: Any, info: Any, verdict: Verdict) -> None:
        log = info.aux["slurm_logfile"]
        if verdict is Verdict.SUCCEEDED:
            executor.report_job_success(info)
            if not executor.workflow.executor_settings.keep_successful_logs:
                with contextlib.suppress(OSError):
                    log.unlink()
        elif verdict is Verdict.SUBMIT_AGAIN and executor.wait:
            executor.run_job(info.job)
        else:
            executor.report_job_error(info, msg=f"Slurm job {info.external_jobid} failed. ", aux_logs=[str(log)])


async def _sleep(executor: Any) -> None:
    """Pause between checks, but not beyond the workflow's end, which would else be up to three minutes late."""
    until = time.monotonic() + executor.next_seconds_between_status_checks
    while executor.wait and time.monotonic() < until:
        await asyncio.sleep(_NAP_SECONDS)


def _stem(job: Any) -> Path:
    return Path(job.output[0]).with_suffix("")


def _request(job: Any) -> Request:
    return Request(job.name, job.resources.get("runtime"), job.resources.get("mem_mb"), job.threads)


def _as_slurm_job(info: Any) -> SlurmJob:
    resources = info.job.resources
    clusters = resources.get("cluster") or resources.get("clusters") or resources.get("slurm_cluster")
    return SlurmJob(info.external_jobid, _stem(info.job), _request(info.job), clusters, info.aux["slurm_logfile"])
