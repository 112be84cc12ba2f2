"""Cutting a source's rows into the batches that a transform is given.

Readers decode in steps that depend on the free memory. A batch must not, so its edges follow the sizes of the rows'
values, and its columns are copied into buffers of their own.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from shardmix.columns import types
from shardmix.columns.sizes import row_bytes
from shardmix.formats import HasRoom
from shardmix.model.transforms import Part
from shardmix.stages import rows
from shardmix.units import MB

# A function can see the edges of its batches, so these are part of the stored format.
_BATCH_BYTES = 8 * MB
_BATCH_ROWS = 1 << 16


class Batch(NamedTuple):
    part: Part
    start: int
    stop: int
    table: pa.Table  # in the types of `types.in_transit`


def read(parts: Sequence[Part], room: HasRoom) -> Iterator[Batch]:
    """The batches of parts that follow each other in one source. A row group that they share is decoded once."""
    waiting = deque(parts)
    held: list[pa.Table] = []
    start, size = parts[0].start, 0  # of the rows that are held
    for decoded in rows.read(parts[0].source, types.in_transit(parts[0].schema), start, parts[-1].stop, room):
        sizes, used = row_bytes(decoded.table), 0
        while used < len(sizes):
            part, position = waiting[0], decoded.start + used
            last_stop = min(part.stop, start + _BATCH_ROWS)
            totals = size + sizes[used : used + last_stop - position].cumsum()
            # A row that is larger than a batch is one of its own.
            taken = max(int(totals.searchsorted(_BATCH_BYTES, "right")), 0 if held else 1)
            if taken:
                held.append(decoded.table.slice(used, taken))
                used, size = used + taken, int(totals[taken - 1])
            stop = position + taken
            if taken < len(totals) or stop == last_stop:
                table, held = contiguous(held), []
                yield Batch(part, start, stop, table)
                start, size = stop, 0
                if stop == part.stop:
                    waiting.popleft()
        del decoded


def contiguous(tables: Sequence[pa.Table]) -> pa.Table:
    """A copy of the rows of these tables, with one array for each column."""
    whole = pa.concat_tables(tables)
    return pa.Table.from_arrays([pa.concat_arrays(column.chunks) for column in whole.columns], schema=whole.schema)
