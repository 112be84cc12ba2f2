"""The two jobs of `shuffle: global`, under which every shard has rows of every source.

A deal job reads some chunks, and writes their rows to one pile on scratch, in parts that each have rows of one shard.
A gather job then collects the parts of some shards from all piles, and writes those shards.
So each source is decoded only once.
"""

from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest

import numpy as np

from shardmix.memory.gauge import Gauge
from shardmix.memory.handover import Handover
from shardmix.model.jobs import JobContext
from shardmix.model.pile_notes import PileNote, shards_in
from shardmix.model.work import DealWork, GatherWork
from shardmix.stages.mix import paging, piles
from shardmix.stages.mix.parts import SORTING_BYTES, RoutedRows
from shardmix.stages.mix.piles import PileWriter
from shardmix.stages.mix.reading import NEXT_BATCH_BYTES, RoutingReader, SourceRead
from shardmix.stages.mix.routing import Router
from shardmix.stages.mix.spill_buffer import SPILLING_BYTES, SpillBuffer
from shardmix.stages.mix.storing import ShardWriter, still_missing
from shardmix.storage import disk
from shardmix.units import MB

_MOST_INDEX_ENTRIES = 200_000  # that a gather job holds at a time, if each pile has one for each shard


def deal(work: DealWork, context: JobContext) -> None:
    """Write a pile, unless an earlier run or attempt left it and it passes its checksums."""
    note = PileNote([chunk.name for chunk in work.chunks], work.wanted, work.cached_on)
    shards = shards_in(work.wanted)
    earlier = PileNote.of(work.pile)
    if earlier and earlier.chunks == note.chunks and earlier.serves(shards) and piles.is_sound(work.pile, shards):
        for _ in work.chunks:
            context.advance()
        return
    PileNote.remove(work.pile)
    _write_pile(work, shards, context)
    note.save(work.pile)


def _write_pile(work: DealWork, shards: list[int], context: JobContext) -> None:
    is_wanted = np.zeros(work.shuffle.shards, bool)
    is_wanted[shards] = True
    reader = RoutingReader(work.reading, Router(work.reading, work.shuffle.laps), context, is_wanted)
    # Going back makes a router count again from the span's start, so a second one looks ahead.
    scout = Router(work.reading)
    work.pile.parent.mkdir(parents=True, exist_ok=True)
    with disk.replacing(work.pile, synced=work.cached_on is None) as partial, partial.open("wb") as file:
        writer = PileWriter(file, work.reading.layout.output)
        pending = _PendingRows(writer, context.gauge, enough=max(64 * MB, len(shards) * MB // 2))
        for chunk in reader.hashing_ahead(work.chunks):
            if needed := scout.needed_rows(chunk.source.identity, chunk.start, chunk.stop):
                for arrival in reader.read(SourceRead(chunk.source, needed.start, needed.stop), pending.make_room):
                    pending.add(arrival.rows)
                    pending.make_room(NEXT_BATCH_BYTES)
            context.advance()
        pending.flush()
        writer.finish()
        reader.finish()


class _PendingRows:
    """Rows on their way into a pile. Each write gives every shard one part, so many are collected first."""

    def __init__(self, writer: PileWriter, gauge: Gauge, enough: int) -> None:
        """With `enough` bytes the parts are large enough, and more are not collected even if there is room."""
        self._writer, self._gauge, self._enough = writer, gauge, enough
        self._rows = Handover[RoutedRows]()
        self._bytes = self._routes = 0

    def add(self, rows: Handover[RoutedRows]) -> None:
        for each in rows.drain():
            self._bytes += each.table.nbytes + 4 * len(each.routes)  # A slot takes four bytes.
            self._routes += len(each.routes)
            self._rows.append(each)

    def make_room(self, needed: int) -> bool:
        """Write the rows if they are enough or in the way. Gives whether `needed` bytes are free afterwards."""
        if self._rows and (self._bytes >= self._enough or not self._fits(needed + SORTING_BYTES * self._routes)):
            self.flush()
        return self._fits(needed)

    def flush(self) -> None:
        if self._rows:
            self._writer.write(self._rows, self._fits)
            self._bytes = self._routes = 0

    def _fits(self, needed: int) -> bool:
        return self._gauge.fits(needed + SPILLING_BYTES)


def gather(work: GatherWork, context: JobContext) -> None:
    """Write each shard from its parts in all piles, while the kernel reads those of the next."""
    missing = still_missing(work.shards, context)
    buffer = SpillBuffer(work.layout.output, {}, context.gauge, context.workspace.scratch)
    step = max(1, _MOST_INDEX_ENTRIES // len(work.piles))
    with ShardWriter(buffer, work.layout, work.options, context) as writer, ThreadPoolExecutor(1) as background:
        for start in range(0, len(missing), step):
            shards = missing[start : start + step]
            parts_of = piles.parts_for(work.piles, [shard.index for shard in shards])
            for shard, following in zip_longest(shards, shards[1:]):
                if following:
                    background.submit(paging.read_ahead, parts_of[following.index])
                parts = parts_of.pop(shard.index)
                buffer.adopt(shard.index, parts)
                writer.write(shard, spent=parts if work.frees_piles else [])
