"""Measuring how much memory rows take once decoded, so that jobs can cut their work to fit a budget.

The measure depends on the values alone, and not on how they are chunked.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from shardmix.columns import types
from shardmix.columns.convert import unnest
from shardmix.plan.keyed import Ints
from shardmix.plan.streams import edges_of

STRING_OVERHEAD = 24  # an offset in Arrow and a view in polars
_OFFSET_BITS = 64  # of each list


def _string_lengths(array: pa.Array) -> Ints:
    """Return the length in bytes of each text or binary value, read straight from its offsets or views."""
    start, stop = array.offset, array.offset + len(array)
    if is_.is_string_view(array.type) or is_.is_binary_view(array.type):
        return np.frombuffer(array.buffers()[1], "i4")[4 * start : 4 * stop : 4].astype(np.int64)
    large = array.type in (pa.large_string(), pa.large_binary())
    return np.diff(np.frombuffer(array.buffers()[1], "i8" if large else "i4")[start : stop + 1]).astype(np.int64)


def _bits(array: pa.Array) -> Any:
    """Return the size of each element in bits: one number if the type makes all alike, and else an array."""
    kind = array.type
    if is_.is_null(kind) or not len(array):
        return 0
    if types.is_extension(kind):
        return _bits(array.storage)
    if is_.is_dictionary(kind):
        return np.broadcast_to(_bits(array.dictionary), len(array.dictionary) or 1)[array.indices.fill_null(0)]
    if types.is_text(kind) or types.is_bytes(kind):
        return 8 * (_string_lengths(array) + STRING_OVERHEAD)
    if is_.is_struct(kind):
        return sum(_bits(array.field(index)) for index in range(kind.num_fields))
    if not kind.num_fields:
        return kind.bit_width
    offsets, values = unnest(array)
    inner = _bits(values)
    if isinstance(inner, int):
        return _OFFSET_BITS + np.diff(offsets).astype(np.int64) * inner
    return _OFFSET_BITS + np.diff(edges_of(inner)[offsets])


def _column_bits(column: pa.ChunkedArray) -> Any:
    """Return what `_bits` does, for all chunks of a column."""
    kind = column.type
    if types.is_jagged(kind) and is_.is_primitive(kind.value_type) and len(column) and not column.null_count:
        # The common case takes one call, however many chunks there are.
        return _OFFSET_BITS + pc.list_value_length(column).to_numpy().astype(np.int64) * kind.value_type.bit_width
    chunks = [chunk for chunk in column.chunks if len(chunk)]
    parts = [_bits(chunk) for chunk in chunks]
    if not parts:
        return 0
    if len(parts) == 1 or all(isinstance(part, int) for part in parts):
        return parts[0]
    return np.concatenate([np.broadcast_to(part, len(chunk)) for part, chunk in zip(parts, chunks, strict=True)])


def row_bytes(table: pa.Table, rows: Ints | None = None) -> Ints:
    """Return the size in bytes of each of the `rows`, or of every row.

    Where the types make all rows alike, the result is a read-only view of one number.
    """
    bits = sum(map(_column_bits, table.columns))
    sizes = (bits + 7) // 8
    if isinstance(sizes, int):
        return np.broadcast_to(sizes, len(table if rows is None else rows))
    return np.asarray(sizes if rows is None else sizes[rows])


def runs_by_size(sizes: Ints, most: int) -> Iterator[tuple[int, int]]:
    """Cut rows with these `sizes` into runs [start, stop) of at most `most` bytes. A larger row is its own run."""
    if sizes.strides == (0,) and len(sizes):  # a view of one number, as `row_bytes` gives
        step = max(1, most // max(int(sizes[0]), 1))
        yield from ((start, min(start + step, len(sizes))) for start in range(0, len(sizes), step))
        return
    edges, start = edges_of(sizes), 0
    while start < len(sizes):
        stop = max(start + 1, int(edges.searchsorted(edges[start] + most, "right")) - 1)
        yield start, stop
        start = stop
