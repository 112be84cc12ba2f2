"""Reading Parquet: with polars where a chunk fits and its types are plain, else with pyarrow in small steps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import pyarrow as pa

from shardmix.columns import types
from shardmix.formats.parquet import int96
from shardmix.formats.parquet.footer import column_sizes, int96_leaves, leaf_layout, open_file, read_footer
from shardmix.formats.protocol import HasRoom, Reader
from shardmix.memory.handover import Handover
from shardmix.model.sources import Footer, Source, overlapping
from shardmix.storage import file_names, files
from shardmix.units import MB

_COLUMN_BYTES = 16 * MB
_SLICE_BYTES = 40 * MB
_STEP_BYTES = 4 * MB


@dataclass(frozen=True)
class _File:
    metadata: Any
    edges: list[int]
    leaves: dict[str, list[Any]]
    int96_columns: set[str]
    plain: set[str]  # the columns that polars may read


_inspected: dict[tuple[str, str], _File] = {}  # the last file, whose chunks are often read one after another


def _inspect(source: Source) -> _File:
    if known := _inspected.get((source.path, source.fingerprint)):
        return known
    with open_file(source) as file:
        metadata, schema = file.metadata, file.schema_arrow
    edges = list(accumulate((metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)), initial=0))
    leaves = dict(zip(schema.names, leaf_layout(schema), strict=True))
    int96_columns = set(int96_leaves(metadata, schema))
    plain = {field.name for field in schema if types.is_plain(field)} - int96_columns
    has_text_path = file_names.as_text(source.path) == source.path  # polars opens no other
    usable = metadata.num_rows == edges[-1] and not source.remote and has_text_path
    _inspected.clear()
    known = _inspected[source.path, source.fingerprint] = _File(
        metadata, edges, leaves, int96_columns, plain if usable else set()
    )
    return known


def _is_flat(file: _File, columns: Sequence[str]) -> bool:
    """Whether all rows have one known size. A small file of them is read in less time than polars takes to start."""
    return all(bits is not None and not depth for name in columns for _, bits, depth in file.leaves[name])


class ParquetReader(Reader):
    def describe(self, source: Source) -> Footer:
        return read_footer(source)

    def read(
        self, source: Source, columns: Sequence[str], start: int, stop: int, room: HasRoom
    ) -> Iterator[Handover[pa.Table]]:
        file = _inspect(source)
        edges = source.footer.edges
        # A small file of flat rows is read in less time than polars takes to start.
        is_tiny = _is_flat(file, columns) and sum(source.footer.memory) < MB
        worth_polars = file.plain.issuperset(columns) and not is_tiny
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
    """The rows, or nothing if they do not fit or polars cannot decode them.

    Columns are decoded a few at a time and copied out in slices. polars' own buffers are half as large again as
    their values, and a slice that owns its memory can be freed or spilled without the rest.
    """
    memory, disk = column_sizes(file.metadata, groups, [file.leaves[name] for name in columns])
    kept = sum(memory) * (stop - start) // (file.edges[groups.stop] - file.edges[groups.start])
    if not room(kept + 2 * max(size + stored for size, stored in zip(memory, disk, strict=True))):
        return []
    import polars as pl

    batches: dict[int, list[int]] = {}
    positions = {name: index for index, name in enumerate(file.leaves)}
    for name, before in zip(columns, accumulate(memory, initial=0), strict=False):
        batches.setdefault(before // _COLUMN_BYTES, []).append(positions[name])
    step = -(-(stop - start) // (1 + kept // _SLICE_BYTES))
    slices: list[list[pa.ChunkedArray]] = [[] for _ in range(start, stop, step)]
    scan = pl.scan_parquet(files.local_path(source.path), glob=False, hive_partitioning=False).slice(
        start, stop - start
    )
    try:
        for batch in batches.values():
            for column in scan.select(pl.nth(batch)).collect().to_arrow(compat_level=pl.CompatLevel.newest()).columns:
                for index, own in enumerate(slices):
                    own.append(pa.concat_arrays(column.slice(index * step, step).chunks))
            del column
            if not room(0):
                return []
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
        return []  # pyarrow then meets the same fault, and its error tells the storage from the content
    return [pa.Table.from_arrays(own, names=list(columns)) for own in slices]


def _with_pyarrow(
    source: Source, file: _File, groups: range, columns: Sequence[str], start: int, stop: int
) -> Iterator[pa.Table]:
    indices = [leaf[0] for name in columns for leaf in file.leaves[name]]
    in_nanoseconds = any("timestamp[ns" in str(source.footer.schema.field(name).type) for name in file.int96_columns)
    with open_file(source, file.metadata, "ns" if in_nanoseconds else "us") as opened:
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
