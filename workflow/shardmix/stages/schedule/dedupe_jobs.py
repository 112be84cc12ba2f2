"""The stages of `dedupe`. Steps that are each worth only one job share that job, since every stage costs time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from shardmix.errors import DamagedWorkError
from shardmix.memory import budget
from shardmix.model.duplicates import HASHED_ROW, RUN_BYTES, DedupeWork, PartitionCopies, Partitions, UnitHashes
from shardmix.model.jobs import Job, Stage, Work
from shardmix.model.scan_rules import ScanUnit
from shardmix.plan import packing
from shardmix.stages.scan.dedupe.index import DedupeIndex
from shardmix.stages.scan.dedupe.matching import BYTES_PER_HASH
from shardmix.stages.scan.index import ScanIndex
from shardmix.stages.schedule import per_file
from shardmix.stages.schedule.refusals import refuse_without_space
from shardmix.stages.schedule.site import JobSizing
from shardmix.storage import packs
from shardmix.units import MB

_COST_PER_HASH = 100  # Sorting one takes about as long as decoding this many bytes.
_COST_PER_VERDICT_ROW = 20  # with its label
_BYTES_PER_UNIT = 3000  # for its record, in each job that matches or judges
_OTHER_BYTES = 50 * MB  # of such a job
_LABELLING_BYTES = 150 * MB
_MOST_PARTITION_BYTES = 1000 * MB  # Larger partitions sort more slowly, and make for fewer jobs.


def scan_stages(indexes: Sequence[ScanIndex], sizing: JobSizing) -> Iterator[Stage]:
    """The stages that give these indexes all their results: those of `dedupe`, if they have it, and then the scan."""
    for scans in indexes:
        if scans.dedupe:
            yield from _dedupe_stages(scans.dedupe, sizing)
            scans.leave_out_copies()
    yield from per_file.scan_stage(indexes, sizing)


def _dedupe_stages(index: DedupeIndex, sizing: JobSizing) -> Iterator[Stage]:
    """The stages for the verdicts that the index lacks, if there are any. Afterwards it has them all."""
    index.load()
    if (units_done := index.first_missing()) is None:
        return
    plan = _Plan.of(index, units_done, sizing)
    refuse_without_space({index.folder: HASHED_ROW.itemsize * sum(unit.stop - unit.start for unit in plan.unhashed)})
    hash_jobs = plan.hash_jobs()
    if hash_jobs and (len(hash_jobs) > 1 or len(plan.shares()) > 1):
        yield Stage(hash_jobs)
        plan, hash_jobs = _Plan.of(index, units_done, sizing), []
        if plan.unhashed:
            raise _damaged(index.folder)
    if len(plan.shares()) > 1:
        if jobs := plan.match_jobs():
            yield Stage(jobs)
        yield Stage(plan.judge_jobs())
    else:
        yield Stage([plan.single_job(hash_jobs)])
    index.load()
    if index.first_missing() is not None:
        raise _damaged(index.folder)


def _damaged(folder: Path) -> DamagedWorkError:
    return DamagedWorkError(f"A file in {folder}")


@dataclass(frozen=True)
class _Plan:
    index: DedupeIndex
    sizing: JobSizing
    unhashed: list[ScanUnit]
    hashes: int  # that are to be matched. For the units that are not hashed yet, every row counts.
    partitions: Partitions
    held: int  # the bytes that a job holds while it matches

    @classmethod
    def of(cls, index: DedupeIndex, units_done: int, sizing: JobSizing) -> "_Plan":
        cached = packs.read(index.folder, UnitHashes)
        unhashed = [unit for unit in index.before if unit.key not in cached]
        hashes = sum(sum(cached[unit.key].result.runs) for unit in index.before if unit.key in cached)
        hashes += sum(unit.stop - unit.start for unit in unhashed)
        other = _OTHER_BYTES + _BYTES_PER_UNIT * len(index.before)
        room = min(_MOST_PARTITION_BYTES, max(_OTHER_BYTES, budget.usable(sizing.limit) - other))
        count = max(1 + BYTES_PER_HASH * hashes // room, sizing.job_count(_COST_PER_HASH * hashes, hashes))
        partitions = Partitions(index.ranking, count, units_done)
        return cls(index, sizing, unhashed, hashes, partitions, other + BYTES_PER_HASH * hashes // count)

    def shares(self) -> list[range]:
        """The partitions of each job that matches."""
        count = self.partitions.count
        return packing.runs([1] * count, self.sizing.job_count(_COST_PER_HASH * self.hashes, count))

    def hash_jobs(self) -> list[Job[Work]]:
        return per_file.unit_jobs(self.unhashed, partial(DedupeWork, self.index.layout), self.sizing, RUN_BYTES)

    def match_jobs(self) -> list[Job[Work]]:
        """A job whose partitions are all in the cache, from a run that was stopped, is left out."""
        done, cost = packs.read(self.index.folder, PartitionCopies), _COST_PER_HASH * self.hashes
        return [
            self._job(self._work(to_match=share), cost * len(share) // self.partitions.count, self.held)
            for share in self.shares()
            if any(self.partitions.key(number) not in done for number in share)
        ]

    def judge_jobs(self) -> list[Job[Work]]:
        first = self.partitions.units_done
        costs = [_COST_PER_VERDICT_ROW * unit.rows for unit in self.index.ranking.units[first:]]
        held = _LABELLING_BYTES + _BYTES_PER_UNIT * (len(self.index.before) + self.partitions.count)
        return [
            self._job(
                self._work(to_judge=range(first + run.start, first + run.stop)), sum(costs[run.start : run.stop]), held
            )
            for run in packing.runs(costs, self.sizing.job_count(sum(costs), len(costs)))
        ]

    def single_job(self, hash_jobs: list[Job[Work]]) -> Job[Work]:
        """The job that takes all remaining steps. It replaces `hash_jobs`, of which there is at most one."""
        work = self._work(range(self.partitions.count), range(self.partitions.units_done, len(self.index.before)))
        work.to_hash = self.unhashed
        job = self._job(work, _COST_PER_HASH * self.hashes, max(self.held, _LABELLING_BYTES))
        for other in hash_jobs:
            job.cost, job.memory, job.threads = job.cost + other.cost, max(job.memory, other.memory), other.threads
        return job

    def _work(self, to_match: range = range(0), to_judge: range = range(0)) -> DedupeWork:
        scans = self.index.after[to_judge.start : to_judge.stop]
        to_scan = [] if any(unit.columns for unit in scans) else scans
        return DedupeWork(self.index.layout, [], self.partitions, to_match, to_judge, to_scan)

    def _job(self, work: DedupeWork, cost: int, held: int) -> Job[Work]:
        steps = len(work.to_hash) + len(work.to_match) + bool(work.to_judge) + len(work.to_scan)
        return Job(work, cost, min(self.sizing.limit, budget.limit_for(held)), steps)
