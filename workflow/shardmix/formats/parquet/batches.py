"""Reading some columns of a finished shard in small batches."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from shardmix.formats.parquet.footer import column_sizes, leaf_layout
from shardmix.units import MB

_BATCH_BYTES = 8 * MB
_MOST_ROWS = 1 << 16


def batches(path: Path, columns: Sequence[str], added_row_bytes: int) -> Iterator[pa.RecordBatch]:
    """All rows, in batches that stay small when the caller makes `added_row_bytes` more of each row.

    Where batches end depends only on the file and the arguments, so sums over them are reproducible.
    """
    with path.open("rb") as opened, pq.ParquetFile(opened, buffer_size=1 << 16, pre_buffer=False) as file:
        # Columns are chosen by number, since pyarrow takes a dot in a name for the way into a struct.
        leaves = dict(zip(file.schema_arrow.names, leaf_layout(file.schema_arrow), strict=True))
        chosen = [leaves[name] for name in columns]
        numbers = [leaf.number for column in chosen for leaf in column]
        for group in range(file.num_row_groups):
            decoded, _ = column_sizes(file.metadata, [group], chosen)
            row_bytes = sum(decoded) // max(1, file.metadata.row_group(group).num_rows) + added_row_bytes
            rows = max(1, min(_MOST_ROWS, _BATCH_BYTES // row_bytes))
            yield from file.reader.iter_batches(rows, [group], numbers, use_threads=False)
