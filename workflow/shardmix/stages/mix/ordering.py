"""From a shard's parts to its row groups in their final order, for a shard that fits in memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmix.columns.sizes import row_bytes
from shardmix.columns.taking import take_numbers
from shardmix.errors import ShardmixError
from shardmix.memory import budget
from shardmix.memory.handover import Handover
from shardmix.model.work import Shard
from shardmix.plan import keyed
from shardmix.plan.keyed import Ints
from shardmix.stages.mix.parts import Part, in_memory, join
from shardmix.stages.mix.reordering import Reordered
from shardmix.stages.mix.spill_buffer import SpillBuffer

_EMPTY_SLOT = np.iinfo(np.uint32).max
_MOST_ROW_GROUP_ROWS = 1 << 20


class MisplacedRowsError(ShardmixError):
    """The slots of a shard were not filled exactly once."""

    @classmethod
    def miscounted(cls, planned: int, arrived: int) -> "MisplacedRowsError":
        return cls(f"A shard was planned with {planned:,} rows, but {arrived:,} arrived.")

    @classmethod
    def doubled(cls, planned: int) -> "MisplacedRowsError":
        return cls(f"A shard was planned with {planned:,} rows, but some of them came twice.")


class RowGroup(NamedTuple):
    """Rows [start, stop) of `rows`. They are copied out only when the writer asks for them."""

    rows: Reordered
    start: int
    stop: int


@dataclass
class OrderedShard:
    row_group_rows: int  # in each row group but the last
    row_groups: Iterator[RowGroup]


def order_in_memory(
    buffer: SpillBuffer, shard: Shard, output: pa.Schema, row_group_rows: int | None, reserved: int
) -> OrderedShard:
    """Take a complete shard out of the buffer, and shuffle it.

    `row_group_rows` is the config's number of rows in a row group, if it has one. `reserved` bytes must stay free.
    """
    # With room for the shard twice over, its parts need not give their memory back column by column.
    is_tight = not buffer.gauge.fits(2 * buffer.size_of(shard.index) + budget.ORDER_BYTES * shard.rows + 2 * reserved)
    table, order = _by_slot(buffer.release(shard.index), shard.rows, buffer.schema, is_tight)
    if shard.salt is not None:
        order = take_numbers(order, keyed.shuffled(shard.rows, shard.salt))
    row_group_rows = row_group_rows or _row_group_rows_for(row_bytes(table, order))
    columns = Handover(table.columns)
    del table
    rows = Reordered.of(columns, order, output, lambda needed: buffer.gauge.fits(needed + reserved), row_group_rows)
    return OrderedShard(row_group_rows, row_groups_of(rows, shard.rows, row_group_rows))


def _by_slot(parts: Handover[Part], slots: int, schema: pa.Schema, is_tight: bool) -> tuple[pa.Table, Ints]:
    """Join a shard's parts. Gives the table, and the row of it that fills each slot.

    As many rows as slots, and no slot empty, means that every slot was filled exactly once. Anything else is an error.
    """
    row_in_slot = np.full(slots, _EMPTY_SLOT, np.uint32)
    arrived = table_rows = 0

    def tables() -> Iterator[pa.Table]:
        nonlocal arrived, table_rows
        for part in in_memory(parts, schema, copied=is_tight):
            used = np.arange(len(part.table), dtype=np.uint32) if part.rows is None else part.rows
            row_in_slot[part.slots.astype(np.intp)] = used + np.uint32(table_rows)
            arrived += len(used)
            table_rows += len(part.table)
            yield part.table
            del part

    table = join(tables()) if parts else schema.empty_table()
    if arrived != slots:
        raise MisplacedRowsError.miscounted(slots, arrived)
    if (row_in_slot == _EMPTY_SLOT).any():
        raise MisplacedRowsError.doubled(slots)
    return table, row_in_slot


def choose_row_group_rows(rows: int, total_bytes: int, largest_row: int, exceeds: Callable[[int, int], bool]) -> int:
    """The rows of equal row groups of about 16 MB, or fewer where large rows bunch together.

    `exceeds(count, size)` says whether any row group of `count` rows would have more than `size` bytes.
    """
    groups = max(1, -(-total_bytes // budget.ROW_GROUP))
    count = -(-rows // groups)
    while exceeds(count, 2 * budget.ROW_GROUP + largest_row):
        count = -(-count // 2)
    return min(count, _MOST_ROW_GROUP_ROWS)


def _row_group_rows_for(sizes: Ints) -> int:
    """`sizes` are the bytes of the shard's rows, in their final order."""

    def exceeds(count: int, size: int) -> bool:
        return bool(np.add.reduceat(sizes, np.arange(0, len(sizes), count)).max() > size)

    return choose_row_group_rows(len(sizes), int(sizes.sum()), int(sizes.max()), exceeds)


def row_groups_of(rows: Reordered, count: int, row_group_rows: int) -> Iterator[RowGroup]:
    """The first `count` rows, in row groups of `row_group_rows`."""
    return (RowGroup(rows, start, min(start + row_group_rows, count)) for start in range(0, count, row_group_rows))
