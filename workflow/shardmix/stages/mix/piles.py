"""Rows on scratch, as plain Arrow messages. One file serves many shards, and an index says whose each is."""

import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, cast

import numpy as np
import pyarrow as pa
import xxhash

from shardmix.columns.sizes import row_bytes, runs_by_size
from shardmix.errors import ShardmixError
from shardmix.formats import HasRoom
from shardmix.memory.budget import ROW_GROUP
from shardmix.plan.streams import edges_of
from shardmix.stages.mix.reordering import MemoryPart, Reordered, join
from shardmix.stages.mix.routing import Routes
from shardmix.units import MB

_ENTRY = np.dtype([(name, "<u8") for name in ("shard", "offset", "length", "checksum")])
_TRAILER = struct.Struct("<QQ")  # the index's size and checksum
_JOINED = 12 * MB
_MOST_PART_ROWS = 1 << 20  # so that the slots of tiny rows do not swell a part
SORTING_BYTES = 48  # for each route, while routes are joined and put in order of shard
_SLOT = pa.field("slot", pa.uint32())


@dataclass
class RoutedRows:
    """Decoded rows with their routes. Where a block is held, they are in order of shard."""

    table: pa.Table
    routes: Routes

    @property
    def spilling_bytes(self) -> int:
        """The most that it takes while it is written to scratch. With small rows, that is mostly for the routes."""
        return int(self.table.nbytes + SORTING_BYTES * len(self.routes))


@dataclass(frozen=True, slots=True)
class PilePart:
    """A part that is on disk."""

    file: IO[bytes] | Path
    offset: int
    length: int
    checksum: int

    def read(self) -> pa.Buffer:
        buffer = pa.allocate_buffer(self.length)
        with self.file.open("rb", buffering=0) if isinstance(self.file, Path) else nullcontext(self.file) as file:
            whole = _fill(memoryview(buffer), file, self.offset)
        if not whole or xxhash.xxh3_64_intdigest(buffer) != self.checksum:
            raise DamagedPileError(self.file)
        return buffer


class DamagedPileError(ShardmixError):
    """Rows on scratch do not match their checksum."""

    def __init__(self, file: IO[bytes] | Path) -> None:
        super().__init__(
            f"The scratch file {file} is damaged or gone. Run again: its rows will be read from the sources."
            if isinstance(file, Path)
            else "Rows came back damaged from scratch. Check the disk of execution.scratch, and run again."
        )


def loaded(parts: list[MemoryPart | PilePart], schema: pa.Schema) -> Iterator[MemoryPart]:
    """The parts in memory, the last first. Small ones from disk are joined. Empties `parts`."""
    stored = schema.append(_SLOT)
    while parts:
        run: list[PilePart] = []
        size = 0
        while parts and isinstance(last := parts[-1], PilePart) and (not run or size + last.length <= _JOINED):
            size += last.length
            run.append(cast(PilePart, parts.pop()))
        del last
        yield _joined(run, stored) if run else cast(MemoryPart, parts.pop())


def _joined(run: list[PilePart], stored: pa.Schema) -> MemoryPart:
    """In a copy each column owns its memory, and can be freed without the others."""
    batch = pa.concat_batches([pa.ipc.read_record_batch(part.read(), stored) for part in run])
    slot = len(stored) - 1
    return MemoryPart(pa.Table.from_batches([batch.remove_column(slot)]), None, batch.column(slot).to_numpy())


def _fill(buffer: memoryview, file: IO[bytes], offset: int) -> bool:
    done = 0
    while done < len(buffer) and (count := os.preadv(file.fileno(), [buffer[done:]], offset + done)):
        done += count
    return done == len(buffer)


