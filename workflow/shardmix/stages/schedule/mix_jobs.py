"""The jobs that make a plan's missing shards."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

import numpy as np

from shardmix.memory import budget
from shardmix.model.jobs import DealWork, GatherWork, Job, LapShuffle, MixWork, ReadSpec, ShuffleTable
from shardmix.model.layout import Layout
from shardmix.model.pile_notes import ChunkName, PileNote
from shardmix.model.sources import Source
from shardmix.plan import packing, streams
from shardmix.plan.streams import Pieces
from shardmix.stages.schedule import per_file
from shardmix.stages.schedule.costs import Chunks, Costs
from shardmix.stages.schedule.dataset_plan import DatasetPlan, PlannedSection
from shardmix.stages.schedule.site import JobSizing
from shardmix.stages.schedule.sizes import FILE_COST
from shardmix.storage import disk
from shardmix.units import MB

Iteration = tuple[PlannedSection, int]
_WORKING = 100 * MB  # portions, routes and spilling


@dataclass
class MixJobs:
    """Mix and deal jobs can start at once. Gather jobs wait for all deal jobs."""

    plan: DatasetPlan
    sizing: JobSizing
    missing: Collection[int]
    unhashed: dict[tuple[str, str], Source]  # each is left to the first job that reads it
    piles: Path
    mix: list[Job] = field(default_factory=list)
    deal: list[Job] = field(default_factory=list)
    gather: list[Job] = field(default_factory=list)
    decoded: int = 0
    needed: int = 0  # what decoding each chunk once would cost
    scratch: int = 0

    def __post_init__(self) -> None:
        self.costs = Costs(self.plan)
        self.costs.refuse_impossible(self.missing, self.sizing)
        self.oversized = self.costs.oversized(self.missing, self.sizing.limit)
        kinds: dict[tuple[int, bool], list[Iteration]] = {}
        for placed in self.plan.placed:
            if own := [(placed, index) for index in placed.indices if index in self.missing]:
                kinds.setdefault((placed.generation, placed.two_pass), []).extend(own)
        for (_, two_pass), iterations in kinds.items():
            (self._two_passes if two_pass else self._one_pass)(iterations)
        takes = (len(job.work.reading.pieces) for job in self.mix + self.deal)
        self.costs.refuse_large_plan(max(takes, default=0), self.sizing)
        spare = budget.usable(self.sizing.limit) - max((self.costs.held[i] for i in self.missing), default=0)
        self.sizing.give_threads(self.mix + self.deal, spare / 2)
        self.sizing.give_threads(self.gather, spare / 2)
        self.scratch += self._scratch_for_oversized()

    def _scratch_for_oversized(self) -> int:
        """Each running job has at most one such shard on scratch, with a slot for each row."""
        at_once = len(self.mix + self.gather) if self.sizing.site.cluster else self.sizing.parallel_jobs
        sizes = np.sort((self.costs.memory + 4 * self.costs.rows)[self.oversized])
        return int(sizes[::-1][:at_once].sum())

    @property
    def by_rule(self) -> dict[str, list[Job]]:
        return {jobs[0].rule: jobs for jobs in (self.mix, self.deal, self.gather) if jobs}

    def _runs(self, iterations: list[Iteration], costs: Sequence[float], overlap: float) -> list[list[Iteration]]:
        if step := self.sizing.iterations_per_job:
            return [iterations[start : start + step] for start in range(0, len(iterations), step)]
        runs = packing.runs(costs, self.sizing.batches(sum(costs), len(costs), overlap))
        return [iterations[run.start : run.stop] for run in runs]

    def _reading(self, layout: Layout, takes: Pieces, chunks: Chunks) -> ReadSpec:
        spans = {number: self.plan.spans[number] for number in np.unique(takes["span"]).tolist()}
        own = [self.unhashed.pop(identity) for identity, _ in chunks if identity in self.unhashed]
        return ReadSpec(layout, self.plan.config.seed, spans, takes, own)

    def _one_pass(self, iterations: list[Iteration]) -> None:
        # Iterations at the same fraction of their splits read the same files, so they become neighbours.
        iterations.sort(key=lambda it: (it[1] - it[0].first + 0.5) / it[0].section.shards)
        costs = self.costs.reading + self.costs.writing
        everything = self.costs.chunks_of(_takes(iterations))
        largest: dict[str, int] = {}
        for ((group, _), _), size in zip(everything, sizes := self.costs.chunk_bytes(everything), strict=True):
            largest[group] = max(size, largest.get(group, 0))
        self.needed += sum(sizes)
        overlap = sum(largest.values())
        for batch in self._runs(iterations, [costs[index] for _, index in iterations], overlap):
            takes, indices = _takes(batch), [index for _, index in batch]
            chunks = self.costs.chunks_of(takes)
            self.decoded += sum(self.costs.chunk_bytes(chunks))
            shards = [placed.shard(index) for placed, index in batch]
            work = MixWork(self._reading(batch[0][0].layout, takes, chunks), shards, self.plan.encoding)
            held = self.costs.held[indices].max() + overlap + max(largest.values()) + _WORKING
            self.mix.append(Job("mix", work, int(costs[indices].sum()), budget.limit_for(held), len(batch)))

    def _two_passes(self, iterations: list[Iteration]) -> None:
        sections = list({id(placed): placed for placed, _ in iterations}.values())
        indices = [index for _, index in iterations]
        folder = self.piles / disk.digest([(placed.first, placed.keys) for placed in sections])
        piles = self._deal(sections, indices, folder)
        for batch in self._runs(iterations, self.costs.writing[indices].tolist(), 0):
            own = [index for _, index in batch]
            shards = [placed.shard(index) for placed, index in batch]
            work = GatherWork(sections[0].layout, piles, shards, self.plan.encoding, not self.sizing.site.cluster)
            needs = budget.limit_for(1.1 * self.costs.held[own].max() + _WORKING)
            self.gather.append(Job("gather", work, int(self.costs.writing[own].sum()), needs, len(batch)))

    def _deal(self, sections: list[PlannedSection], indices: list[int], folder: Path) -> list[Path]:
        """Add a deal job for each pile, and give the piles. The job of one that an earlier run left only checks it."""
        deck, takes = _deck(sections, len(self.plan.keys))
        whole = takes[np.unique(takes["span"], return_index=True)[1]]
        whole["start"], whole["stop"] = 0, whole["subset_stop"] - whole["subset_start"]
        chunks = self.costs.chunks_of(whole)
        sizes = dict(zip(chunks, self.costs.chunk_bytes(chunks), strict=True))
        total = sum(sizes.values())
        piles = _finished_piles(folder, indices, chunks)
        dealt = {name for names in piles.values() for name in names}
        todo = sum(size for name, size in sizes.items() if name not in dealt)
        self.decoded, self.needed = self.decoded + todo, self.needed + todo
        self.scratch += int((self.costs.memory[indices] + 4 * self.costs.rows[indices]).sum() * todo / max(total, 1))
        count = self.sizing.batches(2 * todo + FILE_COST * (len(chunks) - len(dealt)), len(chunks))
        if not self.sizing.site.cluster and not self.sizing.nodes:
            count *= 1 + todo // (count * 20_000 * MB)  # a crash costs at most the piles in hand
        # Piles that are small enough to stay in this machine's page cache never need to reach the disk.
        cached_on = disk.boot() if not self.sizing.site.cluster and todo < self.sizing.site.memory / 2 else None
        items = _cut_files({name: size for name, size in sizes.items() if name not in dealt}, todo / count / 20)
        costs = [2 * sum(map(sizes.__getitem__, item)) + FILE_COST for item in items]
        wanted = _as_runs(indices)
        for batch in packing.largest_first(costs, count):
            names = [name for item in batch for name in items[item]]
            piles[folder / f"{disk.digest(names, wanted, cached_on)}.arrows"] = names

        spans_of: dict[tuple[str, str], list[int]] = {}
        for number in whole["span"].tolist():
            spans_of.setdefault(self.plan.spans[number].source.identity, []).append(number)
        for pile, names in piles.items():
            files = dict.fromkeys(identity for identity, _ in names)
            own = takes[np.isin(takes["span"], [number for identity in files for number in spans_of[identity]])]
            # A job that may have nothing to read cannot be left to take its sources' checksums.
            reading = self._reading(sections[0].layout, own, {n: chunks[n] for n in names if n not in dealt})
            work = DealWork(reading, [(chunks[name], name[1]) for name in names], pile, wanted, cached_on)
            own_sizes = [sizes[name] for name in names]
            held = max(own_sizes) + min(len(indices) * MB // 2, total) + 2 * _WORKING
            cost = 2 * sum(own_sizes) + FILE_COST * len(files)
            self.deal.append(Job("deal", work, cost, budget.limit_for(held), len(names), deck))
        return list(piles)

    def digests(self) -> list[Job]:
        """Jobs for the checksums that no other job will take."""
        return per_file.digest_jobs(list(self.unhashed.values()), self.sizing)


def _takes(iterations: list[Iteration]) -> Pieces:
    parts = [placed.section.pieces_of(index - placed.first) for placed, index in iterations]
    takes = streams.joined(parts)
    takes["shard"] = np.repeat([index for _, index in iterations], [len(part) for part in parts])
    return takes


def _deck(sections: list[PlannedSection], shards: int) -> tuple[ShuffleTable, Pieces]:
    """The laps of several sections, and their takes with the plan's numbers for shards and laps."""
    laps: list[LapShuffle] = []
    parts = []
    for placed in sections:
        section, takes = placed.section, placed.section.pieces.copy()
        takes["lap" if section.laps else "shard"] += len(laps) if section.laps else placed.first
        parts.append(takes)
        rows = list(zip(section.cuts, section.slots, strict=True))  # shared by the laps of a stream
        laps += [LapShuffle(lap.start, lap.size, lap.salt, *rows[lap.stream], placed.first) for lap in section.laps]
    return ShuffleTable(laps, shards), streams.joined(parts)


def _as_runs(indices: list[int]) -> list[tuple[int, int]]:
    runs = (list(run) for _, run in groupby(enumerate(indices), lambda pair: pair[1] - pair[0]))
    return [(run[0][1], run[-1][1] + 1) for run in runs]


def _finished_piles(folder: Path, indices: list[int], chunks: Chunks) -> dict[Path, list[ChunkName]]:
    """Piles of an earlier run that serve all these shards and do not overlap, with their chunks."""
    piles, free = {}, set(chunks)
    for pile in sorted(folder.glob("*.arrows")):
        note = PileNote.of(pile)
        if note and note.serves(indices) and free.issuperset(note.chunks):
            piles[pile] = note.chunks
            free.difference_update(note.chunks)
    return piles


def _cut_files(sizes: dict[ChunkName, int], most: float) -> list[list[ChunkName]]:
    """Each file's chunks, with large files cut into runs of about `most` bytes."""
    items: list[list[ChunkName]] = []
    size = 0
    for name, chunk_bytes in sizes.items():
        if not items or items[-1][0][0] != name[0] or size + chunk_bytes > most:
            items.append([])
            size = 0
        items[-1].append(name)
        size += chunk_bytes
    return items
