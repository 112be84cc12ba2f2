"""Putting the rows of some columns into another order. This moves every value, so it decides the speed of a job.

Each column goes one of three ways:

- Numbers, and lists of numbers, are sorted at once if there is room. A column that was just made contiguous is still in
  the processor's cache, which makes that three times as fast.
- Other columns that polars handles exactly stay as they are, and polars picks their rows when they are asked for.
- pyarrow does the same for the rest.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import cast

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from shardmix.columns import types
from shardmix.columns.taking import take
from shardmix.formats import HasRoom
from shardmix.memory.handover import Handover
from shardmix.plan.keyed import Ints
from shardmix.plan.streams import edges_of
from shardmix.units import MB

_SORTED_PIECE = MB  # Pieces this small fit into the holes that the unsorted columns leave in the heap.
_VIEW = np.dtype("V16")  # how Arrow points at a string
_MOST_VIEWED = 1 << 31  # bytes in one buffer


@dataclass
class Reordered:
    """Rows `order` of some columns, to be fetched range by range.

    The columns go by their positions as text, since polars would read patterns into their real names.
    """

    order: Ints
    names: list[str]
    sorted: dict[str, pa.ChunkedArray] = field(default_factory=dict)
    for_polars: dict[str, pl.Series] = field(default_factory=dict)
    for_pyarrow: dict[str, pa.ChunkedArray] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        columns: Handover[pa.ChunkedArray],
        order: Ints,
        output: pa.Schema,
        has_room: HasRoom,
        range_rows: int | None = None,
    ) -> "Reordered":
        """`output` has the columns' types in a shard. If ranges of `range_rows` will be fetched, none needs a copy."""
        result = cls(order.astype(np.uint32, copy=False), [str(index) for index in range(len(columns))])
        for name, shard_field in zip(result.names, output, strict=True):
            column = columns.pop(0)
            can_sort = _has_room_to_sort(column, len(order), has_room)
            if can_sort and column.num_chunks > 1:
                column = pa.chunked_array([column.combine_chunks()])
            if not types.is_plain(shard_field):
                result.for_pyarrow[name] = column
            elif can_sort and _is_simple_list(column.chunk(0)):
                result.sorted[name] = _take_lists(column.chunk(0), result.order, range_rows or len(order))
            elif can_sort and pa.types.is_primitive(column.type):
                result.sorted[name] = pc.take(column, pa.array(result.order), boundscheck=False)
            else:
                result.for_polars[name] = _series(name, column)
        return result

    def frame(self, start: int, stop: int) -> pl.DataFrame:
        """Rows [start, stop) of the columns that polars handles, which are named by their positions."""
        found = self._sorted_frame[start:stop].to_dict() | self._picked_by_polars(start, stop).to_dict()
        return pl.DataFrame([found[name] for name in self.names if name in found])

    def table(self, start: int, stop: int, schema: pa.Schema) -> pa.Table:
        """Rows [start, stop) of all columns. `schema` is the one that they came with."""
        picked = self._picked_by_polars(start, stop).to_arrow(compat_level=pl.CompatLevel.oldest())
        found = dict(zip(picked.column_names, picked.columns, strict=True))
        found |= {name: column[start:stop] for name, column in self.sorted.items()}
        found |= {name: _take_from_chunks(column, self.order[start:stop]) for name, column in self.for_pyarrow.items()}
        return pa.Table.from_arrays([found[name] for name in self.names], schema=schema)

    @cached_property
    def _sorted_frame(self) -> pl.DataFrame:
        return pl.DataFrame([_series(name, column) for name, column in self.sorted.items()])

    @cached_property
    def _unsorted_frame(self) -> pl.DataFrame:
        return pl.DataFrame(self.for_polars)

    def _picked_by_polars(self, start: int, stop: int) -> pl.DataFrame:
        return self._unsorted_frame[pl.Series(self.order[start:stop])] if self.for_polars else self._unsorted_frame


