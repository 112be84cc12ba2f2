"""Arrow IPC, as a file (Feather) or as a stream (as Hugging Face datasets saves it), read through a memory map."""

import mmap
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import pyarrow as pa

from shardmix.arrow import types
from shardmix.arrow.convert import dictionaries
from shardmix.errors import BadFileError
from shardmix.formats import Room, arrays
from shardmix.model import Footer, Source


class _File:
    def __init__(self, source: Source, fields: list[int] | None = None) -> None:
        if not source.size:
            raise BadFileError("is empty")
        with open(source.path, "rb") as file:
            self._mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._indexed = self._mapped[:6] == b"ARROW1"
        options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
        opener = pa.ipc.open_file if self._indexed else pa.ipc.open_stream
        self._reader = opener(pa.py_buffer(self._mapped), options=options)
        self.schema = self._reader.schema

    def batches(self, skip: int = 0) -> Iterator[pa.RecordBatch]:
        reader = self._reader
        found = (
            map(reader.get_batch, range(skip, reader.num_record_batches))
            if self._indexed
            else islice(reader, skip, None)
        )
        for batch in found:
            yield batch
            self.release()

    def release(self) -> None:
        """Mapped pages count as resident until they are let go."""
        self._mapped.madvise(mmap.MADV_DONTNEED)


def describe(source: Source) -> Footer:
    """Each batch is a chunk, since a compressed file can be read in no finer steps."""
    file = _File(source)
    lengths, memory = [], [0] * len(file.schema)
    categories: dict[tuple[str, ...], dict[Any, None]] = {}
    fields = [_as_stored(field) for field in file.schema]
    for batch in file.batches():
        lengths.append(len(batch))
        for index, (field, column) in enumerate(zip(fields, batch.columns, strict=True)):
            memory[index] += column.nbytes
            for path, values in dictionaries(column, (field.name,)) if field.type == column.type else ():
                categories.setdefault(path, {}).update(dict.fromkeys(values[: 1 << 17].drop_null().to_pylist()))
    stored = [size * source.size // max(1, sum(memory)) for size in memory]
    listed = {path: list(values) if len(values) <= 1 << 16 else None for path, values in categories.items()}
    return Footer(pa.schema(fields, file.schema.metadata), lengths, lengths, memory, stored, listed)


def _as_stored(field: pa.Field) -> pa.Field:
    """Parquet gives back dictionaries of plain strings only."""
    kind = field.type
    if not pa.types.is_dictionary(kind):
        return field
    strings = types.is_text(kind.value_type) or types.is_bytes(kind.value_type)
    values = pa.string() if types.is_text(kind.value_type) else pa.binary()
    return field.with_type(pa.dictionary(kind.index_type, values, kind.ordered) if strings else kind.value_type)


def read(source: Source, columns: Sequence[str], start: int, stop: int, room: Room) -> Iterator[list[pa.Table]]:
    edges = source.footer.edges
    file = _File(source, sorted(map(source.footer.schema.names.index, columns)))
    chunks = source.footer.chunks_with(start, stop)
    for offset, batch in zip(edges[chunks.start : chunks.stop], file.batches(chunks.start), strict=False):
        for low, high in arrays.steps(source, max(start, offset), min(stop, offset + len(batch)), room):
            yield [pa.Table.from_batches([pa.concat_batches([batch[low - offset : high - offset]])])]
            file.release()
