"""The three jobs: mix makes shards in one pass, deal and gather make them in two."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest
from typing import TypeVar

import numpy as np
import pyarrow as pa

from shardmix import disk, formats, memory, rows
from shardmix.arrow import types
from shardmix.arrow.convert import conform
from shardmix.arrow.sizes import portions
from shardmix.mix import paging, piles
from shardmix.mix.gathering import Ordered
from shardmix.mix.holding import SPILLING, Holding
from shardmix.mix.piles import Block, PileWriter
from shardmix.mix.route import Router, Routes
from shardmix.mix.storing import ShardWriter
from shardmix.model import Source
from shardmix.sources.digests import Digests
from shardmix.specs import Context, DealWork, GatherWork, MixWork, Reading, Shard
from shardmix.units import MB

_Read = TypeVar("_Read", tuple[Source, int], tuple[Source, int, int])
_AHEAD = 16 * MB
_STEP = 3 * rows.PORTION  # room for the next portion of rows and its routes


def mix(work: MixWork, context: Context) -> None:
    shards = {shard.index: shard for shard in _still_missing(work.shards, context)}
    reading, layout = work.reading, work.reading.layout
    reading.takes = reading.takes[np.isin(reading.takes["shard"], list(shards))]
    turns = {index: turn for turn, index in enumerate(shards)}
    holding = Holding(layout.output, turns, context.gauge, context.workspace.scratch)
    reader = _Reader(reading, Router(reading), context)
    touched: set[int] = set()
    with ShardWriter(holding, layout, work.encoding, context) as writer:
        for source, start, stop in reader.ahead(_reads(reading, turns)):
            for blocks, last in reader.blocks(source, start, stop, holding.room):
                if blocks:
                    touched.update(holding.add(blocks.pop()))
                for index in sorted(touched, key=turns.__getitem__) if last else ():
                    touched.remove(index)
                    if holding.arrived[index] >= shards[index].rows:
                        writer.write(shards.pop(index))
                holding.room(_STEP)
        for shard in shards.values():  # none is left unless rows went missing, which this reports
            writer.write(shard)
        reader.finish()


def deal(work: DealWork, context: Context) -> None:
    note = work.pile.with_suffix(".json")
    if note.exists() and work.pile.exists():
        return
    output = work.reading.layout.output
    wanted = np.zeros(context.shared.shards, bool)
    for start, stop in work.wanted:
        wanted[start:stop] = True
    enough = max(64 * MB, int(wanted.sum()) * MB // 2)  # so that the parts are not tiny
    reader = _Reader(work.reading, Router(work.reading, context.shared.laps), context, wanted)
    finder = Router(work.reading)
    held: list[Block] = []
    size = routed = 0  # bytes and rows in `held`
    work.pile.parent.mkdir(parents=True, exist_ok=True)
    with disk.replacing(work.pile, synced=work.cached_on is None) as partial, partial.open("wb") as file:
        writer = PileWriter(file, types.in_transit(output), output)

        def room(needed: int) -> bool:
            nonlocal size, routed
            sorting = memory.ORDER_BYTES * routed if size > MB else 0
            if held and (size >= enough or not context.gauge.fits(needed + SPILLING + sorting)):
                writer.write(held, lambda more: context.gauge.fits(more + SPILLING))
                size = routed = 0
            return context.gauge.fits(needed + SPILLING)

        for source, chunk in reader.ahead(work.chunks):
            if extent := finder.extent(source.identity, *source.footer.edges[chunk : chunk + 2]):
                for blocks, _ in reader.blocks(source, extent[0], extent[1], room):
                    size += sum(block.table.nbytes for block in blocks)
                    routed += sum(len(block.routes) for block in blocks)
                    held += [blocks.pop()] if blocks else []
                    room(_STEP)
            context.advance()
        room(context.gauge.limit)
        writer.finish()
        reader.finish()
    disk.write_json(
        note,
        {
            "chunks": [[*source.identity, chunk] for source, chunk in work.chunks],
            "wanted": work.wanted,
            "cached_on": work.cached_on,
        },
    )


def gather(work: GatherWork, context: Context) -> None:
    shards = _still_missing(work.shards, context)
    holding = Holding(work.layout.output, {}, context.gauge, context.workspace.scratch)
    step = max(1, 200_000 // len(work.piles))  # bounds the index entries in memory
    with ShardWriter(holding, work.layout, work.encoding, context) as writer, ThreadPoolExecutor(1) as background:
        for some in (shards[start : start + step] for start in range(0, len(shards), step)):
            found = piles.parts_for(work.piles, [shard.index for shard in some])
            for shard, following in zip_longest(some, some[1:]):
                if following:
                    background.submit(paging.read_ahead, found[following.index])
                holding.adopt(shard.index, parts := found.pop(shard.index))
                writer.write(shard, spent=parts if work.local else [])


def _still_missing(shards: list[Shard], context: Context) -> list[Shard]:
    """An earlier attempt at this job may have finished some."""
    missing = [shard for shard in shards if not context.workspace.receipt(shard.key).exists()]
    for _ in range(len(shards) - len(missing)):
        context.advance()
    return missing


def _reads(reading: Reading, turns: dict[int, int]) -> list[tuple[Source, int, int]]:
    """The needed rows of each chunk, in the order in which shards need them. Each chunk is decoded once."""
    router = Router(reading)
    chunks: dict[tuple[tuple[str, str], int], Source] = {}
    for number in np.unique(reading.takes["span"]).tolist():
        span = reading.spans[number]
        for chunk in span.source.footer.chunks_with(span.start, span.stop):
            chunks[span.source.identity, chunk] = span.source
    reads: list[tuple[int, int, int, tuple[Source, int, int]]] = []
    for (identity, chunk), source in chunks.items():
        if extent := router.extent(identity, *source.footer.edges[chunk : chunk + 2]):
            needed = [turns[shard] for shard in extent[2]]
            reads.append((min(needed), -max(needed), len(reads), (source, extent[0], extent[1])))
    return [read for *_, read in sorted(reads)]


class _Reader:
    """Reads rows, adds the config's columns and routes them."""

    def __init__(self, reading: Reading, router: Router, context: Context, wanted: np.ndarray | None = None) -> None:
        self._layout, self._router, self._context, self._wanted = reading.layout, router, context, wanted
        self._inputs = rows.schema_of(reading.layout, reading.layout.reads)
        self._output = types.in_transit(reading.layout.output)
        self._digests = Digests(reading.unhashed, context.workspace)
        context.measured["decoded"] = 0

    def ahead(self, reads: Sequence[_Read]) -> Iterator[_Read]:
        """Go through the reads. The next sources are hashed meanwhile, so that decoding need not wait for the disk."""
        runs = [reads[start:stop] for start, stop in portions(np.array([read[0].size for read in reads]), _AHEAD)]
        for index, run in enumerate(runs):
            for early in runs[index : index + 2]:
                self._digests.start(read[0] for read in early)
            yield from run

    def blocks(self, source: Source, start: int, stop: int, room: formats.Room) -> Iterator[tuple[list[Block], bool]]:
        """Each block comes in a list, so that the caller can take the only reference to it."""
        footer, names = source.footer, set(self._layout.reads)
        touched = sum(footer.chunk_bytes[chunk] for chunk in footer.chunks_with(start, stop))
        stored = sum(size for name, size in zip(footer.schema.names, footer.memory, strict=True) if name in names)
        self._context.measured["decoded"] += stored * touched // sum(footer.chunk_bytes)
        yield from map(lambda p: (self._route(source, p), p.last), rows.read(source, self._inputs, start, stop, room))  # noqa: C417

    def _route(self, source: Source, portion: rows.Portion) -> list[Block]:
        table = portion.table
        routes = self._router.route(source.identity, portion.start, portion.start + len(table))
        if self._wanted is not None and not (keep := self._wanted[routes.shards]).all():
            routes = routes[keep]
        if not len(routes):
            return []
        numbers = np.arange(len(table))
        if self._layout.derive[source.group]:
            # An expression may fail on rows that were not selected, so it never sees them.
            numbers, places = np.unique(routes.rows, return_inverse=True)
            if len(numbers) < len(table):
                kept = pa.schema([self._layout.inputs.field(name) for name in self._inputs.names])
                table = (
                    Ordered(table.columns, numbers, kept, formats.no_room).table(0, len(numbers), self._inputs)
                    if len(kept)
                    else table[: len(numbers)]
                )
                routes = Routes(places.astype(np.uint32), routes.shards, routes.slots)
        table = rows.with_added(table, self._layout, source, numbers + portion.start)
        return [Block(conform(table, self._output), routes.by_shard())]

    def finish(self) -> None:
        self._digests.finish()
