"""The reader of Arrow IPC, as a file (Feather) or as a stream (as Hugging Face datasets saves it).

The file is mapped into memory, so that only the batches and columns that are asked for are read from the disk.
A remote file is read in ranges instead.
"""

import mmap
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import pyarrow as pa
from pyarrow import types as is_

from shardmix.columns import types
from shardmix.columns.convert import convert, dictionaries
from shardmix.errors import BadFileError
from shardmix.formats import chunks, messages
from shardmix.formats.protocol import HasRoom, Reader
from shardmix.memory.handover import Handover
from shardmix.model.sources import Footer, Source
from shardmix.storage import files, retries

_MAGIC = b"ARROW1"
_MOST_CATEGORIES = 1 << 16
# For the path of each dictionary, its values in the order in which they were met.
_SeenCategories = dict[tuple[str, ...], dict[Any, None]]


class _File:
    """An open file or stream. With `fields`, it gives only the columns at those positions."""

    def __init__(self, source: Source, fields: list[int] | None = None) -> None:
        with files.open(source.path) as file:
            start = file.read(64)
            if reason := messages.why_no_data(start):
                raise BadFileError(reason)
            if start.startswith(b"FEA1"):
                raise BadFileError("is Feather of version 1, which is not Arrow: write it again as version 2")
            self._mapped = None if source.remote else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._indexed = start.startswith(_MAGIC)
        options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
        opener = pa.ipc.open_file if self._indexed else pa.ipc.open_stream
        self._input = pa.BufferReader(pa.py_buffer(self._mapped)) if self._mapped else files.open_native(source.path)
        self._size = self._input.size()
        self._reader = opener(self._input, options=options)
        self.schema = self._reader.schema
        self._batches_end = self._input.tell()  # where the last batch that was read ends

    def batches(self, skip: int = 0) -> Iterator[pa.RecordBatch]:
        """The batches after the first `skip`. The pages of each are released when the next is asked for."""
        reader = self._reader
        found = (
            map(reader.get_batch, range(skip, reader.num_record_batches))
            if self._indexed
            else islice(reader, skip, None)
        )
        for batch in found:
            self._batches_end = self._input.tell()
            yield batch
            self.release()

    def release(self) -> None:
        """Give the mapped pages back, which would otherwise count against the job's memory."""
        if self._mapped:
            self._mapped.madvise(mmap.MADV_DONTNEED)

    def is_joined(self) -> bool:
        """Whether another file follows this one's rows, which a reader passes over. All batches must be read first."""
        if not self._indexed:
            return bool(self._input.read(4096).strip(b"\0\r\n "))
        # Where the footer follows the last batch and an end mark, a remote file need not be fetched once more.
        footer_size = int.from_bytes(self._input.read_at(4, self._size - 10), "little")
        if not self._mapped and self._size - 10 - footer_size - self._batches_end in (0, 8):
            return False
        # After the magic, an indexed file is a stream too. Its footer follows the end of that stream.
        self._input.seek(8)
        try:
            for _ in pa.ipc.MessageReader.open_stream(self._input):
                self.release()
            return self._finds(2 * _MAGIC)
        except (pa.ArrowException, OSError) as error:
            if retries.is_storage_fault(error):
                raise
            return False

    def _finds(self, mark: bytes) -> bool:
        """Whether the mark is in the rest of the file."""
        window = b""
        while mark not in window and (block := self._input.read(1 << 20)):
            window = window[-len(mark) :] + block
        return mark in window

    def may_be_cut(self) -> bool:
        """A stream is valid after any batch, so only its end mark tells a whole one. All batches must be read first."""
        return not self._indexed and self._batches_end == self._size


