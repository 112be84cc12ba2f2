"""Reading rows of a published shard, on a disk or in a bucket.

This reads with pyarrow, since polars' threads do not survive the fork that starts a DataLoader's worker.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from shardmix.errors import ShardmixError
from shardmix.storage import files, retries


def read(path: Path | str, rows: int, columns: Sequence[str] | None, start: int, stop: int) -> Iterator[pa.Table]:
    """Yield [start, stop) of a shard's `rows`, one row group at a time. After a server's passing fault it goes on."""
    if start >= stop:
        return
    if isinstance(path, Path):
        yield from _row_groups(path, path, rows, columns, start, stop)
        return

    def read_from(first: int) -> Iterator[list[pa.Table]]:
        with files.open_native(path) as file:
            yield from ([table] for table in _row_groups(path, file, rows, columns, first, stop))

    with _still_uploaded(path):
        yield from (table for (table,) in retries.resume(path, read_from, start, stop))


def schema(address: str) -> pa.Schema:
    def attempt() -> pa.Schema:
        with files.open_native(address) as file:
            return pq.read_schema(file)

    with _still_uploaded(address):
        return retries.call(address, attempt)


def _row_groups(
    path: Path | str, source: Path | pa.NativeFile, rows: int, columns: Sequence[str] | None, start: int, stop: int
) -> Iterator[pa.Table]:
    with pq.ParquetFile(source) as file:
        if file.metadata.num_rows != rows:
            raise ShardmixError(f"{path} does not have the {rows:,} rows of its manifest. Run `shardmix verify`.")
        group_start = 0
        for group in range(file.num_row_groups):
            group_stop = group_start + file.metadata.row_group(group).num_rows
            if group_start < stop and group_stop > start:
                wanted = slice(max(start - group_start, 0), stop - group_start)
                yield file.read_row_group(group, columns, use_threads=False)[wanted]
            group_start = group_stop


@contextmanager
def _still_uploaded(address: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, retries.SourceChangedError):
        raise ShardmixError(
            f"{address} was deleted or replaced. `shardmix pin` keeps a version in the bucket while it is in use."
        ) from None
