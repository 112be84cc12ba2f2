"""Planning the jobs of `shuffle: global`. Deal jobs share out the sources' chunks, and gather jobs the shards."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from shardmix.memory import budget
from shardmix.model.jobs import Job
from shardmix.model.manifest import Identity
from shardmix.model.pile_notes import ChunkName, PileNote, ShardRun
from shardmix.model.work import DealWork, GatherWork, LapShuffle, ShuffleTable
from shardmix.plan import packing, streams
from shardmix.plan.streams import Pieces
from shardmix.stages.schedule.job_planning import WORKING_BYTES, Chunks, JobPlanning, MissingShard
from shardmix.stages.schedule.site import JobSizing
from shardmix.stages.schedule.sizes import FILE_COST
from shardmix.stages.schedule.split_plan import PlannedSection
from shardmix.storage import disk
from shardmix.units import MB

_LARGEST_LOCAL_PILE = 20_000 * MB  # A crash costs the piles in hand.
_ITEMS_PER_JOB = 20  # Large files are cut this finely, so that the jobs come out equal.
_SLOT_BYTES = 4  # Each row takes its slot along to scratch.

Piles = dict[Path, list[ChunkName]]


@dataclass
class TwoPasses:
    deal: list[Job[DealWork]]
    gather: list[Job[GatherWork]]
    decoded: int  # the bytes that the deal jobs decode
    scratch: int  # the bytes that they write


def plan_two_passes(planning: JobPlanning, shards: list[MissingShard], piles_root: Path) -> TwoPasses:
    """The jobs for these shards, which are all of one generation.

    Piles that an earlier run has left are used again. Their deal jobs only check them.
    """
    sections = list({each.planned.first: each.planned for each in shards}.values())
    dealing = _Dealing.of(planning, sections, [each.shard.index for each in shards])
    folder = piles_root / disk.digest([(planned.first, planned.keys) for planned in sections])

    finished = _finished_piles(folder, dealing.indices, dealing.chunks)
    dealt = {name for names in finished.values() for name in names}
    to_deal = {name: size for name, size in dealing.chunk_bytes.items() if name not in dealt}
    decoded = sum(to_deal.values())
    cached_on = _boot_that_caches(planning.sizing, decoded)
    new = {
        folder / f"{disk.digest(names, dealing.wanted, cached_on)}.arrows": names
        for names in _share_out(to_deal, len(dealing.chunks), planning.sizing)
    }

    deal = [dealing.job(pile, names, cached_on, is_dealt=pile in finished) for pile, names in (finished | new).items()]
    gather = _gather_jobs(planning, shards, [*finished, *new])
    costs, indices = planning.costs, dealing.indices
    all_piles = (costs.memory[indices] + _SLOT_BYTES * costs.rows[indices]).sum()
    return TwoPasses(deal, gather, decoded, scratch=int(all_piles * decoded / max(dealing.total_bytes, 1)))


@dataclass
class _Dealing:
    """All that the deal jobs of some sections have to do together."""

    planning: JobPlanning
    sections: list[PlannedSection]
    indices: list[int]  # of the missing shards
    shuffle: ShuffleTable
    pieces: Pieces
    chunks: Chunks
    chunk_bytes: dict[ChunkName, int]

    @classmethod
    def of(cls, planning: JobPlanning, sections: list[PlannedSection], indices: list[int]) -> "_Dealing":
        shuffle, pieces = _shuffle_table(sections, len(planning.plan.keys))
        # Any row of a span may go to any shard, so every span that is used at all is read whole.
        whole = pieces[np.unique(pieces["span"], return_index=True)[1]]
        whole["start"], whole["stop"] = 0, streams.subset_rows(whole)
        chunks = planning.chunks_of(whole)
        return cls(planning, sections, indices, shuffle, pieces, chunks, planning.chunk_bytes(chunks))

    @cached_property
    def total_bytes(self) -> int:
        return sum(self.chunk_bytes.values())

    @cached_property
    def wanted(self) -> list[ShardRun]:
        """The missing shards as runs of neighbours."""
        runs: list[ShardRun] = []
        for index in self.indices:
            start = runs.pop().start if runs and runs[-1].stop == index else index
            runs.append(ShardRun(start, index + 1))
        return runs

    @cached_property
    def _spans_of(self) -> dict[Identity, list[int]]:
        spans: dict[Identity, list[int]] = {}
        for number in np.unique(self.pieces["span"]).tolist():
            spans.setdefault(self.planning.plan.spans[number].source.identity, []).append(number)
        return spans

    def job(self, pile: Path, names: list[ChunkName], cached_on: str | None, is_dealt: bool) -> Job[DealWork]:
        """The job that deals these chunks into a pile."""
        files = dict.fromkeys(name.identity for name in names)
        spans = [number for identity in files for number in self._spans_of[identity]]
        pieces = self.pieces[np.isin(self.pieces["span"], spans)]
        # A job that may have nothing to read cannot be left to take its sources' checksums.
        reading = self.planning.read_spec(self.sections[0].layout, pieces, [] if is_dealt else names)
        work = DealWork(reading, self.shuffle, [self.chunks[name] for name in names], pile, self.wanted, cached_on)
        sizes = [self.chunk_bytes[name] for name in names]
        buffered = min(len(self.indices) * MB // 2, self.total_bytes)  # so that each shard's part is not tiny
        held = max(sizes) + buffered + 2 * WORKING_BYTES
        return Job(work, 2 * sum(sizes) + FILE_COST * len(files), budget.limit_for(held), steps=len(names))


def _shuffle_table(sections: list[PlannedSection], shards: int) -> tuple[ShuffleTable, Pieces]:
    """The laps of several sections in one table, and their pieces with that table's and the plan's numbers."""
    laps: list[LapShuffle] = []
    parts = []
    for planned in sections:
        section, pieces = planned.section, planned.section.pieces.copy()
        if section.laps:
            pieces["lap"] += len(laps)
        else:  # Under `keep_together` the planner has shuffled the entities itself.
            pieces["shard"] += planned.first
        parts.append(pieces)
        cuts, first_slots = list(section.cuts), list(section.first_slots)  # The laps of a stream share one array.
        laps += [
            LapShuffle(lap.start, lap.size, lap.salt, cuts[lap.stream], first_slots[lap.stream], planned.first)
            for lap in section.laps
        ]
    return ShuffleTable(laps, shards), streams.joined(parts)


def _finished_piles(folder: Path, indices: list[int], chunks: Collection[ChunkName]) -> Piles:
    """Piles of an earlier run that serve all these shards and do not overlap, with their chunks."""
    piles, undealt = {}, set(chunks)
    for pile in sorted(folder.glob("*.arrows")):
        note = PileNote.of(pile)
        if note and note.serves(indices) and undealt.issuperset(note.chunks):
            piles[pile] = note.chunks
            undealt.difference_update(note.chunks)
    return piles


def _boot_that_caches(sizing: JobSizing, size: int) -> str | None:
    """This machine's boot, if piles of this size can stay in its page cache. They then never need to be synced."""
    return disk.boot() if not sizing.site.cluster and size < sizing.site.memory / 2 else None


