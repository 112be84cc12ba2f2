"""Reading the rows that a job needs, in the shards' own columns, each with the places that it goes to."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmix.columns import types
from shardmix.columns.convert import conform
from shardmix.columns.sizes import runs_by_size
from shardmix.formats import HasRoom, no_room
from shardmix.memory.handover import Handover
from shardmix.model.jobs import JobContext
from shardmix.model.pile_notes import ChunkName
from shardmix.model.sources import Source
from shardmix.model.work import DealShare, ReadSpec, SourceChunk
from shardmix.plan.keyed import Ints
from shardmix.stages import rows
from shardmix.stages.catalog.digests import Digests
from shardmix.stages.mix.parts import RoutedRows
from shardmix.stages.mix.reordering import Reordered
from shardmix.stages.mix.routing import Router, Routes
from shardmix.stages.mix.sorting import PendingRows
from shardmix.stages.schedule.assignments import Assignment
from shardmix.units import MB

NEXT_BATCH_BYTES = 3 * rows.BATCH_BYTES  # what the next batch of rows and its routes may need
_HASHED_AHEAD = 16 * MB


class SourceRead(NamedTuple):
    """Rows [start, stop) of a source, within one chunk."""

    source: Source
    start: int
    stop: int


class Arrival(NamedTuple):
    rows: Handover[RoutedRows]  # one table, or none if no row of the batch is wanted
    reader_is_empty: bool  # The file's reader holds no further decoded rows.


_Read = TypeVar("_Read", SourceRead, SourceChunk)


def reads_in_turn(reading: ReadSpec, turns: dict[int, int]) -> list[SourceRead]:
    """One read for each needed chunk, in the order in which the shards need them. `turns` ranks the shards."""
    router = Router(reading)
    ranked: list[tuple[tuple[int, int], SourceRead]] = []
    for chunk in _chunks_of_spans(reading):
        if needed := router.needed_rows(chunk.source.identity, chunk.start, chunk.stop):
            own = [turns[shard] for shard in needed.shards]
            # Where one shard needs several chunks, those that later shards also need are read first. Their rows are
            # then in the buffer, where they can be spilled to make room for the other chunks.
            ranked.append(((min(own), -max(own)), SourceRead(chunk.source, needed.start, needed.stop)))
    return [read for _, read in sorted(ranked, key=lambda pair: pair[0])]


def _chunks_of_spans(reading: ReadSpec) -> list[SourceChunk]:
    """The chunks of all spans that have a piece, each once."""
    chunks: dict[ChunkName, SourceChunk] = {}
    for number in np.unique(reading.packed.column("span")).tolist():
        span = reading.spans[number]
        for index in span.source.footer.chunks_with(span.start, span.stop):
            chunk = SourceChunk(span.source, index)
            chunks[chunk.name] = chunk
    return list(chunks.values())


class RoutingReader:
    """Reads rows, adds the config's columns and routes them. On its way it takes the checksums of sources."""

    def __init__(
        self, reading: ReadSpec, router: Router, context: JobContext, is_wanted: NDArray[np.bool_] | None = None
    ) -> None:
        """`is_wanted` marks the shards whose rows to keep, by their index. By default all are kept."""
        self._layout, self._router, self._context, self._is_wanted = reading.layout, router, context, is_wanted
        self._inputs = rows.schema_of(reading.layout, reading.layout.reads)
        self._output = types.in_transit(reading.layout.output)
        self._digests = Digests(reading.unhashed, context.workspace)

    def hashing_ahead(self, reads: Sequence[_Read]) -> Iterator[_Read]:
        """Yield the reads, while the sources of the next ones are hashed. Decoding then need not wait for the disk."""
        sizes = np.array([read.source.size for read in reads])
        runs = [reads[start:stop] for start, stop in runs_by_size(sizes, _HASHED_AHEAD)]
        for index, run in enumerate(runs):
            for soon in runs[index : index + 2]:
                self._digests.start(read.source for read in soon)
            yield from run

    def read(self, read: SourceRead, has_room: HasRoom) -> Iterator[Arrival]:
        """Yield the rows batch by batch. A batch whose rows are repeated many times comes with its routes in parts."""
        source = read.source
        self._count_decoded(read)
        for batch in rows.read(source, self._inputs, read.start, read.stop, has_room):
            *earlier, last = self._router.assignments(source.identity, batch.start, batch.start + len(batch.table))
            for assignments in earlier:
                yield Arrival(self._routed(source, batch, assignments), batch.last)
            arrival = Arrival(self._routed(source, batch, last), batch.last)
            del batch, earlier, last
            yield arrival

    def _count_decoded(self, read: SourceRead) -> None:
        """Add the needed columns of the whole chunk to the job's receipt."""
        footer, names = read.source.footer, set(self._layout.reads)
        chunk_bytes = sum(footer.chunk_bytes[chunk] for chunk in footer.chunks_with(read.start, read.stop))
        in_file = sum(size for name, size in zip(footer.schema.names, footer.memory, strict=True) if name in names)
        decoded = in_file * chunk_bytes // sum(footer.chunk_bytes)
        self._context.decoded += decoded

    def _routed(self, source: Source, batch: rows.RowBatch, assignments: list[Assignment]) -> Handover[RoutedRows]:
        table, routes = batch.table, self._router.routes(assignments, batch.start)
        if self._is_wanted is not None and not (keep := self._is_wanted.take(routes.shards)).all():
            routes = routes[keep]
        if not len(routes):
            return Handover()
        used: Ints = np.arange(len(table))
        if self._computes_expressions(source):
            # An expression may fail on rows that were not selected, so it never sees them.
            used, places = np.unique(routes.rows, return_inverse=True)
            if len(used) < len(table):
                table, routes = self._pick(table, used), Routes(places.astype(np.uint32), routes.shards, routes.slots)
        table = rows.with_added(table, self._layout, source, used + batch.start)
        return Handover([RoutedRows(conform(table, self._output), routes)])

    def _computes_expressions(self, source: Source) -> bool:
        weights = self._layout.weights
        return bool(self._layout.derive[source.group] or (weights and any(weights.classes.values())))

    def _pick(self, table: pa.Table, chosen: Ints) -> pa.Table:
        if not len(self._inputs):  # The table has only a length.
            return table[: len(chosen)]
        schema = pa.schema([self._layout.inputs.field(name) for name in self._inputs.names])
        return Reordered.of(Handover(table.columns), chosen, schema, no_room).table(0, len(chosen), self._inputs)

    def finish(self) -> None:
        """Wait for the checksums, and cache them."""
        self._digests.finish()


def read_share(
    share: DealShare, shards: list[int], pending: PendingRows, context: JobContext, after_chunk: Callable[[], object]
) -> None:
    """Pass all the rows that a share has for the `shards` with these indices through `pending`."""
    is_wanted = np.zeros(share.shuffle.shards, bool)
    is_wanted[shards] = True
    reader = RoutingReader(
        share.reading, Router(share.reading, share.shuffle.laps), context, None if is_wanted.all() else is_wanted
    )
    # Going back makes a router count again from the span's start, so a second one looks ahead.
    scout = Router(share.reading)
    for chunk in reader.hashing_ahead(share.chunks):
        if needed := scout.needed_rows(chunk.source.identity, chunk.start, chunk.stop):
            for arrival in reader.read(SourceRead(chunk.source, needed.start, needed.stop), pending.make_room):
                pending.add(arrival.rows)
                pending.make_room(NEXT_BATCH_BYTES)
        after_chunk()
    pending.flush()
    reader.finish()
