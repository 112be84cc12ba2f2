"""A lazy polars scan of uploaded shards.

polars' own clients would look for other logins and endpoints than the rest of shardmix, and know fewer schemes.
"""

from collections.abc import Iterator, Sequence

import polars as pl
from polars.io.plugins import register_io_source

from shardmix.api.shard_file import ShardFile


def scan(addresses: Sequence[str], rows: Sequence[int]) -> pl.LazyFrame:
    """The shards have these numbers of `rows`. Only the columns that a query uses are fetched."""

    def frames(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _batch_size: int | None
    ) -> Iterator[pl.DataFrame]:
        left = sum(rows) if limit is None else limit  # polars' limit counts the rows before the predicate.
        for address, count in zip(addresses, rows, strict=True):
            with ShardFile(address, count) as shard:
                for group in range(len(shard.group_rows) if left else 0):
                    table = shard.read(group, columns).slice(0, left)
                    frame = pl.DataFrame(table if columns is None else table.select(columns))
                    yield frame if predicate is None else frame.filter(predicate)
                    if not (left := left - len(table)):
                        return

    with ShardFile(addresses[0], rows[0]) as first:
        return register_io_source(frames, schema=pl.DataFrame(first.schema().empty_table()).schema)
