"""The reader of Parquet, which has two ways to decode a chunk.

polars is the faster, but decodes whole row groups, and is trusted only with plain types. Where the chunk does not fit
into memory, or has other types, pyarrow decodes it in small steps.
"""

import math
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from shardmix.columns import types
from shardmix.formats.parquet import int96
from shardmix.formats.parquet.footer import Leaf, column_sizes, int96_leaves, leaf_layout, open_file, read_footer
from shardmix.formats.protocol import HasRoom, Reader
from shardmix.memory.handover import Handover
from shardmix.model.sources import Footer, Source, overlapping
from shardmix.storage import file_names, files, remote_file
from shardmix.units import MB

_COLUMN_BYTES = 16 * MB  # of the columns that polars decodes together
_SLICE_BYTES = 40 * MB  # of a table that is made of polars' result
_STEP_BYTES = 4 * MB  # of a table that pyarrow decodes


@dataclass(frozen=True)
class _File:
    """What reading needs to know of a file, beyond the source's footer."""

    metadata: pq.FileMetaData
    edges: list[int]  # the first row of each row group, and then the number of rows
    leaves: dict[str, list[Leaf]]  # by column
    int96_columns: set[str]
    polars_columns: set[str]  # those that polars may read


# Each thread's last file by its path and fingerprint, since its chunks are often read one after another.
_last = threading.local()


def _inspect(source: Source) -> _File:
    key = source.path, source.fingerprint
    inspected: dict[tuple[str, str], _File] = getattr(_last, "inspected", {})
    if known := inspected.get(key):
        return known
    with open_file(source) as opened:
        metadata, schema = opened.metadata, opened.schema_arrow
    group_rows = (metadata.row_group(index).num_rows for index in range(metadata.num_row_groups))
    edges = list(accumulate(group_rows, initial=0))
    leaves = dict(zip(schema.names, leaf_layout(schema), strict=True))
    int96_columns = set(int96_leaves(metadata, schema))
    plain_columns = {field.name for field in schema if types.is_plain(field)} - int96_columns
    # polars needs a local path that is valid text, and trusts a row count that some writers leave at 0.
    has_text_path = file_names.as_text(source.path) == source.path
    suits_polars = has_text_path and metadata.num_rows == edges[-1]
    file = _File(metadata, edges, leaves, int96_columns, plain_columns if suits_polars else set())
    _last.inspected = {key: file}
    return file


def _is_flat(file: _File, columns: Sequence[str]) -> bool:
    """Whether these columns hold neither strings nor nested values, so that all rows have one known size."""
    return all(leaf.bits is not None and not leaf.depth for name in columns for leaf in file.leaves[name])


class ParquetReader(Reader):
    def describe(self, source: Source) -> Footer:
        return read_footer(source)

    def read(
        self, source: Source, columns: Sequence[str], start: int, stop: int, room: HasRoom
    ) -> Iterator[Handover[pa.Table]]:
        file = _inspect(source)
        if source.remote:
            yield from (Handover([table]) for table in _from_server(source, file, columns, start, stop, room))
            return
        edges = source.footer.edges
        # A small file of flat rows is read in less time than polars takes to start.
        is_tiny = _is_flat(file, columns) and sum(source.footer.memory) < MB
        worth_polars = file.polars_columns.issuperset(columns) and not is_tiny
        for chunk in source.footer.chunks_with(start, stop):
            low, high = max(start, edges[chunk]), min(stop, edges[chunk + 1])
            groups = overlapping(file.edges, low, high)
            if worth_polars and (tables := Handover(_with_polars(source, file, groups, columns, low, high, room))):
                yield tables
            else:
                for table in _with_pyarrow(source, file, groups, columns, low, high):
                    yield Handover([table])


