"""The reader of a transformed source, whose rows lie in several Parquet files in the cache."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

import pyarrow as pa

from shardmix.formats.parquet.reader import ParquetReader
from shardmix.formats.protocol import HasRoom, Reader
from shardmix.memory.handover import Handover
from shardmix.model.sources import Footer, ResultFile, Source, overlapping


class TransformedReader(Reader):
    def describe(self, source: Source) -> Footer:
        return source.footer

    def read(
        self, source: Source, columns: Sequence[str], start: int, stop: int, room: HasRoom
    ) -> Iterator[Handover[pa.Table]]:
        assert source.transformed
        files = source.transformed.files
        edges = list(accumulate((file.table.footer.rows for file in files), initial=0))
        for index in overlapping(edges, start, stop):
            first, end = edges[index], edges[index + 1]
            yield from _read(files[index], columns, max(start, first) - first, min(stop, end) - first, room)


def _read(
    file: ResultFile, columns: Sequence[str], start: int, stop: int, room: HasRoom
) -> Iterator[Handover[pa.Table]]:
    """Rows of one file. A column that only other batches of the source gave is null."""
    names = file.table.footer.schema.names
    stored = [name for name in columns if name in names]

    def completed(table: pa.Table) -> pa.Table:
        if len(stored) == len(columns):
            return table
        return pa.table({name: table[name] if name in stored else pa.nulls(len(table)) for name in columns})

    try:
        for tables in ParquetReader().read(file.table, stored or names[:1], start, stop, room):
            file.cached.check()
            yield Handover(map(completed, tables.drain()))
    except (OSError, pa.ArrowException):
        file.cached.check()  # Damage in the cache must not be blamed on the source.
        raise
