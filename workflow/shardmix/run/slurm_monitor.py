"""Following a run's jobs in Slurm, and deciding for each whether it is done, has failed or must be submitted again.

Snakemake's Slurm plugin would wait for ever for a job that was preempted, has left the queue or can never start, and
forgets all its jobs if squeue fails for long. So `snakemake_adapter/slurm_executor.py` asks this about our jobs.
Why a job failed goes into the job's own record of failure, from which the run's last message is made.
"""

import contextlib
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path

from shardmix import units
from shardmix.errors import ShardmixError
from shardmix.run import slurm, slurm_reasons
from shardmix.run.slurm import QueueEntry
from shardmix.run.slurm_reasons import Request
from shardmix.run.slurm_waits import WaitNotice
from shardmix.storage import disk
from shardmix.worker import failures
from shardmix.worker.failures import Failure

_ENDED = ("BOOT_FAIL", "CANCELLED", "DEADLINE", "NODE_FAIL", "OUT_OF_MEMORY", "SPECIAL_EXIT", "TIMEOUT")
_AT_WORK = ("RUNNING", "COMPLETING", "SIGNALING", "STAGE_OUT", "RESIZING", "REVOKED")  # Any other state is a wait.
_LOG_LINES = 5  # that a message quotes
_HELD_AFTER_A_FAULT = "launch failed requeued held"

# How often a job is submitted again as it was, before it uses up Snakemake's retries, which ask for more each time.
_MOST_PREEMPTIONS = 20
_MOST_VANISHINGS = 1  # It may also have failed unseen, as for lack of memory.


class Verdict(Enum):
    ACTIVE = auto()
    SUCCEEDED = auto()
    FAILED = auto()
    SUBMIT_AGAIN = auto()


@dataclass(frozen=True)
class SlurmJob:
    id: str
    stem: Path  # of the job's files in the run's folder
    request: Request
    clusters: str | None = None  # as sbatch was given them
    log: Path | None = None  # Slurm's own, which has what happened before our process started


@dataclass(frozen=True)
class _Sighting:
    """What squeue last said of a job. The entry is None if it did not list the job."""

    entry: QueueEntry | None
    unchanged_since: float
    waiting_since: float | None