def _with_polars(
    source: Source, file: _File, groups: range, columns: Sequence[str], start: int, stop: int, room: HasRoom
) -> list[pa.Table]:
    """Rows [start, stop), which lie in the row `groups`, or no tables if they do not fit or polars fails on them.

    Columns are decoded a few at a time and copied out in slices. polars' own buffers are half as large again as their
    values, and a slice that owns its memory can be freed or spilled without the rest.
    """
    memory, disk = column_sizes(file.metadata, groups, [file.leaves[name] for name in columns])
    kept = sum(memory) * (stop - start) // (file.edges[groups.stop] - file.edges[groups.start])
    largest_column = max(decoded + stored for decoded, stored in zip(memory, disk, strict=True))
    if not room(kept + 2 * largest_column):
        return []
    import polars as pl

    step = math.ceil((stop - start) / (1 + kept // _SLICE_BYTES))  # the rows of a slice
    slices: list[list[pa.ChunkedArray]] = [[] for _ in range(start, stop, step)]
    scan = pl.scan_parquet(files.local_path(source.path), glob=False, hive_partitioning=False).slice(
        start, stop - start
    )
    try:
        for batch in _column_batches(file, columns, memory):
            for column in scan.select(pl.nth(batch)).collect().to_arrow(compat_level=pl.CompatLevel.newest()).columns:
                for index, slice_columns in enumerate(slices):
                    slice_columns.append(pa.concat_arrays(column.slice(index * step, step).chunks))
            del column
            if not room(0):
                return []
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
        return []  # pyarrow then meets the same fault, and its error tells the storage from the content
    return [pa.Table.from_arrays(slice_columns, names=list(columns)) for slice_columns in slices]


def _column_batches(file: _File, columns: Sequence[str], sizes: list[int]) -> list[list[int]]:
    """The columns' positions in the file, in runs of about `_COLUMN_BYTES`. `sizes` are their decoded bytes."""
    positions = {name: index for index, name in enumerate(file.leaves)}
    batches: dict[int, list[int]] = {}
    for name, bytes_before in zip(columns, accumulate(sizes, initial=0), strict=False):
        batches.setdefault(bytes_before // _COLUMN_BYTES, []).append(positions[name])
    return list(batches.values())


def _from_server(
    source: Source, file: _File, columns: Sequence[str], start: int, stop: int, room: HasRoom
) -> Iterator[pa.Table]:
    """Rows [start, stop) of a remote file, whose next row groups are fetched while one is decoded."""
    numbers = [leaf.number for name in columns for leaf in file.leaves[name]]

    def places(group: int) -> list[range]:
        chunks = list(map(file.metadata.row_group(group).column, numbers))
        firsts = (min(filter(None, (each.dictionary_page_offset, each.data_page_offset)), default=0) for each in chunks)
        return [range(first, first + each.total_compressed_size) for first, each in zip(firsts, chunks, strict=True)]

    with files.open(source.path) as stream:
        groups = remote_file.prefetching(stream, overlapping(file.edges, start, stop), places, room)
        yield from _with_pyarrow(source, file, groups, columns, start, stop, pa.PythonFile(stream, "r"))


def _with_pyarrow(
    source: Source,
    file: _File,
    groups: Iterable[int],
    columns: Sequence[str],
    start: int,
    stop: int,
    stream: Any = None,
) -> Iterator[pa.Table]:
    """Rows [start, stop), which lie in the row `groups`, in tables of about `_STEP_BYTES`.

    pyarrow can start only at the top of a row group, so the rows before `start` are decoded and dropped.
    """
    indices = [leaf.number for name in columns for leaf in file.leaves[name]]
    in_nanoseconds = any("timestamp[ns" in str(source.footer.schema.field(name).type) for name in file.int96_columns)
    with open_file(source, file.metadata, "ns" if in_nanoseconds else "us", stream) as opened:
        for group in groups:
            position, step = file.edges[group], 4096 if _is_flat(file, columns) else 16
            for batch in opened.reader.iter_batches(step, [group], indices, use_threads=False):
                low, high = max(start - position, 0), min(stop - position, len(batch))
                position += len(batch)
                if low < high:
                    yield int96.mend(pa.Table.from_batches([batch[low:high]]), file.int96_columns)
                if position >= stop:
                    return
                # Footers can understate sizes by far, so the step follows the rows that really came.
                step = max(1, min(8 * step, 1 << 15, _STEP_BYTES * len(batch) // max(batch.nbytes, 1)))
                opened.reader.set_batch_size(step)
