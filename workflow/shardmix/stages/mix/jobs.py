"""The three jobs: mix makes shards in one pass, deal and gather make them in two."""

from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest

import numpy as np

from shardmix.columns import types
from shardmix.model.jobs import JobContext
from shardmix.model.pile_notes import PileNote
from shardmix.model.work import DealWork, GatherWork, MixWork, Shard
from shardmix.stages import rows
from shardmix.stages.mix import paging, piles
from shardmix.stages.mix.piles import PileWriter, RoutedRows
from shardmix.stages.mix.reading import Reader, reads_in_turn
from shardmix.stages.mix.routing import Router
from shardmix.stages.mix.spill_buffer import SPILLING, SpillBuffer
from shardmix.stages.mix.storing import ShardWriter
from shardmix.storage import disk
from shardmix.units import MB

_STEP = 3 * rows.BATCH_BYTES  # room for the next portion of rows and its routes


def mix(work: MixWork, context: JobContext) -> None:
    shards = {shard.index: shard for shard in _still_missing(work.shards, context)}
    reading, layout = work.reading, work.reading.layout
    reading.pieces = reading.pieces[np.isin(reading.pieces["shard"], list(shards))]
    turns = {index: turn for turn, index in enumerate(shards)}
    buffer = SpillBuffer(layout.output, turns, context.gauge, context.workspace.scratch)
    reader = Reader(reading, Router(reading), context)
    touched: set[int] = set()
    with ShardWriter(buffer, layout, work.options, context) as writer:
        for source, start, stop in reader.ahead(reads_in_turn(reading, turns)):
            for blocks, last in reader.blocks(source, start, stop, buffer.room):
                if blocks:
                    touched.update(buffer.add(blocks.pop()))
                for index in sorted(touched, key=turns.__getitem__) if last else ():
                    touched.remove(index)
                    if buffer.arrived[index] >= shards[index].rows:
                        writer.write(shards.pop(index))
                buffer.room(_STEP)
        for shard in shards.values():  # none is left unless rows went missing, which this reports
            writer.write(shard)
        reader.finish()


def deal(work: DealWork, context: JobContext) -> None:
    """Write a pile, unless an earlier run or attempt left it and it passes its checksums."""
    note = PileNote([chunk.name for chunk in work.chunks], work.wanted, work.cached_on)
    shards = [shard for start, stop in work.wanted for shard in range(start, stop)]
    left = PileNote.of(work.pile)
    if left and left.chunks == note.chunks and left.serves(shards) and piles.is_sound(work.pile, shards):
        for _ in work.chunks:
            context.advance()
        return
    work.pile.with_suffix(".json").unlink(missing_ok=True)
    _write_pile(work, shards, context)
    note.save(work.pile)


def _write_pile(work: DealWork, shards: list[int], context: JobContext) -> None:
    output = work.reading.layout.output
    wanted = np.zeros(work.shuffle.shards, bool)
    wanted[shards] = True
    enough = max(64 * MB, len(shards) * MB // 2)  # so that the parts are not tiny
    reader = Reader(work.reading, Router(work.reading, work.shuffle.laps), context, wanted)
    finder = Router(work.reading)
    held: list[RoutedRows] = []
    size = routed = 0  # bytes and rows in `held`
    work.pile.parent.mkdir(parents=True, exist_ok=True)
    with disk.replacing(work.pile, synced=work.cached_on is None) as partial, partial.open("wb") as file:
        writer = PileWriter(file, types.in_transit(output), output)

        def room(needed: int) -> bool:
            nonlocal size, routed
            sorting = piles.SORTING_BYTES * routed
            if held and (size >= enough or not context.gauge.fits(needed + SPILLING + sorting)):
                writer.write(held, lambda more: context.gauge.fits(more + SPILLING))
                size = routed = 0
            return context.gauge.fits(needed + SPILLING)

        for source, chunk in reader.ahead(work.chunks):
            if extent := finder.extent(source.identity, *source.footer.edges[chunk : chunk + 2]):
                for blocks, _ in reader.blocks(source, extent[0], extent[1], room):
                    size += sum(block.table.nbytes + 4 * len(block.routes) for block in blocks)
                    routed += sum(len(block.routes) for block in blocks)
                    held += [blocks.pop()] if blocks else []
                    room(_STEP)
            context.advance()
        room(context.gauge.limit)
        writer.finish()
        reader.finish()


def gather(work: GatherWork, context: JobContext) -> None:
    shards = _still_missing(work.shards, context)
    buffer = SpillBuffer(work.layout.output, {}, context.gauge, context.workspace.scratch)
    step = max(1, 200_000 // len(work.piles))  # bounds the index entries in memory
    with ShardWriter(buffer, work.layout, work.options, context) as writer, ThreadPoolExecutor(1) as background:
        for some in (shards[start : start + step] for start in range(0, len(shards), step)):
            found = piles.parts_for(work.piles, [shard.index for shard in some])
            for shard, following in zip_longest(some, some[1:]):
                if following:
                    background.submit(paging.read_ahead, found[following.index])
                buffer.adopt(shard.index, parts := found.pop(shard.index))
                writer.write(shard, spent=parts if work.frees_piles else [])


def _still_missing(shards: list[Shard], context: JobContext) -> list[Shard]:
    """An earlier attempt at this job may have finished some."""
    missing = [shard for shard in shards if not context.workspace.receipt(shard.key).exists()]
    for _ in range(len(shards) - len(missing)):
        context.advance()
    return missing
