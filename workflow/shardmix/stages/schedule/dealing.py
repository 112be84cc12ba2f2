"""What is read under `shuffle: global`, and how it is shared out among jobs or threads."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shardmix.model.manifest import Identity
from shardmix.model.pile_notes import ChunkName, ShardRun
from shardmix.model.work import DealShare, LapShuffle, ShuffleTable
from shardmix.plan import packing, streams
from shardmix.plan.keyed import Ints
from shardmix.plan.packed import PackedPieces
from shardmix.plan.streams import Pieces
from shardmix.stages.schedule.job_planning import Chunks, JobPlanning, MissingShard
from shardmix.stages.schedule.sizes import FILE_COST, Floats
from shardmix.stages.schedule.split_plan import PlannedSection

_ITEMS_PER_SHARE = 20  # Large files are cut this finely, so that the shares come out equal.
_SLOT_BYTES = 4  # Each row takes its slot along.


@dataclass
class Dealing:
    """All that has to be read for some shards, which are of one generation."""

    planning: JobPlanning
    shards: list[MissingShard]
    sections: list[PlannedSection]
    shuffle: ShuffleTable
    pieces: PackedPieces
    places: dict[int, Ints]  # for each span that is used, where its pieces are among those
    chunks: Chunks
    chunk_bytes: dict[ChunkName, int]

    @classmethod
    def of(cls, planning: JobPlanning, shards: list[MissingShard]) -> "Dealing":
        sections = list({each.planned.first: each.planned for each in shards}.values())
        shuffle, pieces = _shuffle_table(sections, len(planning.plan.keys)), PackedPieces.joined(_renumbered(sections))
        places = _places(pieces.column("span"))
        # Any row of a span may go to any shard, so every span that is used at all is read whole.
        whole = pieces[np.array([own[0] for own in places.values()])]
        whole["start"], whole["stop"] = 0, streams.subset_rows(whole)
        chunks = planning.chunks_of(whole)
        return cls(planning, shards, sections, shuffle, pieces, places, chunks, planning.chunk_bytes(chunks))

    @cached_property
    def indices(self) -> list[int]:
        return [each.shard.index for each in self.shards]

    @cached_property
    def total_bytes(self) -> int:
        """What the chunks take when decoded."""
        return sum(self.chunk_bytes.values())

    @cached_property
    def shard_bytes(self) -> Floats:
        """What each of the shards takes once its rows are dealt."""
        costs = self.planning.costs
        return costs.memory[self.indices] + _SLOT_BYTES * costs.rows[self.indices]

    @cached_property
    def wanted(self) -> list[ShardRun]:
        """The missing shards as runs of neighbours."""
        runs: list[ShardRun] = []
        for index in self.indices:
            start = runs.pop().start if runs and runs[-1].stop == index else index
            runs.append(ShardRun(start, index + 1))
        return runs

    @cached_property
    def _pieces_of(self) -> dict[Identity, list[Ints]]:
        """For each source, where the pieces of each of its spans are among all."""
        places: dict[Identity, list[Ints]] = {}
        for number, own in self.places.items():
            places.setdefault(self.planning.plan.spans[number].source.identity, []).append(own)
        return places

    def share(self, names: list[ChunkName], takes_checksums: bool = True) -> DealShare:
        """What a job or a thread needs to read these chunks."""
        files = dict.fromkeys(name.identity for name in names)
        places = np.sort(np.concatenate([own for file in files for own in self._pieces_of[file]]))
        pieces = self.pieces.selected(places)
        reading = self.planning.read_spec(self.sections[0].layout, pieces, names if takes_checksums else [])
        return DealShare(reading, self.shuffle, [self.chunks[name] for name in names])

    def cost(self, names: list[ChunkName]) -> int:
        """The work of reading these chunks and sorting their rows."""
        return 2 * sum(self.chunk_bytes[name] for name in names) + FILE_COST * len({name.identity for name in names})

    def share_out(self, names: list[ChunkName], shares: int) -> list[list[ChunkName]]:
        """The chunks of each of at most so many shares. A file's chunks stay together unless the file is large."""
        sizes = {name: self.chunk_bytes[name] for name in names}
        items = _runs_of_chunks(sizes, sum(sizes.values()) / shares / _ITEMS_PER_SHARE)
        packed = packing.largest_first(list(map(self.cost, items)), shares)
        return [[name for index in own for name in items[index]] for own in packed]


def _shuffle_table(sections: list[PlannedSection], shards: int) -> ShuffleTable:
    """The laps of several sections in one table."""
    laps: list[LapShuffle] = []
    for planned in sections:
        section = planned.section
        cuts, first_slots = list(section.cuts), list(section.first_slots)  # The laps of a stream share one array.
        laps += [
            LapShuffle(lap.start, lap.size, lap.salt, cuts[lap.stream], first_slots[lap.stream], planned.first)
            for lap in section.laps
        ]
    return ShuffleTable(laps, shards)


def _renumbered(sections: list[PlannedSection]) -> Iterator[Pieces]:
    """The sections' pieces, with the numbers that laps have in their table and shards in the plan."""
    laps_before = 0
    for planned in sections:
        for pieces in planned.section.placed.blocks():
            if planned.section.laps:
                pieces["lap"] += laps_before
            else:  # Under `keep_together` the planner has shuffled the entities itself.
                pieces["shard"] += planned.first
            yield pieces
        laps_before += len(planned.section.laps)


def _places(spans: Ints) -> dict[int, Ints]:
    """For each number in `spans`, in rising order, the indices at which it is."""
    counts = np.bincount(spans)
    used, order = np.flatnonzero(counts), spans.argsort(kind="stable").astype(np.min_scalar_type(len(spans)))
    return dict(zip(used.tolist(), np.split(order, counts[used].cumsum()[:-1]), strict=True))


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
