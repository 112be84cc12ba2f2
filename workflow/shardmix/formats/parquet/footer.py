"""Describing a Parquet file: its rows, sizes and categories, and what is wrong with it if it cannot be opened.

Nearly all of that is in the file's own footer. Only dictionaries and INT96 times need a look at the values.
"""

import itertools
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types as is_

from shardmix.columns import types
from shardmix.columns.convert import dictionaries
from shardmix.columns.sizes import STRING_OVERHEAD
from shardmix.errors import BadFileError, first_line
from shardmix.formats import messages
from shardmix.formats.chunks import CHUNK_BYTES
from shardmix.formats.parquet import int96
from shardmix.model.sources import Footer, Source
from shardmix.storage import files, retries
from shardmix.units import MB

_SAMPLED_GROUPS = 8
_MOST_CATEGORIES = 1 << 16
_SMALLEST_FILE = 32  # bytes


class Leaf(NamedTuple):
    """One of Parquet's own columns. A field of a nested type is stored in several."""

    number: int  # among all of the file's
    bits: int | None  # of one value, or None for strings, whose sizes vary
    depth: int  # the levels of nesting above it


def open_file(source: Source, metadata: Any = None, int96_unit: str = "us", file: Any = None) -> pq.ParquetFile:
    """Open a source with pyarrow. `metadata` from an earlier opening saves parsing the footer again.

    `file` is the source, if the caller has opened it already.
    """
    file = file or files.open_native(source.path)
    metadata = metadata or pq.read_metadata(file)
    return pq.ParquetFile(
        file, metadata=metadata, buffer_size=MB if source.remote else 1 << 18, pre_buffer=False,
        coerce_int96_timestamp_unit=int96_unit, page_checksum_verification=True,
    )  # fmt: skip


def leaf_layout(schema: pa.Schema) -> list[list[Leaf]]:
    """For each field of the schema, the Parquet columns in which it is stored."""
    return _leaf_layout(schema.serialize().to_pybytes())


@lru_cache(maxsize=32)
def _leaf_layout(serialized: bytes) -> list[list[Leaf]]:
    numbers = itertools.count()
    return [
        [Leaf(next(numbers), _bits(kind), len(path)) for path, kind in types.leaves(field.type)]
        for field in pa.ipc.read_schema(pa.py_buffer(serialized))
    ]


def _bits(kind: pa.DataType) -> int | None:
    if types.is_text(kind) or types.is_bytes(kind) or is_.is_dictionary(kind):
        return None
    return 0 if is_.is_null(kind) else int(kind.bit_width)


def column_sizes(metadata: Any, groups: Sequence[int], layout: Sequence[Sequence[Leaf]]) -> tuple[list[int], list[int]]:
    """Estimate the bytes that some fields take in these row groups. `layout` has the leaves of each field.

    Gives two lists with a number for each field: decoded, and stored. A string that the file's dictionary repeats
    counts only once, so the first can be far too low.
    """
    memory, disk = [0] * len(layout), [0] * len(layout)
    for group in map(metadata.row_group, groups):
        rows = group.num_rows
        for position, leaves in enumerate(layout):
            for number, bits, depth in leaves:
                column = group.column(number)
                values = column.num_values
                size = column.total_uncompressed_size + STRING_OVERHEAD * values if bits is None else values * bits // 8
                memory[position] += size + 8 * rows * depth
                disk[position] += column.total_compressed_size
    return memory, disk


def read_footer(source: Source) -> Footer:
    """Do what `Reader.describe` does."""
    try:
        with open_file(source) as file:
            footer = _describe(file)
            if _is_joined(source, file.metadata):
                raise BadFileError(messages.JOINED)
            return _with_int96(source, file.metadata, footer)
    except (OSError, pa.ArrowException) as error:
        if retries.is_storage_fault(error):
            raise
        raise BadFileError(_diagnose(source, error)) from None


def _describe(file: pq.ParquetFile) -> Footer:
    metadata, schema = file.metadata, file.schema_arrow
    if repeated := [name for name, count in Counter(schema.names).items() if count > 1]:
        raise BadFileError(f"has two columns called '{repeated[0]}'")
    # Some writers leave the file's own row count at 0, so the row groups are counted.
    groups = [metadata.row_group(index) for index in range(file.num_row_groups)]
    rows = {index: group.num_rows for index, group in enumerate(groups) if group.num_rows}
    weights = [max(group.total_byte_size, group.num_rows) for group in groups]

    # Asking every column of every row group is slow, so the sizes are those of a sample, scaled up by its weight.
    filled = list(rows)
    sample = filled[:: math.ceil(len(filled) / _SAMPLED_GROUPS) or 1]
    memory, disk = column_sizes(metadata, sample, leaf_layout(schema))
    scale = sum(weights[index] for index in filled) / max(1, sum(weights[index] for index in sample))
    bytes_per_weight = sum(memory) * scale / max(1, sum(weights))
    group_bytes = [round(weights[index] * bytes_per_weight) + 1 for index in filled]

    chunk_rows, chunk_bytes = _join_small_groups(list(rows.values()), group_bytes)
    return Footer(
        schema,
        chunk_rows,
        chunk_bytes,
        memory=[round(size * scale) for size in memory],
        disk=[round(size * scale) for size in disk],
        categories=_categories(file, schema, filled),
    )


