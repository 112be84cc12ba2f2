"""A lazy polars scan of uploaded shards.

polars' own clients would look for other logins and endpoints than the rest of shardmix, and know fewer schemes.
"""

from collections.abc import Iterator, Sequence

import polars as pl
from polars.io.plugins import register_io_source

from shardmix.api import shard_rows


def scan(addresses: Sequence[str], rows: Sequence[int], schema_from: str) -> pl.LazyFrame:
    """The shards have these numbers of `rows`. Only the columns that a query uses are fetched."""

    def frames(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _batch_size: int | None
    ) -> Iterator[pl.DataFrame]:
        left = sum(rows) if limit is None else limit  # polars' limit counts the rows before the predicate.
        for address, count in zip(addresses, rows, strict=True):
            for table in shard_rows.read(address, count, columns, 0, min(count, left)):
                frame = pl.DataFrame(table if columns is None else table.select(columns))
                left -= len(table)
                yield frame if predicate is None else frame.filter(predicate)

    return register_io_source(frames, schema=pl.DataFrame(shard_rows.schema(schema_from).empty_table()).schema)
