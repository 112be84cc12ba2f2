"""Shuffling a shard that is larger than the memory, with the same result as in memory.

A shard's final order is that of its slots' sort keys. The rows are spread on scratch over windows, each a range of keys
that fits into memory, and the windows are sorted one after another. No array has an entry for every row of the shard.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from shardmix.columns.sizes import row_bytes, runs_by_size
from shardmix.formats import no_room
from shardmix.memory import budget
from shardmix.memory.handover import Handover
from shardmix.model.work import Shard
from shardmix.plan import keyed
from shardmix.plan.keyed import Hashes, Ints
from shardmix.plan.streams import edges_of
from shardmix.stages.mix.ordering import (
    MisplacedRowsError,
    OrderedShard,
    RowGroup,
    choose_row_group_rows,
    row_groups_of,
)
from shardmix.stages.mix.parts import MemoryPart, Part, RoutedRows, in_memory, join
from shardmix.stages.mix.reordering import Reordered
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
        """The bucket of each slot."""
        keys = _sort_keys(slots, self._shard)
        keys >>= np.uint64(64 - self._bits)
        return keys.view(np.int64)

    def add(self, part: MemoryPart) -> None:
        buckets, sizes = self.buckets(part.slots), row_bytes(part.table, part.rows)
        self.rows += np.bincount(buckets, minlength=len(self.rows))
        self.bytes += np.bincount(buckets, sizes, len(self.rows)).astype(np.int64)
        self.largest_row = max(self.largest_row, int(sizes.max()))

    def most_bytes(self, row_group_rows: int) -> int:
        """An upper bound for a row group of this many rows: the bytes of all buckets that it touches."""
        rows_before, bytes_before = edges_of(self.rows), edges_of(self.bytes)
        starts = np.arange(0, self._shard.rows, row_group_rows)
        first = rows_before.searchsorted(starts, "right") - 1
        last = rows_before.searchsorted(np.minimum(starts + row_group_rows, self._shard.rows))
        return min(int((bytes_before[last] - bytes_before[first]).max()), row_group_rows * self.largest_row)


class _Windows:
    """The rows of one shard on scratch, kept by a second SpillBuffer with windows in the place of shards."""

    def __init__(self, buffer: SpillBuffer, shard: Shard, output: pa.Schema, histogram: _Histogram, size: int) -> None:
        """A window may take `size` bytes while it is sorted."""
        self._shard, self._output, self._histogram, self._size = shard, output, histogram, size
        self.buffer = SpillBuffer(output, {}, buffer.gauge, buffer.scratch)
        buckets_per_window = [stop - start for start, stop in runs_by_size(histogram.costs, size)]
        self._count = len(buckets_per_window)
        self._window_of_bucket = np.repeat(np.arange(self._count, dtype=np.uint32), buckets_per_window)

    def fill(self, parts: Handover[Part]) -> None:
        """Spread the shard's parts over the windows. Many are written together, or each window's would be tiny."""
        routed, size = Handover[RoutedRows](), 0
        for part in in_memory(parts, self.buffer.schema):
            rows = np.arange(len(part.slots), dtype=np.uint32) if part.rows is None else part.rows
            windows = self._window_of_bucket[self._histogram.buckets(part.slots)]
            routed.append(RoutedRows(part.table, Routes(rows, windows, part.slots)))
            del part, rows, windows
            size += routed[-1].spilling_bytes
            if size >= self._size or not parts:
                self.buffer.spill(routed)
                size = 0

    def _sorted(self, parts: Handover[Part]) -> MemoryPart:
        """Join a window's parts into one, whose `rows` and `slots` are in their final order."""
        part_slots: list[Ints] = []

        def tables() -> Iterator[pa.Table]:
            for part in in_memory(parts, self.buffer.schema):
                part_slots.append(part.slots)
                yield part.table
                del part

        table = join(tables())
        slots = np.concatenate(part_slots)
        part_slots.clear()
        order = _sort_keys(slots, self._shard).argsort().astype(np.uint32)
        slots = slots[order]
        # Copies of a slot have one key, so they are neighbours now. The caller has checked the number of rows.
        if slots.max() >= self._shard.rows or (slots[1:] == slots[:-1]).any():
            raise MisplacedRowsError.doubled(self._shard.rows)
        return MemoryPart(table, order, slots)

    def _row_sizes(self, window: int) -> Ints:
        """The bytes of a window's rows in their final order. The window stays on scratch."""
        if not (parts := Handover[Part](self.buffer.on_scratch(window))):
            return np.zeros(0, np.int64)
        whole = self._sorted(parts)
        return row_bytes(whole.table, whole.rows)

    def exceeds(self, row_group_rows: int, size: int) -> bool:
        """Whether any row group of this many rows would have more than `size` bytes.

        The histogram mostly rules that out. Otherwise every window is read and sorted to find the exact answer.
        """
        if self._histogram.most_bytes(row_group_rows) <= size:
            return False
        row_group_bytes = np.zeros(-(-self._shard.rows // row_group_rows), np.int64)
        rows_before = 0
        for window in range(self._count):
            if len(sizes := self._row_sizes(window)):
                # The window may begin within a row group.
                starts = np.union1d(0, np.arange(-rows_before % row_group_rows, len(sizes), row_group_rows))
                row_group_bytes[(rows_before + starts) // row_group_rows] += np.add.reduceat(sizes, starts)
                rows_before += len(sizes)
            del sizes
        return bool(row_group_bytes.max() > size)

    def row_groups(self, row_group_rows: int) -> Iterator[RowGroup]:
        for window in range(self._count):
            if parts := self.buffer.release(window):
                yield from self._row_groups_of_window(window, parts, row_group_rows)

    def _row_groups_of_window(self, window: int, parts: Handover[Part], row_group_rows: int) -> Iterator[RowGroup]:
        """The window's whole row groups. Its last rows, which do not fill one, move on to the next window."""
        whole = self._sorted(parts)
        assert whole.rows is not None
        count = len(whole.slots)
        written = count if window == self._count - 1 else count - count % row_group_rows
        later_slots = whole.slots[written:].copy()
        # Nothing is sorted in advance. A slice of that, waiting in the writer, would keep the whole window alive.
        rows = Reordered.of(Handover(whole.table.columns), whole.rows, self._output, no_room)
        del whole
        if later := len(later_slots):
            routes = Routes(np.arange(later, dtype=np.uint32), np.full(later, window + 1), later_slots)
            self.buffer.spill(Handover([RoutedRows(rows.table(written, count, self.buffer.schema), routes)]))
        return row_groups_of(rows, written, row_group_rows)


def order_in_windows(
    buffer: SpillBuffer, shard: Shard, output: pa.Schema, row_group_rows: int | None, threads: int
) -> OrderedShard:
    """Take a complete shard, whose rows are all on scratch, out of the buffer, and shuffle it.

    `row_group_rows` is the config's number of rows in a row group, if it has one. The writer has `threads` threads.
    """
    parts = buffer.release(shard.index)
    histogram = _Histogram(shard)
    for part in in_memory(Handover(parts), buffer.schema):  # The copy of the list is emptied, and `parts` stays.
        histogram.add(part)
        del part
    if (arrived := int(histogram.rows.sum())) != shard.rows:
        raise MisplacedRowsError.miscounted(shard.rows, arrived)

    row_group_bytes = (
        histogram.most_bytes(row_group_rows) if row_group_rows else max(budget.ROW_GROUP, histogram.largest_row)
    )
    available = (buffer.gauge.free() - budget.writer_needs(row_group_bytes, threads)) * budget.WINDOW_SHARE
    enough = max(_AMPLE_WINDOW, budget.best_window(histogram.costs.sum()))
    windows = _Windows(buffer, shard, output, histogram, size=max(row_group_bytes, int(min(enough, available))))
    windows.fill(parts)
    buffer.spilled += windows.buffer.spilled

    total_bytes = int(histogram.bytes.sum())
    row_group_rows = row_group_rows or choose_row_group_rows(
        shard.rows, total_bytes, histogram.largest_row, windows.exceeds
    )
    return OrderedShard(row_group_rows, windows.row_groups(row_group_rows))
