"""What is read under `shuffle: global`, and how it is shared out among jobs or threads."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from shardmix.model.manifest import Identity
from shardmix.model.pile_notes import ChunkName, ShardRun
from shardmix.model.work import DealShare, LapShuffle, ShuffleTable, SourceChunk
from shardmix.plan import packing
from shardmix.plan.keyed import Ints
from shardmix.plan.packed import BLOCK, PackedPieces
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
    piece_spans: list[Ints]  # for each section, the span of each of its pieces
    spans_of: dict[Identity, list[int]]  # those that are used, by source
    chunks: Chunks
    chunk_bytes: dict[ChunkName, int]

    @classmethod
    def of(cls, planning: JobPlanning, shards: list[MissingShard]) -> "Dealing":
        sections = list({each.planned.first: each.planned for each in shards}.values())
        piece_spans = [planned.section.placed.column("span") for planned in sections]
        is_used = np.zeros(len(planning.plan.spans), bool)
        for spans in piece_spans:
            is_used[spans] = True
        spans_of: dict[Identity, list[int]] = {}
        chunks: Chunks = {}
        # Any row of a span may go to any shard, so every span that is used at all is read whole.
        for number in np.flatnonzero(is_used).tolist():
            span = planning.plan.spans[number]
            spans_of.setdefault(span.source.identity, []).append(number)
            own = (SourceChunk(span.source, index) for index in span.source.footer.chunks_with(span.start, span.stop))
            chunks |= {chunk.name: chunk for chunk in own}
        shuffle = _shuffle_table(sections, len(planning.plan.keys))
        return cls(planning, shards, sections, shuffle, piece_spans, spans_of, chunks, planning.chunk_bytes(chunks))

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

    def share(self, names: list[ChunkName], takes_checksums: bool = True) -> DealShare:
        """What a job or a thread needs to read these chunks."""
        is_read = np.zeros(len(self.planning.plan.spans), bool)
        is_read[[number for file in {name.identity for name in names} for number in self.spans_of[file]]] = True
        pieces = PackedPieces.joined(self._pieces_in(is_read))
        reading = self.planning.read_spec(self.sections[0].layout, pieces, names if takes_checksums else [])
        return DealShare(reading, self.shuffle, [self.chunks[name] for name in names])

    def _pieces_in(self, is_read: NDArray[np.bool_]) -> Iterator[Pieces]:
        """The pieces of the marked spans, with the numbers that laps have in their table and shards in the plan."""
        laps_before = 0
        for planned, spans in zip(self.sections, self.piece_spans, strict=True):
            for start in range(0, len(spans), BLOCK):
                if not len(places := start + np.flatnonzero(is_read.take(spans[start : start + BLOCK]))):
                    continue
                pieces = planned.section.placed[places]
                if planned.section.laps:
                    pieces["lap"] += laps_before
                else:  # Under `keep_together` the planner has shuffled the entities itself.
                    pieces["shard"] += planned.first
                yield pieces
            laps_before += len(planned.section.laps)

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