def _join_small_groups(group_rows: list[int], group_bytes: list[int]) -> tuple[list[int], list[int]]:
    """Join neighbouring row groups into chunks of up to `CHUNK_BYTES`. Gives the chunks' rows and their bytes."""
    chunk_rows: list[int] = []
    chunk_bytes: list[int] = []
    for rows, size in zip(group_rows, group_bytes, strict=True):
        if not chunk_rows or chunk_bytes[-1] + size > CHUNK_BYTES:
            chunk_rows.append(0)
            chunk_bytes.append(0)
        chunk_rows[-1] += rows
        chunk_bytes[-1] += size
    return chunk_rows, chunk_bytes


def _is_joined(source: Source, metadata: Any) -> bool:
    """Whether another file lies before the one that the footer describes, whose offsets then point into that one.

    Only indexes lie between the last column and the footer. So the bytes that the columns do not explain are those
    of the indexes and of any earlier file, and the seam is at most the indexes' size before their count.
    """
    if not metadata.num_row_groups or not metadata.num_columns:
        return False
    last = metadata.row_group(metadata.num_row_groups - 1).column(metadata.num_columns - 1)
    end = (last.dictionary_page_offset or last.data_page_offset) + last.total_compressed_size
    unexplained = source.size - 8 - metadata.serialized_size - end
    if unexplained < _SMALLEST_FILE:
        return False
    start = max(0, unexplained - MB)
    with files.open_native(source.path) as file:
        seams = [match.start() for match in re.finditer(b"PAR1PAR1", file.read_at(unexplained - start + 4, start))]
        return any(_ends_as_parquet(file, start + seam + 4) for seam in seams[-8:])


def _ends_as_parquet(file: Any, end: int) -> bool:
    """Whether a footer lies before `end`. A value in a column may look like a seam too."""
    size = int.from_bytes(file.read_at(4, max(0, end - 8)), "little") + 8
    if size > end:
        return False
    tail = file.read_at(size, end - size)
    try:
        pq.read_metadata(pa.BufferReader(tail))
    except (OSError, pa.ArrowException):
        return False
    return True


def int96_leaves(metadata: Any, schema: pa.Schema) -> dict[str, list[int]]:
    """The Parquet columns that hold INT96 times, by the name of their field."""
    if "timestamp" not in str(schema.types):
        return {}
    stored = metadata.schema
    found = {
        field.name: [leaf.number for leaf in leaves if stored.column(leaf.number).physical_type == "INT96"]
        for field, leaves in zip(schema, leaf_layout(schema), strict=True)
        if "timestamp" in str(field.type)
    }
    return {name: leaves for name, leaves in found.items() if leaves}


def _with_int96(source: Source, metadata: Any, footer: Footer) -> Footer:
    """Choose the unit for INT96 times, which `footer` has as microseconds, and say where it loses digits."""
    writer = metadata.metadata or {}
    by_arrow = b"ARROW:schema" in writer
    by_spark = not by_arrow and any(key.startswith(b"org.apache.spark") for key in writer)
    if by_spark or not (columns := int96_leaves(metadata, footer.schema)):  # Spark's times are microseconds
        return footer
    opened = partial(open_file, source, metadata)
    extents = {name: int96.extent(opened, leaves) for name, leaves in columns.items()}
    if by_arrow and not any(extent.has_far_years for extent in extents.values()):
        with opened("ns") as file:
            return replace(footer, schema=file.schema_arrow)
    warnings = (
        f"The INT96 times of '{name}' in {source.path} have nanoseconds, which are cut to microseconds. "
        "To keep them, read the file with pyarrow and write it again."
        for name, extent in extents.items()
        if extent.has_nanoseconds
    )
    return replace(footer, warnings=tuple(warnings))


def _categories(file: pq.ParquetFile, schema: pa.Schema, groups: list[int]) -> dict[tuple[str, ...], list[Any] | None]:
    """The values of each dictionary whose size or order is part of its type, by the path of its column.

    A dictionary with too many values has None. Reading the first rows of a row group usually brings its whole
    dictionary.
    """
    found: dict[tuple[str, ...], dict[Any, None]] = {}
    for field in schema if "dictionary<" in str(schema.types) else ():
        for path, kind in types.leaves(field.type, (field.name,)):
            if types.needs_categories(kind):
                found[path] = {}
    for name in {path[0] for path in found}:
        for group in groups:
            for batch in file.iter_batches(4096, [group], [name], use_threads=False):
                seen = dict(dictionaries(batch[name], (name,)))
                for path, values in seen.items():
                    if path in found and len(found[path]) <= _MOST_CATEGORIES:
                        found[path].update(dict.fromkeys(values.to_pylist()))
                if all(map(len, seen.values())) and _all_dictionary_pages(file, group, name):
                    break
    return {path: list(values) if len(values) <= _MOST_CATEGORIES else None for path, values in found.items()}


def _all_dictionary_pages(file: pq.ParquetFile, group: int, name: str) -> bool:
    """Whether the column is small enough to be sure that its writer never gave up on the dictionary."""
    leaves = leaf_layout(file.schema_arrow)[file.schema_arrow.names.index(name)]
    columns = [file.metadata.row_group(group).column(leaf.number) for leaf in leaves]
    return all(c.has_dictionary_page and c.total_uncompressed_size < MB // 2 + 2 * c.num_values for c in columns)


def _diagnose(source: Source, error: Exception) -> str:
    """The reason to give for a file on which pyarrow raised `error`."""
    try:
        with files.open(source.path) as file:
            start = file.read(64)
    except OSError as problem:
        raise BadFileError(f"cannot be opened: {problem.strerror}") from None
    if reason := messages.why_no_data(start):
        return reason
    if not start.startswith(b"PAR"):
        return "is not a Parquet file"
    return "is truncated" if "magic bytes" in str(error) else f"is truncated or damaged: {first_line(error)}"
