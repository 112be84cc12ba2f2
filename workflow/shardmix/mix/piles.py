"""Rows on scratch, as plain Arrow messages. One file serves many shards, and an index says whose each is."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa

from shardmix.arrow.sizes import portions, row_bytes
from shardmix.errors import ShardmixError
from shardmix.formats import Room
from shardmix.memory import ROW_GROUP
from shardmix.mix.gathering import Ordered, Part, join
from shardmix.mix.route import Routes
from shardmix.plan.streams import edges_of

_ENTRY = np.dtype([(name, "<i8") for name in ("shard", "offset", "length")])
_ADVICE = 1 << 19  # the kernel reads ahead only so much for one call
_SLOT = pa.field("slot", pa.uint32())


@dataclass
class Block:
    """Decoded rows with their routes, which are in order of shard."""

    table: pa.Table
    routes: Routes


@dataclass(frozen=True, slots=True)
class Piled:
    """A part that is on disk."""

    file: IO[bytes] | Path
    offset: int
    length: int

    def load(self, schema: pa.Schema) -> Part:
        buffer = pa.allocate_buffer(self.length)
        if isinstance(self.file, Path):
            with self.file.open("rb", buffering=0) as file:
                _fill(memoryview(buffer), file, self.offset)
        else:
            _fill(memoryview(buffer), self.file, self.offset)
        batch = pa.ipc.read_record_batch(buffer, schema.append(_SLOT))
        # In a copy each column owns its memory, and can be freed without the others.
        table = pa.Table.from_batches([pa.concat_batches([batch.remove_column(len(schema))])])
        return Part(table, None, batch.column(len(schema)).to_numpy().copy())


def _fill(buffer: memoryview, file: IO[bytes], offset: int) -> None:
    done = 0
    while done < len(buffer):
        if not (count := os.preadv(file.fileno(), [buffer[done:]], offset + done)):
            raise ShardmixError(f"The scratch file {file.name} is cut short. Delete it and run again.")
        done += count


class PileWriter:
    def __init__(self, file: IO[bytes], schema: pa.Schema, output: pa.Schema) -> None:
        self.file = file
        self._output = output
        self._sink = pa.BufferedOutputStream(pa.PythonFile(_KeptOpen(file), "w"), 1 << 18)
        self._writer = pa.ipc.new_stream(self._sink, schema.append(_SLOT))
        self._writer.write_batch(pa.RecordBatch.from_pylist([], schema.append(_SLOT)))  # puts the schema out of the way
        self._entries: list[np.ndarray] = []

    @property
    def size(self) -> int:
        return int(self._sink.tell())

    def write(self, blocks: list[Block], room: Room) -> list[tuple[int, Piled]]:
        """Write the routed rows, grouped by shard, and empty `blocks`. Gives each part's shard and place."""
        entries = []
        for table, routes in _in_shard_order(blocks, self._output, room):
            batch = table.append_column(_SLOT, pa.array(routes.slots, _SLOT.type)).combine_chunks().to_batches()[0]
            for shard, start, stop in routes.runs():
                offset = self.size
                self._writer.write_batch(batch[start:stop])
                entries.append((shard, offset, self.size - offset))
        self._sink.flush()
        self.file.flush()
        self._entries.append(np.array(entries, _ENTRY))
        return [(shard, Piled(self.file, offset, length)) for shard, offset, length in entries]

    def finish(self) -> None:
        """End the file with its index, sorted by shard, and the number of entries."""
        entries = np.concatenate([np.zeros(0, _ENTRY), *self._entries])
        self._sink.write(entries[entries["shard"].argsort(kind="stable")].tobytes())
        self._sink.write(len(entries).to_bytes(8, "little"))
        self._sink.flush()


class _KeptOpen:
    """Lets the parts of a file outlive its writer."""

    closed = False

    def __init__(self, file: IO[bytes]) -> None:
        self.write, self.flush = file.write, file.flush

    def close(self) -> None:
        """Leave the file open."""


def _in_shard_order(blocks: list[Block], output: pa.Schema, room: Room) -> Iterator[tuple[pa.Table, Routes]]:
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
    ordered = Ordered(columns, routes.rows, output, room)
    for start, stop in portions(sizes, ROW_GROUP):
        yield ordered.table(start, stop, schema), routes[start:stop]


def parts_for(piles: Sequence[Path], shards: Sequence[int]) -> dict[int, list[Piled]]:
    """The parts of each shard."""
    found: dict[int, list[Piled]] = {shard: [] for shard in shards}
    for path in piles:
        with path.open("rb") as file:
            file.seek(-8, os.SEEK_END)
            size = int.from_bytes(file.read(8), "little") * _ENTRY.itemsize
            file.seek(-8 - size, os.SEEK_END)
            entries = np.frombuffer(file.read(size), _ENTRY)
        for shard, offset, length in entries[np.isin(entries["shard"], shards)].tolist():
            found[shard].append(Piled(path, offset, length))
    return found


def read_ahead(parts: list[Piled]) -> None:
    """Bring parts of piles into the page cache."""
    for pile, own in groupby(parts if hasattr(os, "posix_fadvise") else (), lambda part: part.file):
        assert isinstance(pile, Path)
        with pile.open("rb") as file:
            for part in own:
                end = part.offset + part.length
                for offset in range(part.offset, end, _ADVICE):
                    os.posix_fadvise(file.fileno(), offset, min(_ADVICE, end - offset), os.POSIX_FADV_WILLNEED)
