"""Piles: files on scratch that hold rows for many shards. Deal jobs write them, and so does a job that spills.

A pile is a sequence of plain Arrow messages, each with rows of one shard and their slots. A finished one ends with an
index of those parts, and then the index's size and checksum.
"""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import xxhash

from shardmix.columns import types
from shardmix.columns.sizes import row_bytes, runs_by_size
from shardmix.formats import HasRoom
from shardmix.memory import budget
from shardmix.memory.handover import Handover
from shardmix.plan.streams import edges_of
from shardmix.stages.mix.parts import SLOT, DamagedPileError, PilePart, RoutedRows, join
from shardmix.stages.mix.reordering import Reordered
from shardmix.stages.mix.routing import Routes

_INDEX_ENTRY = np.dtype([("shard", "<u8"), ("offset", "<u8"), ("length", "<u8"), ("checksum", "<u8")])
_TRAILER = struct.Struct("<QQ")
_MOST_PART_ROWS = 1 << 20  # so that the slots of tiny rows do not swell a part


class PileWriter:
    def __init__(self, file: IO[bytes], output: pa.Schema) -> None:
        """`output` is the shards' schema. The rows come, and are stored, in its form for transit."""
        self._file, self._output = file, output
        self._hashed = _HashingFile(file)
        self._sink = pa.BufferedOutputStream(pa.PythonFile(self._hashed, "w"), 1 << 18)
        stored = types.in_transit(output).append(SLOT)
        self._writer = pa.ipc.new_stream(self._sink, stored)
        # The schema is written with the first batch, and must not become a part of any shard's.
        self._writer.write_batch(pa.RecordBatch.from_pylist([], stored))
        self._sink.flush()
        self._index: list[np.ndarray] = []

    @property
    def size(self) -> int:
        return int(self._sink.tell())

    def write(self, routed: Handover[RoutedRows], has_room: HasRoom) -> list[tuple[int, PilePart]]:
        """Write the rows, sorted by shard. Gives the parts that they became, each with its shard."""
        written = []
        for table, routes in _in_shard_order(routed, self._output, has_room):
            batch = table.append_column(SLOT, pa.array(routes.slots, SLOT.type)).combine_chunks().to_batches()[0]
            written += [(shard, self._write_part(batch[own])) for shard, own in routes.slices().items()]
        self._file.flush()
        entries = [(shard, part.offset, part.length, part.checksum) for shard, part in written]
        self._index.append(np.array(entries, _INDEX_ENTRY))
        return written

    def _write_part(self, batch: pa.RecordBatch) -> PilePart:
        offset = self.size
        self._hashed.checksum.reset()
        self._writer.write_batch(batch)
        self._sink.flush()
        return PilePart(self._file, offset, self.size - offset, self._hashed.checksum.intdigest())

    def finish(self) -> None:
        """End the file with its index, sorted by shard. A pile that only its writer reads needs none."""
        entries = np.concatenate([np.zeros(0, _INDEX_ENTRY), *self._index])
        index = entries[entries["shard"].argsort(kind="stable")].tobytes()
        self._sink.write(index + _TRAILER.pack(len(index), xxhash.xxh3_64_intdigest(index)))
        self._sink.flush()


class _HashingFile:
    """A file that hashes what is written to it, and that outlives its writer."""

    closed = False

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.flush = file, file.flush
        self.checksum = xxhash.xxh3_64()

    def write(self, data: bytes) -> int:
        self.checksum.update(data)
        return self._file.write(data)

    def close(self) -> None:
        """Leave the file open."""


def _in_shard_order(
    routed: Handover[RoutedRows], output: pa.Schema, has_room: HasRoom
) -> Iterator[tuple[pa.Table, Routes]]:
    """Yield tables of about a row group that have one row for each route, in order of shard, with those routes."""
    routes = _routes_into_joined_table(routed).by_shard()
    table = join(each.table for each in routed.drain())
    if table.column(0).num_chunks == 1 and (np.diff(routes.rows) == 1).all():  # They are in order as they are.
        yield table.slice(routes.rows[0], len(routes)), routes
        return
    schema, columns, sizes = table.schema, Handover(table.columns), row_bytes(table, routes.rows)
    del table
    reordered = Reordered.of(columns, routes.rows, output, has_room)
    for first, last in runs_by_size(sizes, budget.ROW_GROUP):
        for start in range(first, last, _MOST_PART_ROWS):
            stop = min(last, start + _MOST_PART_ROWS)
            yield reordered.table(start, stop, schema), routes[start:stop]


def _routes_into_joined_table(routed: Sequence[RoutedRows]) -> Routes:
    first_rows = edges_of([len(each.table) for each in routed]).astype(np.uint32)[:-1]
    return Routes.joined(
        [replace(each.routes, rows=each.routes.rows + first) for each, first in zip(routed, first_rows, strict=True)]
    )


def parts_for(piles: Sequence[Path], shards: Sequence[int]) -> dict[int, list[PilePart]]:
    """The parts of each of these shards in finished piles."""
    found: dict[int, list[PilePart]] = {shard: [] for shard in shards}
    for pile in piles:
        entries = _read_index(pile)
        for shard, offset, length, checksum in entries[np.isin(entries["shard"], shards)].tolist():
            found[shard].append(PilePart(pile, offset, length, checksum))
    return found


def is_sound(pile: Path, shards: Sequence[int]) -> bool:
    """Whether the pile's index and its parts for these shards match their checksums."""
    try:
        entries = _read_index(pile)
        for entry in np.sort(entries[np.isin(entries["shard"], shards)], order="offset"):
            PilePart(pile, int(entry["offset"]), int(entry["length"]), int(entry["checksum"])).read()
    except DamagedPileError:
        return False
    return True


def _read_index(pile: Path) -> np.ndarray:
    if not pile.exists():
        raise DamagedPileError(pile)
    with pile.open("rb") as file:
        end = file.seek(max(0, pile.stat().st_size - _TRAILER.size))
        size, checksum = _TRAILER.unpack(file.read().ljust(_TRAILER.size))
        file.seek(max(0, end - size))
        if size > end or xxhash.xxh3_64_intdigest(index := file.read(size)) != checksum:
            raise DamagedPileError(pile)
    return np.frombuffer(index, _INDEX_ENTRY)