def _share_out(chunk_bytes: dict[ChunkName, int], most_jobs: int, sizing: JobSizing) -> list[list[ChunkName]]:
    """The chunks of each deal job. A file's chunks stay together unless the file is large."""
    total = sum(chunk_bytes.values())
    jobs = sizing.job_count(2 * total + FILE_COST * len(chunk_bytes), most_jobs)
    if not sizing.site.cluster and not sizing.nodes:
        jobs *= 1 + total // (jobs * _LARGEST_LOCAL_PILE)
    items = _runs_of_chunks(chunk_bytes, total / jobs / _ITEMS_PER_JOB)
    costs = [2 * sum(chunk_bytes[name] for name in item) + FILE_COST for item in items]
    return [[name for index in own for name in items[index]] for own in packing.largest_first(costs, jobs)]


def _runs_of_chunks(chunk_bytes: dict[ChunkName, int], most: float) -> list[list[ChunkName]]:
    """Each file's chunks, with large files cut into runs of about `most` bytes."""
    runs: list[list[ChunkName]] = []
    run_bytes = 0
    for name, size in chunk_bytes.items():
        if not runs or runs[-1][0].identity != name.identity or run_bytes + size > most:
            runs.append([])
            run_bytes = 0
        runs[-1].append(name)
        run_bytes += size
    return runs


def _gather_jobs(planning: JobPlanning, shards: list[MissingShard], piles: list[Path]) -> list[Job[GatherWork]]:
    costs, layout, jobs = planning.costs, shards[0].planned.layout, []
    for own in planning.pack(shards, [costs.writing[each.shard.index] for each in shards], overlap=0):
        indices = [each.shard.index for each in own]
        is_local = not planning.sizing.site.cluster
        work = GatherWork(layout, piles, [each.shard for each in own], planning.plan.options, frees_piles=is_local)
        memory = budget.limit_for(1.1 * costs.held[indices].max() + WORKING_BYTES)
        jobs.append(Job(work, int(costs.writing[indices].sum()), memory, steps=len(own)))
    return jobs
