"""Picking rows out of several tables."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from shardmix.columns import types
from shardmix.columns.taking import take
from shardmix.formats import HasRoom
from shardmix.plan.keyed import Ints
from shardmix.plan.streams import edges_of
from shardmix.units import MB

_SMALL, _JOINED = 2 * MB, 16 * MB
_CHUNK = MB  # ordered rows in chunks this small fit into the holes that the unordered ones leave in the heap


@dataclass
class MemoryPart:
    """Rows of a table, and the slots that they fill."""

    table: pa.Table
    rows: Ints | None  # None for all, in order
    slots: Ints


def join(tables: Iterable[pa.Table]) -> pa.Table:
    """Concatenate tables. Small ones are copied together, since each chunk costs memory and time."""
    done: list[pa.Table] = []
    small: list[pa.Table] = []
    held = 0
    for table in tables:
        size = table.get_total_buffer_size()
        if small and (size >= _SMALL or held >= _JOINED):
            done.append(pa.concat_tables(small).combine_chunks())
            small, held = [], 0
        (small if size < _SMALL else done).append(table)
        held += size if size < _SMALL else 0
    return pa.concat_tables([*done, pa.concat_tables(small).combine_chunks()] if small else done)


class Reordered:
    """Rows `order` of some columns, to be fetched run by run.

    Scalars and simple lists are put in order at once, column by column, where there is room: a column that was just
    made contiguous is still in the processor's cache, which is three times as fast. The list of columns is emptied on
    the way, to free them. Other plain columns are picked by polars for each run, and the rest by pyarrow.
    """

    def __init__(
        self, columns: list[pa.ChunkedArray], order: Ints, output: pa.Schema, room: HasRoom, run_rows: int | None = None
    ) -> None:
        self._order, self._names = order.astype(np.uint32, copy=False), [str(index) for index in range(len(columns))]
        self._others: dict[str, pa.ChunkedArray] = {}
        self._ready: dict[str, pa.ChunkedArray] = {}
        waiting = {}
        for name, field in zip(self._names, output, strict=True):  # polars would read patterns into real names
            column = columns.pop(0)
            shared = types.is_text(column.type) or types.is_bytes(column.type)
            unpacked = 8 if getattr(column.type, "value_type", None) == pa.bool_() else 1
            copies = 2 * unpacked * max(1, len(order) // len(column))
            fits = not shared and not pa.types.is_map(column.type) and room(copies * column.nbytes)
            if fits and column.num_chunks > 1:
                column = pa.chunked_array([column.combine_chunks()])
            if not types.is_plain(field):
                self._others[name] = column
            elif fits and _is_simple_list(column.chunk(0)):
                self._ready[name] = _take_as_bytes(column.chunk(0), self._order, run_rows or len(order))
            elif fits and pa.types.is_primitive(column.type):
                self._ready[name] = pc.take(column, pa.array(self._order), boundscheck=False)
            else:
                waiting[name] = _series(name, column)
        self._waiting = pl.DataFrame(waiting)

    @cached_property
    def _ready_frame(self) -> pl.DataFrame:
        return pl.DataFrame([_series(name, column) for name, column in self._ready.items()])

    def _picked(self, start: int, stop: int) -> pl.DataFrame:
        return self._waiting[pl.Series(self._order[start:stop])] if self._waiting.width else self._waiting

    def frame(self, start: int, stop: int) -> pl.DataFrame:
        """The plain columns, named by their positions."""
        found = self._ready_frame[start:stop].to_dict() | self._picked(start, stop).to_dict()
        return pl.DataFrame([found[name] for name in self._names if name in found])

    def table(self, start: int, stop: int, schema: pa.Schema) -> pa.Table:
        picked = self._picked(start, stop).to_arrow(compat_level=pl.CompatLevel.oldest())
        found = dict(zip(picked.column_names, picked.columns, strict=True))
        found |= {name: column[start:stop] for name, column in self._ready.items()}
        found |= {name: _take(column, self._order[start:stop]) for name, column in self._others.items()}
        return pa.Table.from_arrays([found[name] for name in self._names], schema=schema)


def _series(name: str, column: pa.Array | pa.ChunkedArray) -> pl.Series:
    return cast(pl.DataFrame, pl.from_arrow(pa.table({name: column}), rechunk=False)).to_series()


def _is_simple_list(array: pa.Array) -> bool:
    """A list of numbers or of booleans, without nulls."""
    if not types.is_jagged(array.type) or array.null_count or array.values.null_count or not len(array.values):
        return False
    return types.is_number(array.type.value_type) or array.type.value_type == pa.bool_()


def _take_as_bytes(array: pa.Array, rows: Ints, step: int) -> pa.ChunkedArray:
    """pyarrow copies a string in one move, but a list value by value. Each chunk has a multiple of `step` rows."""
    values, bits = array.values, array.type.value_type == pa.bool_()
    width, data = max(1, values.type.bit_width // 8), values.buffers()[1]
    if bits:
        data = pa.py_buffer(np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little"))
    offsets = pa.py_buffer((array.offsets.to_numpy() + values.offset) * width)
    strings = pa.Array.from_buffers(pa.large_binary(), len(array), [None, offsets, data])
    step *= max(1, _CHUNK * len(array) // (data.size * step))
    chunks = []
    for start in range(0, len(rows), step):
        taken = strings.take(rows[start : start + step])
        ends = np.frombuffer(taken.buffers()[1], np.int64, len(taken) + 1) // width
        data = taken.buffers()[2] or pa.py_buffer(b"")
        if bits:
            data = pa.py_buffer(np.packbits(np.frombuffer(data, np.uint8), bitorder="little"))
        flat = pa.Array.from_buffers(values.type, int(ends[-1]), [None, data])
        chunks.append(pa.LargeListArray.from_arrays(ends, flat, type=array.type))
    return pa.chunked_array(chunks, array.type)


def _take(column: pa.ChunkedArray, rows: Ints) -> pa.Array:
    """pyarrow would first copy all chunks into one."""
    if column.num_chunks == 1:
        return take(column.chunk(0), rows)
    order = rows.argsort()
    rising = rows[order]
    edges = edges_of([len(chunk) for chunk in column.chunks])
    marks = rising.searchsorted(edges)
    found = [take(chunk, rising[marks[i] : marks[i + 1]] - edges[i]) for i, chunk in enumerate(column.chunks)]
    return take(pa.concat_arrays(found), order.argsort())
