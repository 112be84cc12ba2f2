"""Reading sources and shards for the deep check, with pyarrow and in small tables."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
import pyarrow as pa

from shardmix import formats
from shardmix.columns.sizes import row_bytes, runs_by_size
from shardmix.model.sources import Source
from shardmix.plan.keyed import Ints
from shardmix.stages.verify.views import as_configured
from shardmix.storage import retries
from shardmix.units import MB

_TABLE_BYTES = 8 * MB


def stored_tables(source: Source, names: list[str], start: int, stop: int) -> Iterator[tuple[Ints, pa.Table]]:
    """Small tables from pyarrow, each with its rows' numbers."""
    stored = source.footer.schema.names
    columns = [name for name in stored if name in names] or stored[:1]

    def read(first: int) -> Iterator[list[pa.Table]]:
        return formats.reader(source).read(source, columns, first, stop, formats.no_room)

    for table in chain.from_iterable(retries.resume(source.path, read, start, stop)):
        for low, high in runs_by_size(row_bytes(table), _TABLE_BYTES):
            yield np.arange(start + low, start + high), table[low:high]
        start += len(table)


def source_tables(source: Source, names: list[str], start: int, stop: int) -> Iterator[tuple[Ints, pa.Table]]:
    """Like `stored_tables`, with the columns of Hive folders, and after `rename` and `cast`."""
    stored = source.stored
    stored_names = [name for name in stored.footer.schema.names if source.rename.get(name, name) in names]
    for numbers, table in stored_tables(stored, stored_names, start, stop):
        whole = _with_partitions(table, stored)
        yield numbers, as_configured(whole, source, names) if source.view else whole


def _with_partitions(table: pa.Table, source: Source) -> pa.Table:
    """Add the columns whose values are in the source's path, and not in the file."""
    for name in source.partitions.keys() - set(source.footer.schema.names):
        table = table.append_column(name, pa.array([source.partitions[name]] * len(table), pa.string()))
    return table