def _has_room_to_sort(column: pa.ChunkedArray, rows: int, has_room: HasRoom) -> bool:
    """Whether a contiguous copy of the column and a sorted one with this many rows both fit."""
    # polars picks strings without copying their bytes, so sorting those first would gain nothing.
    if types.is_text(column.type) or types.is_bytes(column.type) or pa.types.is_map(column.type):
        return False
    unpacking = 8 if getattr(column.type, "value_type", None) == pa.bool_() else 1
    repeats = max(1, rows // len(column))
    views = 3 * _VIEW.itemsize * max(rows, len(column)) if types.is_jagged(column.type) else 0
    return has_room(2 * unpacking * repeats * column.nbytes + views)


def _series(name: str, column: pa.Array | pa.ChunkedArray) -> pl.Series:
    """The column in polars, without a copy."""
    return cast(pl.DataFrame, pl.from_arrow(pa.table({name: column}), rechunk=False)).to_series()


def _is_simple_list(array: pa.Array) -> bool:
    """Whether it is a list of numbers or of booleans, without nulls, whose bytes can be viewed."""
    if not types.is_jagged(array.type) or array.null_count or array.values.null_count or not len(array.values):
        return False
    if not (types.is_number(array.type.value_type) or array.type.value_type == pa.bool_()):
        return False
    return bool((array.values.offset + len(array.values)) * _value_bytes(array.type) < _MOST_VIEWED)


def _take_lists(lists: pa.Array, rows: Ints, range_rows: int) -> pa.ChunkedArray:
    """Take rows of a simple list. The result's pieces each have a multiple of `range_rows` rows.

    pyarrow copies a string in one move, but a list value by value. So each list is seen as a string of its bytes. Only
    views of those are sorted, from which pyarrow knows the result's size, and copies the bytes once.
    """
    strings = _as_strings(lists)
    step = range_rows * max(1, _SORTED_PIECE * len(lists) // (strings.buffers()[2].size * range_rows))
    _, views, *data = strings.cast(pa.binary_view()).buffers()
    in_order = np.frombuffer(views, _VIEW, len(lists)).take(rows)
    taken = pa.Array.from_buffers(pa.binary_view(), len(rows), [None, pa.py_buffer(in_order), *data])
    starts = range(0, len(rows), step)
    pieces = [_as_lists(taken[start : start + step].cast(pa.large_binary()), lists.type) for start in starts]
    return pa.chunked_array(pieces, lists.type)


def _as_strings(lists: pa.Array) -> pa.Array:
    """The bytes of each list. Booleans are unpacked to a byte each, and other values are not copied."""
    values = lists.values
    data = values.buffers()[1]
    if values.type == pa.bool_():
        data = pa.py_buffer(np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little"))
    offsets = pa.py_buffer((lists.offsets.to_numpy() + values.offset) * _value_bytes(lists.type))
    return pa.Array.from_buffers(pa.large_binary(), len(lists), [None, offsets, data])


def _as_lists(strings: pa.Array, kind: pa.DataType) -> pa.Array:
    """The inverse of `_as_strings`, for strings that start at the beginning of their buffers."""
    offsets = np.frombuffer(strings.buffers()[1], np.int64, len(strings) + 1) // _value_bytes(kind)
    data = strings.buffers()[2] or pa.py_buffer(b"")
    if kind.value_type == pa.bool_():
        data = pa.py_buffer(np.packbits(np.frombuffer(data, np.uint8), bitorder="little"))
    values = pa.Array.from_buffers(kind.value_type, int(offsets[-1]), [None, data])
    return pa.LargeListArray.from_arrays(offsets, values, type=kind)


def _value_bytes(kind: pa.DataType) -> int:
    return max(1, int(kind.value_type.bit_width) // 8)


def _take_from_chunks(column: pa.ChunkedArray, rows: Ints) -> pa.Array:
    """Take rows from each of a column's chunks in turn. pyarrow would first copy all chunks into one."""
    if column.num_chunks == 1:
        return take(column.chunk(0), rows)
    order = rows.argsort()
    rising = rows[order]
    chunk_edges = edges_of([len(chunk) for chunk in column.chunks])
    bounds = rising.searchsorted(chunk_edges)  # Chunk i has rising[bounds[i]:bounds[i + 1]].
    found = [take(chunk, rising[bounds[i] : bounds[i + 1]] - chunk_edges[i]) for i, chunk in enumerate(column.chunks)]
    return take(pa.concat_arrays(found), order.argsort())