class ArrowReader(Reader):
    def describe(self, source: Source) -> Footer:
        """Each batch is a chunk, since a compressed file can be read in no finer steps."""
        file = _File(source)
        schema = pa.schema(map(_as_stored, file.schema), file.schema.metadata)
        fields = list(schema)
        lengths, memory = [], [0] * len(fields)
        seen: _SeenCategories = {}
        for batch in file.batches():
            lengths.append(len(batch))
            for index, (field, column) in enumerate(zip(fields, batch.columns, strict=True)):
                memory[index] += _decoded_bytes(column)
                _note_categories(field, column, seen)
        if file.is_joined():
            raise BadFileError(messages.JOINED)
        disk = [size * source.size // max(1, sum(memory)) for size in memory]
        categories = {path: list(values) if len(values) <= _MOST_CATEGORIES else None for path, values in seen.items()}
        cut = f"{source.path} lacks the end mark of a stream, so rows may be missing after the first {sum(lengths):,}."
        return Footer(schema, lengths, lengths, memory, disk, categories, warnings=(cut,) if file.may_be_cut() else ())

    def read(
        self, source: Source, columns: Sequence[str], start: int, stop: int, room: HasRoom
    ) -> Iterator[Handover[pa.Table]]:
        edges = source.footer.edges
        file = _File(source, sorted(map(source.footer.schema.names.index, columns)))
        # Run-end encoded columns are expanded here, a step at a time.
        runs = {
            index: _decoded(field) for index, field in enumerate(file.schema) if "run_end_encoded<" in str(field.type)
        }
        wanted = source.footer.chunks_with(start, stop)
        for offset, batch in zip(edges[wanted.start : wanted.stop], file.batches(wanted.start), strict=False):
            for low, high in chunks.steps(source, max(start, offset), min(stop, offset + len(batch)), room):
                rows = batch[low - offset : high - offset]
                for index, field in runs.items():
                    rows = rows.set_column(index, field, convert(rows.column(index), field.type))
                yield Handover([pa.Table.from_batches([pa.concat_batches([rows])])])  # a copy, which outlives the map
                file.release()


def _note_categories(field: pa.Field, column: pa.Array, seen: _SeenCategories) -> None:
    """Add the values of the column's dictionaries to `seen`, if they are kept under `field` or their order matters."""
    is_ordered = is_.is_dictionary(field.type) and field.type.ordered
    if field.type == column.type or is_ordered:
        for path, values in dictionaries(column, (field.name,)):
            listed = values[: 2 * _MOST_CATEGORIES].to_pylist()
            seen.setdefault(path, {}).update(dict.fromkeys(each for each in listed if each is not None))


def _decoded_bytes(column: pa.Array) -> int:
    """The column's size once it is read. A run of equal values is stored once, but then takes room for each row."""
    if is_.is_run_end_encoded(column.type):
        return int(column.values.nbytes * len(column) // max(1, len(column.values)))
    return int(column.nbytes)


def _is_string(kind: pa.DataType) -> bool:
    return types.is_text(kind) or types.is_bytes(kind)


def _decoded(field: pa.Field) -> pa.Field:
    """The field without what Parquet has no form for: runs, dictionaries of other than strings, negative scales."""
    kind = field.type
    if is_.is_run_end_encoded(kind):
        return _decoded(pa.field(field.name, kind.value_type, metadata=field.metadata))
    if is_.is_dictionary(kind):
        return field if _is_string(kind.value_type) else _decoded(field.with_type(kind.value_type))
    if is_.is_decimal(kind) and kind.scale < 0 and (digits := kind.precision - kind.scale) <= 76:
        return field.with_type((pa.decimal128 if digits <= 38 else pa.decimal256)(digits, 0))
    if types.is_extension(kind) or is_.is_union(kind):
        return field
    inner = [_decoded(child) for child in types.children(kind)]
    return field if inner == types.children(kind) else field.with_type(types.with_children(kind, inner))


def _as_stored(field: pa.Field) -> pa.Field:
    """The field as a shard will give it back: `_decoded`, and with dictionaries only of plain strings or bytes."""
    field = _decoded(field)
    kind = field.type
    if not is_.is_dictionary(kind) or kind.value_type in (pa.string(), pa.binary()):
        return field
    index = kind.index_type if kind.index_type.bit_width >= 32 else pa.int32()
    values = pa.string() if types.is_text(kind.value_type) else pa.binary()
    return field.with_type(pa.dictionary(index, values, kind.ordered))
