"""How much memory rows take once decoded. The measure depends on the values alone, not on their chunking."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types as is_

from shardmix.columns import types
from shardmix.columns.convert import unnest
from shardmix.plan.keyed import Ints
from shardmix.plan.streams import edges_of

STRING_OVERHEAD = 24  # an offset in Arrow and a view in polars


def _string_lengths(array: pa.Array) -> Ints:
    start, stop = array.offset, array.offset + len(array)
    if is_.is_string_view(array.type) or is_.is_binary_view(array.type):
        return np.frombuffer(array.buffers()[1], "i4")[4 * start : 4 * stop : 4].astype(np.int64)
    large = array.type in (pa.large_string(), pa.large_binary())
    return np.diff(np.frombuffer(array.buffers()[1], "i8" if large else "i4")[start : stop + 1]).astype(np.int64)


def _bits(array: pa.Array) -> Any:
    """Bits of each element: one number if all are alike, else an array."""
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
    return 64 + (
        np.diff(offsets).astype(np.int64) * inner if isinstance(inner, int) else np.diff(edges_of(inner)[offsets])
    )


def row_bytes(table: pa.Table, rows: Ints | None = None) -> Ints:
    """The size of these rows, or of all. Where all are alike the result is a read-only view of one number."""
    bits: Any = 0
    for column in table.columns:
        parts = [(_bits(chunk), len(chunk)) for chunk in column.chunks if len(chunk)]
        if parts and all(isinstance(part, int) for part, _ in parts):
            bits = bits + parts[0][0]
        elif parts:
            bits = bits + (parts[0][0] if len(parts) == 1 else np.concatenate([np.broadcast_to(*p) for p in parts]))
    sizes = (bits + 7) // 8
    if isinstance(sizes, int):
        return np.broadcast_to(sizes, len(table if rows is None else rows))
    return np.asarray(sizes if rows is None else sizes[rows])


def runs_by_size(sizes: Ints, most: int) -> Iterator[tuple[int, int]]:
    """Runs [start, stop) of at most `most` bytes each, or of one row."""
    if sizes.strides == (0,) and len(sizes):
        step = max(1, most // max(int(sizes[0]), 1))
        yield from ((start, min(start + step, len(sizes))) for start in range(0, len(sizes), step))
        return
    edges, start = edges_of(sizes), 0
    while start < len(sizes):
        stop = max(start + 1, int(edges.searchsorted(edges[start] + most, "right")) - 1)
        yield start, stop
        start = stop
