"""The forms that rows take between being read and being written, and how they are brought back from scratch.

Rows arrive as `RoutedRows`, for any number of shards. Those of one shard are its parts, each in memory or in a pile.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import pyarrow as pa
import xxhash

from shardmix.errors import ShardmixError
from shardmix.memory.handover import Handover
from shardmix.plan.keyed import Ints
from shardmix.stages.mix.routing import Routes
from shardmix.units import MB

SLOT = pa.field("slot", pa.uint32())  # In a pile, rows have this as their last column.
SHARD = pa.field("shard", pa.uint32())  # They have this before it if a band has several shards.
SORTING_BYTES = 48  # for each route, while routes are joined and sorted by shard
_LOADED_TOGETHER = 12 * MB
_SMALL_TABLE, _JOINED_TABLE = MB, 16 * MB


@dataclass
class RoutedRows:
    """Decoded rows with their routes. In a SpillBuffer, the routes are sorted by shard."""

    table: pa.Table
    routes: Routes

    @property
    def spilling_bytes(self) -> int:
        """The most that it takes while it is written to scratch. With small rows, that is mostly for the routes."""
        return int(self.table.nbytes + SORTING_BYTES * len(self.routes))


@dataclass
class MemoryPart:
    """Rows of one shard: row `rows[i]` of the table fills slot `slots[i]`."""

    table: pa.Table
    rows: Ints | None  # None for all of the table's, in order
    slots: Ints


@dataclass(frozen=True, slots=True)
class PilePart:
    """Rows of one shard or band, with their slots, as one Arrow message in a pile."""

    file: IO[bytes] | Path  # A job's own spill file has no name, and stays open.
    offset: int
    length: int
    checksum: int

    def read(self, seed: int = 0) -> pa.Buffer:
        """`seed` is the one that the checksum was taken with."""
        buffer = pa.allocate_buffer(self.length)
        with self.file.open("rb", buffering=0) if isinstance(self.file, Path) else nullcontext(self.file) as file:
            is_whole = _read_into(memoryview(buffer), file, self.offset)
        if not is_whole or xxhash.xxh3_64_intdigest(buffer, seed) != self.checksum:
            raise DamagedPileError(self.file)
        return buffer


Part = MemoryPart | PilePart


class DamagedPileError(ShardmixError):
    """Rows on scratch do not match their checksum."""

    def __init__(self, file: IO[bytes] | Path) -> None:
        super().__init__(
            f"The scratch file {file} is damaged or gone. Run again: its rows will be read from the sources."
            if isinstance(file, Path)
            else "Rows came back damaged from scratch. Check the disk of execution.scratch, and run again."
        )


def _read_into(buffer: memoryview, file: IO[bytes], offset: int) -> bool:
    """Gives whether the file was long enough to fill the buffer."""
    done = 0
    while done < len(buffer) and (count := os.preadv(file.fileno(), [buffer[done:]], offset + done)):
        done += count
    return done == len(buffer)


def in_memory(parts: Handover[Part], schema: pa.Schema, copied: bool = True) -> Iterator[MemoryPart]:
    """Yield the parts, the last first, and read those that are in piles. Small ones among these come joined.

    If they are `copied`, each column owns its memory, and can be freed without the others.
    """
    while parts:
        yield _next_in_memory(parts, schema, copied)


def _next_in_memory(parts: Handover[Part], schema: pa.Schema, copied: bool) -> MemoryPart:
    last = parts.pop()
    if isinstance(last, MemoryPart):
        return last
    stored = schema.append(SLOT)
    if copied or last.length < _SMALL_TABLE:
        together, size = [last], last.length
        while parts and isinstance(part := parts[-1], PilePart) and size + part.length <= _LOADED_TOGETHER:
            together.append(part)
            size += part.length
            parts.pop()
        batch = pa.concat_batches([pa.ipc.read_record_batch(each.read(), stored) for each in together])
    else:
        batch = pa.ipc.read_record_batch(last.read(), stored)
    table = pa.Table.from_batches([batch.remove_column(len(schema))])
    return MemoryPart(table, None, batch.column(len(schema)).to_numpy())


def join(tables: Iterable[pa.Table]) -> pa.Table:
    """Concatenate tables. Small ones are copied together, since each piece of a column costs memory and time."""
    done: list[pa.Table] = []
    small: list[pa.Table] = []
    small_bytes = 0
    for table in tables:
        size = table.get_total_buffer_size()
        if small and (size >= _SMALL_TABLE or small_bytes >= _JOINED_TABLE):
            done.append(pa.concat_tables(small).combine_chunks())
            small, small_bytes = [], 0
        if size < _SMALL_TABLE:
            small.append(table)
            small_bytes += size
        else:
            done.append(table)
    if small:
        done.append(pa.concat_tables(small).combine_chunks())
    return pa.concat_tables(done)
