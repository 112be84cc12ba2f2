"""Caching the results of one part as Parquet files, each of one row group and one schema.

Equal results give equal bytes, so the files' checksums tell whether a transform gave the same rows twice.
"""

import base64
import itertools
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from polars.io.plugins import register_io_source
from pyarrow import types as is_

from shardmix.columns import types
from shardmix.columns.convert import conform, dictionaries
from shardmix.columns.sizes import row_bytes, runs_by_size
from shardmix.stages.catalog.transform.batches import Batch, contiguous
from shardmix.stages.catalog.transform.frames import UnusableResultError
from shardmix.stages.catalog.transform.results import PartResult, StoredFile
from shardmix.storage import packs
from shardmix.units import MB

# Equal results have equal checksums for as long as this stays the same. Raise the number with any change to the bytes.
WRITER = f"1, polars {pl.__version__}, pyarrow {pa.__version__}"
_FILE_BYTES = 20 * MB  # decoded
_SAMPLES, _SAMPLE_BYTES = 32, 1 << 13
_WORTH_COMPRESSING = 0.5  # Floats shrink far less, and compressing them would take most of a job's time.


class ResultWriter:
    """Collects the results of a part's batches, and starts a new file when one is full or the schema changes."""

    def __init__(self, pack: packs.PackWriter) -> None:
        self._pack, self._numbers = pack, itertools.count()
        self._files: list[StoredFile] = []
        self._held: list[pa.Table] = []
        self._held_bytes = self._start = self._stop = 0

    def add(self, batch: Batch, result: pa.Table) -> None:
        """Take the result of a batch. One without rows has no say in the schema, as a file without rows has none."""
        if not len(result):
            return
        sizes = row_bytes(result := _storable(result))
        for start, stop in runs_by_size(sizes, _FILE_BYTES):
            # This copies the rows, since the function may use its buffers again for the next batch.
            table, size = contiguous([result[start:stop]]), int(sizes[start:stop].sum())
            if self._held and (self._held_bytes + size > _FILE_BYTES or not _are_alike(self._held[0], table)):
                self.flush()
            if not self._held:
                self._start = batch.start
            self._held.append(table)
            self._held_bytes, self._stop = self._held_bytes + size, batch.stop

    def finish(self, key: str, unlisted: list[str]) -> None:
        """Cache all that was added since the last call, under the part's key."""
        self.flush()
        self._pack.add(key, PartResult(self._files, WRITER, unlisted))
        self._files = []

    def flush(self) -> None:
        """Write the rows that are held."""
        if not self._held:
            return
        table = contiguous(self._held) if len(self._held) > 1 else self._held[0]
        self._held, self._held_bytes = [], 0
        path = self._pack.path(f"{next(self._numbers)}.parquet")
        shrinks_to = _write(table, path)
        self._pack.attach(str(len(self._files)), path)
        self._files.append(StoredFile(self._start, self._stop, shrinks_to))


def _storable(table: pa.Table) -> pa.Table:
    """The table in types that Parquet has, and with nothing in it that other batches have left behind."""
    fields = [_storable_field(field, field.name) for field in table.schema]
    for field, column in zip(fields, table.columns, strict=True):
        if not all(_has_only_declared_nulls(field, chunk) for chunk in column.chunks):
            raise UnusableResultError(f"nulls in '{field.name}', whose type says that it has none")
    if "ordered=0" in str(table.schema.types):
        # polars lists all categories that the process has seen. Decoding leaves only those that occur.
        plain = [types.roomy(field) if "ordered=1" not in str(field.type) else field for field in fields]
        table = conform(table, pa.schema(plain)).combine_chunks()
    return conform(table, pa.schema(fields, table.schema.metadata))


def _storable_field(field: pa.Field, column: str) -> pa.Field:
    kind = field.type
    if is_.is_union(kind) or is_.is_interval(kind) or kind == pa.struct([]):
        raise UnusableResultError(f"the type {kind} in '{column}', which Parquet cannot store")
    if is_.is_run_end_encoded(kind):
        return _storable_field(field.with_type(kind.value_type), column)
    if is_.is_dictionary(kind) and not kind.ordered:  # Several batches together may need wider indices than each.
        return field.with_type(pa.dictionary(pa.int32(), kind.value_type))
    if is_.is_string_view(kind) or is_.is_binary_view(kind):  # Views keep alive all that they share their bytes with.
        return types.roomy(field)
    if types.is_extension(kind):
        return field
    return field.with_type(types.with_children(kind, [_storable_field(each, column) for each in types.children(kind)]))


def _has_only_declared_nulls(field: pa.Field, array: pa.Array) -> bool:
    """polars would write a null in a required field as some value."""
    if array.null_count and not field.nullable:
        return False
    if is_.is_struct(array.type):
        present = array.drop_null() if array.null_count else array
        return all(_has_only_declared_nulls(child, present.field(index)) for index, child in enumerate(array.type))
    is_required = types.is_jagged(array.type) and "not null" in str(array.type)
    return not is_required or _has_only_declared_nulls(array.type.value_field, array.flatten())


def _are_alike(first: pa.Table, second: pa.Table) -> bool:
    """Whether two tables can share a row group. That has only one order of categories."""
    return bool(first.schema.equals(second.schema, check_metadata=True)) and _orders(first) == _orders(second)


def _orders(table: pa.Table) -> list[pa.Array]:
    ordered = [field.name for field in table.schema if "ordered=1" in str(field.type)]
    return [values for name in ordered for _, values in dictionaries(table[name].chunk(0), ())]


def _write(table: pa.Table, path: Path) -> float:
    """Write the file, compressed only where that pays. Gives the share of its size that compression would leave."""
    if table.nbytes > MB:
        _encode(table, path, compressed=False)
        if (share := _compressed_share(path)) > _WORTH_COMPRESSING:
            return share
    _encode(table, path, compressed=True)
    return 1


def _compressed_share(path: Path) -> float:
    step = max(_SAMPLE_BYTES, path.stat().st_size // _SAMPLES)
    with pa.OSFile(bytes(path)) as file:
        sample = b"".join(file.read_at(_SAMPLE_BYTES, offset) for offset in range(0, file.size(), step))
    return min(1, len(pa.Codec("zstd", 1).compress(sample)) / len(sample))


def _encode(table: pa.Table, path: Path, compressed: bool) -> None:
    schema, level = table.schema, 1 if compressed else None
    with path.open("wb") as file:
        if all(map(types.is_plain, schema)):
            frame = pl.DataFrame(conform(table, types.in_transit(schema)))
            register_io_source(lambda *_: iter([frame]), schema=frame.schema).sink_parquet(
                file,
                compression="zstd" if compressed else "uncompressed",
                compression_level=level,
                statistics=False,
                row_group_size=len(table),
                arrow_schema=pa.schema(map(types.for_polars_writer, schema)),
                metadata={"ARROW:schema": base64.b64encode(schema.serialize()).decode()},
            )
        else:
            codec = "zstd" if compressed else "none"
            pq.write_table(table, file, len(table), compression=codec, compression_level=level, write_statistics=False)
