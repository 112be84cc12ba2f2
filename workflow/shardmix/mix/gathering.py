"""Picking rows out of several tables."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from shardmix.arrow import types
from shardmix.plan.keyed import Ints
from shardmix.plan.streams import edges_of
from shardmix.units import MB

_SMALL, _JOINED = 2 * MB, 16 * MB


@dataclass
class Part:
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


class Picker:
    """Takes plain columns with polars, which is faster, and the others with pyarrow."""

    def __init__(self, table: pa.Table, output: pa.Schema) -> None:
        self._table = table
        self._plain = [index for index, field in enumerate(output) if types.is_plain(field)]
        # polars reads patterns into some column names, so it gets numbers instead.
        plain = table.select(self._plain).rename_columns([str(index) for index in self._plain])
        self._frame = pl.DataFrame(plain) if self._plain else None

    def frame(self, rows: Ints) -> pl.DataFrame:
        assert self._frame is not None
        return self._frame[pl.Series(rows.astype(np.uint32, copy=False))]

    def take(self, rows: Ints) -> pa.Table:
        taken = self.frame(rows).to_arrow(compat_level=pl.CompatLevel.oldest()).columns if self._plain else []
        columns = dict(zip(self._plain, taken, strict=True))
        return pa.Table.from_arrays(
            [
                columns[i] if i in columns else _take(self._table.column(i), rows)
                for i in range(self._table.num_columns)
            ],
            schema=self._table.schema,
        )


def _take(column: pa.ChunkedArray, rows: Ints) -> pa.Array:
    """pyarrow would first copy all chunks into one."""
    if column.num_chunks == 1:
        return column.chunk(0).take(rows)
    order = rows.argsort()
    rising = rows[order]
    edges = edges_of([len(chunk) for chunk in column.chunks])
    marks = rising.searchsorted(edges)
    found = [chunk.take(rising[marks[i] : marks[i + 1]] - edges[i]) for i, chunk in enumerate(column.chunks)]
    return pa.concat_arrays(found).take(order.argsort())
