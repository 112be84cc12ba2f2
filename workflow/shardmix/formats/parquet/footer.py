"""What a Parquet footer says about rows, sizes and categories."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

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


def open_file(source: Source, metadata: Any = None, int96_unit: str = "us") -> pq.ParquetFile:
    file = files.open_native(source.path)
    metadata = metadata or pq.read_metadata(file)
    return pq.ParquetFile(
        file, metadata=metadata, buffer_size=MB if source.remote else 1 << 18, pre_buffer=False,
        coerce_int96_timestamp_unit=int96_unit, page_checksum_verification=True,
    )  # fmt: skip


def leaf_layout(schema: pa.Schema) -> list[list[tuple[int, int | None, int]]]:
    """For each field, its Parquet columns as (index, bits of a value or None for strings, list depth)."""
    return _leaf_layout(schema.serialize().to_pybytes())


@lru_cache(maxsize=32)
def _leaf_layout(serialized: bytes) -> list[list[tuple[int, int | None, int]]]:
    layout: list[list[tuple[int, int | None, int]]] = []
    index = 0
    for field in pa.ipc.read_schema(pa.py_buffer(serialized)):
        layout.append([])
        for path, kind in types.leaves(field.type):
            strings = types.is_text(kind) or types.is_bytes(kind) or is_.is_dictionary(kind)
            layout[-1].append((index, None if strings else 0 if is_.is_null(kind) else kind.bit_width, len(path)))
            index += 1
    return layout


def column_sizes(metadata: Any, groups: Sequence[int], layout: Sequence[Any]) -> tuple[list[int], list[int]]:
    """Bytes of each field in these row groups, decoded and stored. Repeated strings count only once."""
    memory, disk = [0] * len(layout), [0] * len(layout)
    for group in map(metadata.row_group, groups):
        rows = group.num_rows
        for position, leaves in enumerate(layout):
            for index, bits, depth in leaves:
                column = group.column(index)
                values = column.num_values
                size = column.total_uncompressed_size + STRING_OVERHEAD * values if bits is None else values * bits // 8
                memory[position] += size + 8 * rows * depth
                disk[position] += column.total_compressed_size
    return memory, disk


def read_footer(source: Source) -> Footer:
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
    groups = [(group.num_rows, group.total_byte_size) for group in map(metadata.row_group, range(file.num_row_groups))]
    filled = [index for index, (rows, _) in enumerate(groups) if rows]
    sample = filled[:: -(-len(filled) // _SAMPLED_GROUPS) or 1]
    memory, disk = column_sizes(metadata, sample, leaf_layout(schema))
    weights = [max(size, rows) for rows, size in groups]
    scale = sum(weights[index] for index in filled) / max(1, sum(weights[index] for index in sample))
    expansion = sum(memory) * scale / max(1, sum(weights))
    chunk_rows: list[int] = []
    chunk_bytes: list[int] = []
    for index in filled:
        size = round(weights[index] * expansion) + 1
        if not chunk_rows or chunk_bytes[-1] + size > CHUNK_BYTES:
            chunk_rows.append(0)
            chunk_bytes.append(0)
        chunk_rows[-1] += groups[index][0]
        chunk_bytes[-1] += size
    scaled = [[round(size * scale) for size in sizes] for sizes in (memory, disk)]
    return Footer(schema, chunk_rows, chunk_bytes, scaled[0], scaled[1], _categories(file, schema, filled))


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
        field.name: [index for index, _, _ in leaves if stored.column(index).physical_type == "INT96"]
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
    """Read the dictionaries where their size or order is part of the type. The first row brings them along."""
    found: dict[tuple[str, ...], dict[Any, None]] = {}
    for field in schema if "dictionary<" in str(schema.types) else ():
        for path, kind in types.leaves(field.type, (field.name,)):
            if is_.is_dictionary(kind) and (kind.ordered or kind.index_type.bit_width < 32):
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
    columns = [file.metadata.row_group(group).column(index) for index, _, _ in leaves]
    return all(c.has_dictionary_page and c.total_uncompressed_size < MB // 2 + 2 * c.num_values for c in columns)


def _diagnose(source: Source, error: Exception) -> str:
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