class PileWriter:
    def __init__(self, file: IO[bytes], schema: pa.Schema, output: pa.Schema) -> None:
        self.file = file
        self._output = output
        self._hashed = _Hashed(file)
        self._sink = pa.BufferedOutputStream(pa.PythonFile(self._hashed, "w"), 1 << 18)
        self._writer = pa.ipc.new_stream(self._sink, schema.append(_SLOT))
        self._writer.write_batch(pa.RecordBatch.from_pylist([], schema.append(_SLOT)))  # puts the schema out of the way
        self._sink.flush()
        self._entries: list[np.ndarray] = []

    @property
    def size(self) -> int:
        return int(self._sink.tell())

    def write(self, blocks: list[RoutedRows], room: HasRoom) -> list[tuple[int, PilePart]]:
        """Write the routed rows, grouped by shard, and empty `blocks`. Gives each part's shard and place."""
        entries = []
        for table, routes in _in_shard_order(blocks, self._output, room):
            batch = table.append_column(_SLOT, pa.array(routes.slots, _SLOT.type)).combine_chunks().to_batches()[0]
            for shard, start, stop in routes.runs():
                offset = self.size
                self._hashed.checksum.reset()
                self._writer.write_batch(batch[start:stop])
                self._sink.flush()
                entries.append((shard, offset, self.size - offset, self._hashed.checksum.intdigest()))
        self.file.flush()
        self._entries.append(np.array(entries, _ENTRY))
        return [(shard, PilePart(self.file, *place)) for shard, *place in entries]

    def finish(self) -> None:
        """End the file with its index, sorted by shard."""
        entries = np.concatenate([np.zeros(0, _ENTRY), *self._entries])
        index = entries[entries["shard"].argsort(kind="stable")].tobytes()
        self._sink.write(index + _TRAILER.pack(len(index), xxhash.xxh3_64_intdigest(index)))
        self._sink.flush()


class _Hashed:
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


def _in_shard_order(blocks: list[RoutedRows], output: pa.Schema, room: HasRoom) -> Iterator[tuple[pa.Table, Routes]]:
    """Empties `blocks`."""
    starts = edges_of([len(block.table) for block in blocks]).astype(np.uint32)
    parts = [
        replace(block.routes, rows=block.routes.rows + start) for block, start in zip(blocks, starts, strict=False)
    ]
    routes = Routes.joined(parts).by_shard()
    table = join(blocks.pop(0).table for _ in parts)
    del parts
    if table.column(0).num_chunks == 1 and (np.diff(routes.rows) == 1).all():
        yield table.slice(routes.rows[0], len(routes)), routes
        return
    schema, columns, sizes = table.schema, table.columns, row_bytes(table, routes.rows)
    del table
    ordered = Reordered(columns, routes.rows, output, room)
    for start, stop in runs_by_size(sizes, ROW_GROUP):
        for low in range(start, stop, _MOST_PART_ROWS):
            high = min(stop, low + _MOST_PART_ROWS)
            yield ordered.table(low, high, schema), routes[low:high]


def _index(pile: Path) -> np.ndarray:
    if not pile.exists():
        raise DamagedPileError(pile)
    with pile.open("rb") as file:
        end = file.seek(max(0, pile.stat().st_size - _TRAILER.size))
        size, checksum = _TRAILER.unpack(file.read().ljust(_TRAILER.size))
        file.seek(max(0, end - size))
        if size > end or xxhash.xxh3_64_intdigest(index := file.read(size)) != checksum:
            raise DamagedPileError(pile)
    return np.frombuffer(index, _ENTRY)


def parts_for(piles: Sequence[Path], shards: Sequence[int]) -> dict[int, list[PilePart]]:
    """The parts of each shard."""
    found: dict[int, list[PilePart]] = {shard: [] for shard in shards}
    for pile in piles:
        entries = _index(pile)
        for shard, *place in entries[np.isin(entries["shard"], shards)].tolist():
            found[shard].append(PilePart(pile, *place))
    return found


def is_sound(pile: Path, shards: Sequence[int]) -> bool:
    """Whether the pile's index and its parts for these shards match their checksums."""
    try:
        entries = _index(pile)
        for entry in np.sort(entries[np.isin(entries["shard"], shards)], order="offset"):
            PilePart(pile, *entry.item()[1:]).read()
    except DamagedPileError:
        return False
    return True
