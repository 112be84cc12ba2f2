"""Shuffling a shard that is larger than the memory, with the same result as in memory.

A shard's final order is that of its slots' sort keys. The rows are dealt on scratch into windows, each a range of keys
that fits into memory, and the windows are sorted one after another. No array has an entry for every row of the shard.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from shardmix.columns.sizes import row_bytes, runs_by_size
from shardmix.formats import no_room
from shardmix.memory import budget
from shardmix.model.work import Shard
from shardmix.plan import keyed
from shardmix.plan.keyed import Hashes, Ints
from shardmix.plan.streams import edges_of
from shardmix.stages.mix.ordering import MisplacedRowsError, RowGroups, rows_per_group, runs_of
from shardmix.stages.mix.piles import PilePart, RoutedRows, loaded
from shardmix.stages.mix.reordering import MemoryPart, Reordered, join
from shardmix.stages.mix.routing import Routes
from shardmix.stages.mix.spill_buffer import SpillBuffer
from shardmix.units import MB

_MOST_BUCKET_BITS = 18
_AMPLE_WINDOW = 256 * MB  # a larger one is no quicker, and only comes nearer to the limit


def _sort_keys(slots: Ints, shard: Shard) -> Hashes:
    """Keys that rise in the final order of the slots, and that are spread over all 64 bits."""
    if shard.salt is None:
        return slots.astype(np.uint64) << np.uint64(64 - shard.rows.bit_length())
    return keyed.sort_keys(slots, shard.rows, shard.salt)


class _Histogram:
    """The rows and bytes of a shard in each bucket. A bucket holds the sort keys that start with the same bits."""

    def __init__(self, shard: Shard) -> None:
        self._shard = shard
        self._bits = min(_MOST_BUCKET_BITS, shard.rows.bit_length())
        self.rows = np.zeros(1 << self._bits, np.int64)
        self.bytes = np.zeros(1 << self._bits, np.int64)
        self.largest_row = 0

    @property
    def costs(self) -> Ints:
        """The bytes that each bucket takes while it is sorted."""
        return self.bytes + budget.ORDER_BYTES * self.rows

    def buckets(self, slots: Ints) -> Ints:
        keys = _sort_keys(slots, self._shard)
        keys >>= np.uint64(64 - self._bits)
        return keys.view(np.int64)

    def add(self, part: MemoryPart) -> None:
        buckets, sizes = self.buckets(part.slots), row_bytes(part.table, part.rows)
        self.rows += np.bincount(buckets, minlength=len(self.rows))
        self.bytes += np.bincount(buckets, sizes, len(self.rows)).astype(np.int64)
        self.largest_row = max(self.largest_row, int(sizes.max()))

    def most_bytes(self, group_rows: int) -> int:
        """An upper bound for a row group of this many rows: the bytes of all buckets that it touches."""
        rows_before, bytes_before = edges_of(self.rows), edges_of(self.bytes)
        starts = np.arange(0, self._shard.rows, group_rows)
        first = rows_before.searchsorted(starts, "right") - 1
        last = rows_before.searchsorted(np.minimum(starts + group_rows, self._shard.rows))
        return min(int((bytes_before[last] - bytes_before[first]).max()), group_rows * self.largest_row)


class _Windows:
    """The rows of one shard on scratch, by window."""

    def __init__(self, buffer: SpillBuffer, shard: Shard, output: pa.Schema, histogram: _Histogram, size: int) -> None:
        """A window may take `size` bytes while it is sorted."""
        self._shard, self._output, self._histogram, self._size = shard, output, histogram, size
        self.store = SpillBuffer(output, {}, buffer.gauge, buffer.scratch)
        lengths = [stop - start for start, stop in runs_by_size(histogram.costs, size)]
        self._count = len(lengths)
        self._window_of_bucket = np.repeat(np.arange(self._count, dtype=np.uint32), lengths)

    def fill(self, parts: list[MemoryPart | PilePart]) -> None:
        """Deal the parts into the windows, and empty `parts`. Many go together, or the pieces would be tiny."""
        blocks: list[RoutedRows] = []
        size = 0
        for part in loaded(parts, self.store.schema):
            rows = np.arange(len(part.slots), dtype=np.uint32) if part.rows is None else part.rows
            windows = self._window_of_bucket[self._histogram.buckets(part.slots)]
            blocks.append(RoutedRows(part.table, Routes(rows, windows, part.slots)))
            del part, rows, windows
            size += blocks[-1].spilling_bytes
            if size >= self._size or not parts:
                self.store.spill(blocks)
                size = 0

    def _sorted(self, parts: list[MemoryPart | PilePart]) -> tuple[pa.Table, Ints, Ints]:
        """A window's table, its rows in their final order, and their slots in that order."""
        pieces: list[Ints] = []

        def tables() -> Iterator[pa.Table]:
            for part in loaded(parts, self.store.schema):
                pieces.append(part.slots)
                yield part.table
                del part

        table = join(tables())
        slots = np.concatenate(pieces)
        pieces.clear()
        order = _sort_keys(slots, self._shard).argsort().astype(np.uint32)
        slots = slots[order]
        # Copies of a slot have one key, so they are neighbours now. The caller has checked the number of rows.
        if slots.max() >= self._shard.rows or (slots[1:] == slots[:-1]).any():
            raise MisplacedRowsError(self._shard.rows, self._shard.rows)
        return table, order, slots

    def exceeds(self, group_rows: int, size: int) -> bool:
        """Whether any row group of this many rows would have more than `size` bytes."""
        if self._histogram.most_bytes(group_rows) <= size:
            return False
        groups = np.zeros(-(-self._shard.rows // group_rows), np.int64)
        done = 0
        for window in range(self._count):
            if parts := self.store.on_scratch(window):
                sizes = row_bytes(*self._sorted([*parts])[:2])
                starts = np.union1d(0, np.arange(-done % group_rows, len(sizes), group_rows))
                groups[(done + starts) // group_rows] += np.add.reduceat(sizes, starts)
                done += len(sizes)
                del sizes
        return bool(groups.max() > size)

    def row_groups(self, group_rows: int) -> Iterator[tuple[Reordered, int, int]]:
        """The row groups of each window. Rows that do not fill one move on to the next window."""
        for window in range(self._count):
            if not (parts := self.store.release(window)):
                continue
            table, order, slots = self._sorted(parts)
            count, columns = len(order), table.columns
            whole = count if window == self._count - 1 else count - count % group_rows
            later = slots[whole:].copy()
            del table, slots
            # Each row group is picked as a copy. A slice that waits in the writer would keep the whole window alive.
            ordered = Reordered(columns, order, self._output, no_room)
            if len(later):
                routes = Routes(np.arange(len(later), dtype=np.uint32), np.full(len(later), window + 1), later)
                self.store.spill([RoutedRows(ordered.table(whole, count, self.store.schema), routes)])
            yield from runs_of(ordered, whole, group_rows)
            del ordered, order


def in_windows(buffer: SpillBuffer, shard: Shard, output: pa.Schema, fixed: int | None, threads: int) -> RowGroups:
    """Order a shard whose rows are all on scratch. `fixed` is the config's number of rows in a row group."""
    parts = buffer.release(shard.index)
    histogram = _Histogram(shard)
    for part in loaded(parts.copy(), buffer.schema):
        histogram.add(part)
        del part
    if (arrived := int(histogram.rows.sum())) != shard.rows:
        raise MisplacedRowsError(shard.rows, arrived)

    group = histogram.most_bytes(fixed) if fixed else max(budget.ROW_GROUP, histogram.largest_row)
    writing = budget.writer_needs(group, threads)
    enough = max(_AMPLE_WINDOW, budget.best_window(histogram.costs.sum()))
    size = max(group, int(min(enough, (buffer.gauge.free() - writing) * budget.WINDOW_SHARE)))
    windows = _Windows(buffer, shard, output, histogram, size)
    windows.fill(parts)
    buffer.spilled += windows.store.spilled

    rows = fixed or rows_per_group(shard.rows, int(histogram.bytes.sum()), histogram.largest_row, windows.exceeds)
    return RowGroups(rows, windows.row_groups(rows))
