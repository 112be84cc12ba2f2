"""From a shard's parts to its row groups, in their final order. The result never depends on the memory."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardmix import memory
from shardmix.arrow.sizes import portions, row_bytes
from shardmix.errors import ShardmixError
from shardmix.formats import no_room
from shardmix.mix.gathering import Ordered, Part, join
from shardmix.mix.holding import Holding
from shardmix.mix.piles import Block, Piled, loaded
from shardmix.mix.route import Routes
from shardmix.plan import keyed
from shardmix.plan.keyed import Ints
from shardmix.specs import Shard

_EMPTY = np.iinfo(np.uint32).max


@dataclass
class RowGroups:
    rows: int  # in each but the last
    runs: Iterator[tuple[Ordered, int, int]]


def _assemble(parts: list[Part | Piled], rows: int, schema: pa.Schema) -> tuple[pa.Table, Ints]:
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
        raise ShardmixError(
            f"A shard was planned with {rows:,} rows, but {arrived:,} arrived or some came twice. "
            "Run `shardmix gc` on the output to clear its work files, and run again."
        )
    return table, filling


def _group_bytes(sizes: Ints, rows: int) -> Ints:
    return np.add.reduceat(sizes, np.arange(0, len(sizes), rows))


def _rows_per_group(sizes: Ints) -> int:
    """Equal row groups of about 16 MB, with fewer rows where large ones bunch together."""
    rows = -(-len(sizes) // max(1, -(-int(sizes.sum()) // memory.ROW_GROUP)))
    limit = 2 * memory.ROW_GROUP + int(sizes.max())
    while _group_bytes(sizes, rows).max() > limit:
        rows = -(-rows // 2)
    return min(rows, 1 << 20)


def _runs(ordered: Ordered, count: int, rows: int) -> Iterator[tuple[Ordered, int, int]]:
    return ((ordered, start, min(start + rows, count)) for start in range(0, count, rows))


def in_memory(holding: Holding, shard: Shard, output: pa.Schema, fixed: int | None, writing: int) -> RowGroups:
    """`writing` bytes must stay free."""
    table, order = _assemble(holding.release(shard.index), shard.rows, holding.schema)
    if shard.salt is not None:
        order = order[keyed.shuffled(shard.rows, shard.salt)]
    rows, columns = fixed or _rows_per_group(row_bytes(table, order)), table.columns
    del table
    ordered = Ordered(columns, order, output, lambda needed: holding.gauge.fits(needed + writing), rows)
    return RowGroups(rows, _runs(ordered, shard.rows, rows))


def in_windows(holding: Holding, shard: Shard, output: pa.Schema, fixed: int | None, threads: int) -> RowGroups:
    """For a shard that is larger than its footers said: deal it again, into windows of row groups that fit."""
    parts = holding.release(shard.index)
    positions = np.arange(shard.rows, dtype=np.uint32)
    if shard.salt is not None:
        positions[keyed.shuffled(shard.rows, shard.salt)] = positions.copy()
    sizes = np.zeros(shard.rows, np.int64)
    for part in loaded(parts.copy(), holding.schema):
        sizes[positions[part.slots]] = row_bytes(part.table, part.rows)
    rows = fixed or _rows_per_group(sizes)
    groups = _group_bytes(sizes, rows) + memory.ORDER_BYTES * rows
    del sizes
    budget = holding.gauge.free() - memory.writer_needs(int(groups.max()), threads) - memory.ROW_GROUP
    starts = np.array([start * rows for start, _ in portions(groups, budget * 4 // 5)] + [shard.rows], np.uint32)
    windows = Holding(output, {}, holding.gauge, holding.scratch)
    for part in loaded(parts, holding.schema):
        placed = positions[part.slots]
        window = starts.searchsorted(placed, "right") - 1
        own = np.arange(len(placed), dtype=np.uint32) if part.rows is None else part.rows
        windows.spill([Block(part.table, Routes(own, window, placed - starts[window]).by_shard())])
    holding.spilled += windows.spilled

    def runs() -> Iterator[tuple[Ordered, int, int]]:
        for window, count in enumerate(np.diff(starts).tolist()):
            table, order = _assemble(windows.release(window), count, holding.schema)
            yield from _runs(Ordered(table.columns, order, output, no_room), count, rows)
            del table

    return RowGroups(rows, runs())
