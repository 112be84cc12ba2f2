"""From a stream of tables to batches, with the tables read ahead in a thread."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

_AHEAD = 2  # tables, beside the one that is in use


def read_ahead(tables: Generator[pa.Table]) -> Generator[pa.Table]:
    """Arrow releases Python's lock while it waits and decodes, so the caller goes on meanwhile."""
    pool = ThreadPoolExecutor(1, "shardmix-read-ahead")
    try:
        coming = deque(pool.submit(next, tables, None) for _ in range(_AHEAD))
        while (table := coming.popleft().result()) is not None:
            coming.append(pool.submit(next, tables, None))
            yield table
    finally:
        pool.shutdown(cancel_futures=True)


def cut(tables: Iterator[pa.Table], sizes: Iterable[int]) -> Iterator[pa.Table]:
    """Yield consecutive rows of the tables, as many at a time as `sizes` says."""
    rest = pa.table({})
    for size in sizes:
        parts = []
        while size:
            rest = rest if len(rest) else next(tables)
            parts.append(rest.slice(0, size))
            size, rest = size - len(parts[-1]), rest.slice(len(parts[-1]))
        yield pa.concat_tables(parts)
