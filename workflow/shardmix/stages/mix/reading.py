"""Reading the rows that a job needs, and finding where each goes."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np
import pyarrow as pa

from shardmix import formats
from shardmix.columns import types
from shardmix.columns.convert import conform
from shardmix.columns.sizes import runs_by_size
from shardmix.model.jobs import JobContext
from shardmix.model.sources import Source
from shardmix.model.work import ReadSpec
from shardmix.stages import rows
from shardmix.stages.catalog.digests import Digests
from shardmix.stages.mix.piles import RoutedRows
from shardmix.stages.mix.reordering import Reordered
from shardmix.stages.mix.routing import Assignment, Router, Routes
from shardmix.units import MB

_Read = TypeVar("_Read", tuple[Source, int], tuple[Source, int, int])
_AHEAD = 16 * MB


def reads_in_turn(reading: ReadSpec, turns: dict[int, int]) -> list[tuple[Source, int, int]]:
    """The needed rows of each chunk, in the order in which shards need them. Each chunk is decoded once."""
    router = Router(reading)
    chunks: dict[tuple[tuple[str, str], int], Source] = {}
    for number in np.unique(reading.pieces["span"]).tolist():
        span = reading.spans[number]
        for chunk in span.source.footer.chunks_with(span.start, span.stop):
            chunks[span.source.identity, chunk] = span.source
    reads: list[tuple[int, int, int, tuple[Source, int, int]]] = []
    for (identity, chunk), source in chunks.items():
        if extent := router.extent(identity, *source.footer.edges[chunk : chunk + 2]):
            needed = [turns[shard] for shard in extent[2]]
            reads.append((min(needed), -max(needed), len(reads), (source, extent[0], extent[1])))
    return [read for *_, read in sorted(reads)]


class Reader:
    """Reads rows, adds the config's columns and routes them."""

    def __init__(
        self, reading: ReadSpec, router: Router, context: JobContext, wanted: np.ndarray | None = None
    ) -> None:
        self._layout, self._router, self._context, self._wanted = reading.layout, router, context, wanted
        self._inputs = rows.schema_of(reading.layout, reading.layout.reads)
        self._output = types.in_transit(reading.layout.output)
        self._digests = Digests(reading.unhashed, context.workspace)

    def ahead(self, reads: Sequence[_Read]) -> Iterator[_Read]:
        """Go through the reads. The next sources are hashed meanwhile, so that decoding need not wait for the disk."""
        runs = [reads[start:stop] for start, stop in runs_by_size(np.array([read[0].size for read in reads]), _AHEAD)]
        for index, run in enumerate(runs):
            for early in runs[index : index + 2]:
                self._digests.start(read[0] for read in early)
            yield from run

    def blocks(
        self, source: Source, start: int, stop: int, room: formats.HasRoom
    ) -> Iterator[tuple[list[RoutedRows], bool]]:
        """Each block comes in a list, so that the caller can take the only reference to it."""
        footer, names = source.footer, set(self._layout.reads)
        touched = sum(footer.chunk_bytes[chunk] for chunk in footer.chunks_with(start, stop))
        stored = sum(size for name, size in zip(footer.schema.names, footer.memory, strict=True) if name in names)
        self._context.decoded += stored * touched // sum(footer.chunk_bytes)
        for portion in rows.read(source, self._inputs, start, stop, room):
            batches = self._router.batches(source.identity, portion.start, portion.start + len(portion.table))[::-1]
            last = portion.last
            while len(batches) > 1:
                yield self._route(source, portion, batches.pop()), last
            blocks = self._route(source, portion, batches.pop())
            del portion
            yield blocks, last

    def _route(self, source: Source, portion: rows.RowBatch, batch: list[Assignment]) -> list[RoutedRows]:
        table = portion.table
        routes = self._router.route(batch, portion.start)
        if self._wanted is not None and not (keep := self._wanted[routes.shards]).all():
            routes = routes[keep]
        if not len(routes):
            return []
        numbers = np.arange(len(table))
        weights = self._layout.weights
        if self._layout.derive[source.group] or (weights and any(weights.classes.values())):
            # An expression may fail on rows that were not selected, so it never sees them.
            numbers, places = np.unique(routes.rows, return_inverse=True)
            if len(numbers) < len(table):
                kept = pa.schema([self._layout.inputs.field(name) for name in self._inputs.names])
                table = (
                    Reordered(table.columns, numbers, kept, formats.no_room).table(0, len(numbers), self._inputs)
                    if len(kept)
                    else table[: len(numbers)]
                )
                routes = Routes(places.astype(np.uint32), routes.shards, routes.slots)
        table = rows.with_added(table, self._layout, source, numbers + portion.start)
        return [RoutedRows(conform(table, self._output), routes.by_shard())]

    def finish(self) -> None:
        self._digests.finish()