class SlurmMonitor:
    def __init__(self, folder: Path, latency: float, clock: Callable[[], float] = time.monotonic) -> None:
        """`folder` is the run's, and `latency` the seconds that a node's file may take to show on this machine."""
        self._latency, self._clock = latency, clock
        self._notice = WaitNotice(folder)
        self._sightings: dict[SlurmJob, _Sighting] = {}
        self._losses: Counter[tuple[Path, str | None]] = Counter()
        self._completed: list[SlurmJob] = []
        self._unanswered_since: float | None = None
        self.has_given_up = False  # A job cannot run, so the run cannot succeed, and no more should be submitted.

    def check(self, name: str, jobs: Sequence[SlurmJob]) -> list[Verdict]:
        """Ask Slurm about all our active jobs, which have this job name there. Gives a verdict for each, in order."""
        try:
            queues = {clusters: slurm.queue(name, clusters) for clusters in {job.clusters for job in jobs}}
        except ShardmixError as error:
            self._note_no_answer(error)
            return [Verdict.ACTIVE] * len(jobs)
        now, self._unanswered_since = self._clock(), None
        self._sightings = {job: self._sighting(job, queues[job.clusters].get(job.id), now) for job in jobs}
        verdicts = [self._verdict(job, now) for job in jobs]
        self._note_waits([job for job, verdict in zip(jobs, verdicts, strict=True) if verdict is Verdict.ACTIVE], now)
        return verdicts

    def refused(self, stem: Path, request: Request, words: str) -> None:
        """Record that a job could not be submitted, in the words of sbatch."""
        _record(stem, slurm_reasons.explain_refusal(request, words), beside_earlier=not slurm_reasons.is_passing(words))
        if not slurm_reasons.is_passing(words):
            self._give_up(f"Slurm did not accept a {request.rule} job.")

    def complaint(self) -> str | None:
        """A sentence on a job that Slurm calls completed although it left no receipt, if there is one."""
        for job in self._completed:
            if not job.stem.with_suffix(".json").exists():
                return (
                    f"Slurm job {job.id} ({job.request.rule}) ended without an error, but left no receipt. "
                    "Check that the nodes see the output under the same path, or else raise --latency-wait."
                )
        return None

    def close(self) -> None:
        self._notice.clear()

    def _sighting(self, job: SlurmJob, entry: QueueEntry | None, now: float) -> _Sighting:
        last = self._sightings.get(job, _Sighting(entry, now, None))
        waiting_since = now if last.waiting_since is None else last.waiting_since
        waits = entry is not None and entry.state not in _AT_WORK
        return _Sighting(entry, last.unchanged_since if entry == last.entry else now, waiting_since if waits else None)

    def _verdict(self, job: SlurmJob, now: float) -> Verdict:
        entry, seconds = self._sightings[job].entry, now - self._sightings[job].unchanged_since
        if entry is None:
            return self._unlisted(job, seconds)
        if entry.state == "COMPLETED":
            self._completed.append(job)
            return Verdict.SUCCEEDED
        if entry.state == "FAILED":
            disk.refresh(job.stem.parent)
            if not failures.has_exit_status(job.stem):  # With one, the job's own record or log says why.
                _record(job.stem, _explain_early_failure(job, entry))
            return Verdict.FAILED
        if entry.state == "PREEMPTED":  # A job that Slurm will start again by itself is listed as pending or suspended.
            return self._lost(job, entry.state, _MOST_PREEMPTIONS)
        if entry.state in _ENDED or entry.reason.replace("_", " ") == _HELD_AFTER_A_FAULT:
            _cancel(job)  # In some of these states Slurm still holds it.
            _record(job.stem, slurm_reasons.explain_end(job.request, entry.state if entry.state in _ENDED else "held"))
            return Verdict.FAILED
        if slurm_reasons.can_never_start(entry, seconds):
            _cancel(job)
            _record(job.stem, slurm_reasons.explain_never_starting(job.request, entry), beside_earlier=True)
            self._give_up(f"A {job.request.rule} job can never start ({entry.reason}).")
            return Verdict.FAILED
        return Verdict.ACTIVE

    def _unlisted(self, job: SlurmJob, seconds: float) -> Verdict:
        """Slurm soon forgets a job that has ended, so its receipt decides. That may take a while to show."""
        disk.refresh(job.stem.parent)
        if job.stem.with_suffix(".json").exists():
            return Verdict.SUCCEEDED
        return self._lost(job, None, _MOST_VANISHINGS) if seconds > self._latency else Verdict.ACTIVE

    def _lost(self, job: SlurmJob, state: str | None, most: int) -> Verdict:
        """Deal with a job that ended through no fault of its own. `state` is None if it has vanished.

        One that has vanished may still run somewhere. Both then write the same files, each under a name of its own
        until it is whole.
        """
        self._losses[job.stem, state] += 1
        if self._losses[job.stem, state] > most or self.has_given_up:
            _record(job.stem, slurm_reasons.explain_end(job.request, state))
            return Verdict.FAILED
        what = "was preempted" if state else "has vanished from the queue"
        _say(f"Slurm job {job.id} ({job.request.rule}) {what}, and is submitted again.")
        return Verdict.SUBMIT_AGAIN

    def _give_up(self, cause: str) -> None:
        if not self.has_given_up:
            self.has_given_up = True
            _say(f"{cause} No more are submitted, and the run ends when those in the queue have.")

    def _note_no_answer(self, error: ShardmixError) -> None:
        now = self._clock()
        if self._unanswered_since is None:
            self._unanswered_since = now
        self._notice.show(str(error), self._unanswered_since, now)

    def _note_waits(self, active: Sequence[SlurmJob], now: float) -> None:
        causes: Counter[str] = Counter()
        earliest = now
        for job in active:
            seen = self._sightings[job]
            if seen.entry and seen.waiting_since is not None:
                reason = "" if seen.entry.reason == "None" else f" ({seen.entry.reason})"
                causes[seen.entry.state.lower() + reason] += 1
                earliest = min(earliest, seen.waiting_since)
        if causes:
            what = ", ".join(f"{units.count(count, 'job')} {cause}" for cause, count in causes.most_common())
            self._notice.show(what, earliest, now)
        else:
            self._notice.clear()


def _explain_early_failure(job: SlurmJob, entry: QueueEntry) -> str:
    """The message for a failed job whose shell never got to record an exit status."""
    failed = f"Slurm job {job.id} ({job.request.rule}) failed with the reason {entry.reason}"
    if not (job.log and job.log.exists()):
        return f"{failed}, and left no log. Check that the nodes see the working directory {Path.cwd()}."
    lines = job.log.read_text(errors="replace").strip().splitlines()[-_LOG_LINES:]
    return "\n  ".join([f"{failed}. Its log {job.log} ends:", *lines])


def _record(stem: Path, message: str, beside_earlier: bool = False) -> None:
    """Record why a job failed, unless it has done that itself. With `beside_earlier`, that record is extended.

    A retry asks for more, and when Slurm does not grant that, the cause of the retry must not be lost.
    """
    disk.refresh(stem.parent)
    with contextlib.suppress(OSError):  # The run's last message finds a full disk by itself.
        if (earlier := Failure.load(stem)) is None:
            Failure(message).save(stem)
        elif beside_earlier and earlier.retryable:
            replace(earlier, message=f"{message}\nThat was a retry, after this: {earlier.message}").save(stem)


def _cancel(job: SlurmJob) -> None:
    with contextlib.suppress(ShardmixError):  # Mostly it has ended already.
        slurm.cancel([job.id], job.clusters)


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
