"""The jobs that make a plan's missing shards, and what they will cost together."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from shardmix.memory import budget
from shardmix.model.jobs import Job, Work
from shardmix.model.sources import Source
from shardmix.model.work import DealWork, GatherWork, GlobalMixWork, MixWork
from shardmix.stages.schedule import per_file, refusals
from shardmix.stages.schedule.all_in_memory import plan_in_memory
from shardmix.stages.schedule.costs import Costs
from shardmix.stages.schedule.dataset_plan import DatasetPlan
from shardmix.stages.schedule.dealing import Dealing
from shardmix.stages.schedule.job_planning import JobPlanning, MissingShard
from shardmix.stages.schedule.one_pass import plan_one_pass
from shardmix.stages.schedule.site import JobSizing
from shardmix.stages.schedule.two_passes import PileShape, plan_two_passes


@dataclass
class MixJobs:
    """Mix, deal and digest jobs can start at once. Gather jobs wait for all deal jobs."""

    plan: DatasetPlan
    sizing: JobSizing
    costs: Costs
    missing: Collection[int]  # the indices of the shards that they make
    oversized: list[int]  # those of them that must be shuffled through scratch
    mix: list[Job[MixWork | GlobalMixWork]] = field(default_factory=list)
    deal: list[Job[DealWork]] = field(default_factory=list)
    gather: list[Job[GatherWork]] = field(default_factory=list)
    digest: list[Job[Work]] = field(default_factory=list)  # for the checksums that no other job takes on its way
    shapes: list[PileShape] = field(default_factory=list)  # of the piles of each list of shards that is dealt
    decoded: int = 0  # bytes
    needed: int = 0  # what decoding each chunk once would cost
    scratch: int = 0

    @property
    def by_rule(self) -> dict[str, Sequence[Job[Work]]]:
        """The jobs that move rows."""
        kinds: list[Sequence[Job[Work]]] = [self.mix, self.deal, self.gather]
        return {jobs[0].rule: jobs for jobs in kinds if jobs}


def plan_mix_jobs(
    plan: DatasetPlan, sizing: JobSizing, missing: Collection[int], piles: Path, unhashed: Sequence[Source] = ()
) -> MixJobs:
    """Plan the jobs for the shards with the `missing` indices, or refuse if one would not fit in memory.

    Deal jobs write below `piles`. The jobs also take the checksums of the `unhashed` sources.
    """
    costs = Costs.of(plan)
    jobs = MixJobs(plan, sizing, costs, missing, costs.oversized(missing, sizing.limit))
    refusals.refuse_huge_shard(plan, costs, jobs.oversized, sizing)
    planning = JobPlanning(plan, costs, sizing, {source.identity: source for source in unhashed})
    for shards in _made_together(plan, missing):
        if shards[0].planned.two_pass:
            _add_global(jobs, Dealing.of(planning, shards), piles)
        else:
            one_pass = plan_one_pass(planning, shards)
            jobs.mix += one_pass.jobs
            jobs.decoded += one_pass.decoded
            jobs.needed += one_pass.needed
    jobs.digest = per_file.digest_jobs(list(planning.unhashed.values()), sizing)
    jobs.scratch += _scratch_for_oversized(jobs)

    readers: list[Job[MixWork | GlobalMixWork | DealWork]] = [*jobs.mix, *jobs.deal]
    refusals.refuse_large_plan(plan, max((_pieces_held(job.work) for job in readers), default=0), sizing)
    spare = budget.usable(sizing.limit) - max((costs.held[index] for index in missing), default=0)
    sizing.give_threads(readers, spare / 2)
    sizing.give_threads(jobs.gather, spare / 2)
    return jobs


def _add_global(jobs: MixJobs, dealing: Dealing, piles: Path) -> None:
    """Add the jobs for shards under `shuffle: global`: one if it can hold them all, and else those of two passes."""
    if job := plan_in_memory(dealing):
        jobs.mix.append(job)
        decoded = dealing.total_bytes
    else:
        passes = plan_two_passes(dealing, piles)
        jobs.deal += passes.deal
        jobs.gather += passes.gather
        jobs.shapes.append(passes.shape)
        jobs.scratch += passes.scratch
        decoded = passes.decoded
    jobs.decoded += decoded
    jobs.needed += decoded


def _pieces_held(work: MixWork | GlobalMixWork | DealWork) -> int:
    if isinstance(work, GlobalMixWork):
        return sum(len(share.reading.packed) for share in work.shares)
    return len((work if isinstance(work, MixWork) else work.share).reading.packed)


def _made_together(plan: DatasetPlan, missing: Collection[int]) -> list[list[MissingShard]]:
    """The missing shards, in lists that can share jobs: one generation, one layout, and one way of mixing."""
    lists: dict[tuple[int, str, bool], list[MissingShard]] = {}
    for planned in plan.sections:
        if own := [MissingShard(planned, planned.shard(index)) for index in planned.indices if index in missing]:
            categories = repr(planned.layout.dictionaries)  # Only these can differ within a generation.
            lists.setdefault((planned.generation, categories, planned.two_pass), []).extend(own)
    return list(lists.values())


def _scratch_for_oversized(jobs: MixJobs) -> int:
    """Each running job has at most one such shard on scratch, with a slot of four bytes for each row."""
    at_once = len(jobs.mix) + len(jobs.gather) if jobs.sizing.site.cluster else jobs.sizing.parallel_jobs
    sizes = np.sort((jobs.costs.memory + 4 * jobs.costs.rows)[jobs.oversized])
    return int(sizes[::-1][:at_once].sum())
