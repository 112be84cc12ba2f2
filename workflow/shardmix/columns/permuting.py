"""Taking rows of a table with many lists of numbers, where the lists of a row mostly have equal lengths."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmix.columns import taking, types
from shardmix.plan.keyed import Ints


class _Moves(NamedTuple):
    offsets: pa.Array  # of the taken lists
    sources: pa.Array  # where each of their values comes from


def take_rows(table: pa.Table, rows: Ints) -> pa.Table:
    """No row may be taken twice. pyarrow would work out for each column anew where the lists' values go."""
    known: dict[bytes, _Moves] = {}

    def take(column: pa.ChunkedArray) -> pa.Array:
        array = column.combine_chunks()
        if not types.is_jagged(array.type) or array.null_count or not pa.types.is_primitive(array.type.value_type):
            return taking.take(array, rows)
        offsets = array.offsets.to_numpy()
        if (key := offsets.tobytes()) not in known:
            lengths = np.diff(offsets)[rows]
            edges = np.append(0, lengths.cumsum()).astype(offsets.dtype)
            sources = (offsets[rows] - edges[:-1]).repeat(lengths) + np.arange(edges[-1], dtype=offsets.dtype)
            known[key] = _Moves(pa.array(edges), pa.array(sources))
        values = pc.take(array.values, known[key].sources, boundscheck=False)
        return type(array).from_arrays(known[key].offsets, values, array.type)

    return pa.Table.from_arrays(list(map(take, table.columns)), schema=table.schema)
