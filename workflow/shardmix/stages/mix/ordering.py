"""From a shard's parts to its row groups, in their final order. The result never depends on the memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardmix.columns.sizes import row_bytes
from shardmix.errors import ShardmixError
from shardmix.memory import budget
from shardmix.model.work import Shard
from shardmix.plan import keyed
from shardmix.plan.keyed import Ints
from shardmix.stages.mix.piles import PilePart, loaded
from shardmix.stages.mix.reordering import MemoryPart, Reordered, join
from shardmix.stages.mix.spill_buffer import SpillBuffer

_EMPTY = np.iinfo(np.uint32).max
_MOST_GROUP_ROWS = 1 << 20


class MisplacedRowsError(ShardmixError):
    """The slots of a shard were not filled exactly once."""

    def __init__(self, planned: int, arrived: int) -> None:
        found = "some of them came twice" if arrived == planned else f"{arrived:,} arrived"
        super().__init__(f"A shard was planned with {planned:,} rows, but {found}.")


@dataclass
class RowGroups:
    rows: int  # in each but the last
    runs: Iterator[tuple[Reordered, int, int]]


def _assemble(parts: list[MemoryPart | PilePart], rows: int, schema: pa.Schema) -> tuple[pa.Table, Ints]:
    """One table, and the row of it that fills each slot. Every slot must be filled exactly once."""
    filling = np.full(rows, _EMPTY, np.uint32)
    arrived = before = 0

    def tables() -> Iterator[pa.Table]:
        nonlocal arrived, before
        for part in loaded(parts, schema):
            own = np.arange(len(part.table), dtype=np.uint32) if part.rows is None else part.rows
            filling[part.slots] = own + np.uint32(before)
            arrived, before = arrived + len(own), before + len(part.table)
            yield part.table
            del part

    table = join(tables()) if parts else schema.empty_table()
    if arrived != rows or (filling == _EMPTY).any():
        raise MisplacedRowsError(rows, arrived)
    return table, filling


def rows_per_group(rows: int, total_bytes: int, largest_row: int, exceeds: Callable[[int, int], bool]) -> int:
    """The rows of equal row groups of about 16 MB, or fewer where large rows bunch together.

    `exceeds(count, size)` says whether any row group of `count` rows would have more than `size` bytes.
    """
    count = -(-rows // max(1, -(-total_bytes // budget.ROW_GROUP)))
    while exceeds(count, 2 * budget.ROW_GROUP + largest_row):
        count = -(-count // 2)
    return min(count, _MOST_GROUP_ROWS)


def _rows_per_group_of(sizes: Ints) -> int:
    def exceeds(count: int, size: int) -> bool:
        return bool(np.add.reduceat(sizes, np.arange(0, len(sizes), count)).max() > size)

    return rows_per_group(len(sizes), int(sizes.sum()), int(sizes.max()), exceeds)


def runs_of(ordered: Reordered, count: int, rows: int) -> Iterator[tuple[Reordered, int, int]]:
    """The first `count` rows, in row groups of `rows`."""
    return ((ordered, start, min(start + rows, count)) for start in range(0, count, rows))


def in_memory(buffer: SpillBuffer, shard: Shard, output: pa.Schema, fixed: int | None, writing: int) -> RowGroups:
    """`writing` bytes must stay free."""
    table, order = _assemble(buffer.release(shard.index), shard.rows, buffer.schema)
    if shard.salt is not None:
        order = order[keyed.shuffled(shard.rows, shard.salt)]
    rows, columns = fixed or _rows_per_group_of(row_bytes(table, order)), table.columns
    del table
    ordered = Reordered(columns, order, output, lambda needed: buffer.gauge.fits(needed + writing), rows)
    return RowGroups(rows, runs_of(ordered, shard.rows, rows))
