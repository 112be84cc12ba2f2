"""What the text formats have in common: opening a file as text, and storing its rows as Parquet."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from shardmix.columns import cast, types
from shardmix.config.values import arrow_type
from shardmix.errors import BadFileError, first_line
from shardmix.formats import messages
from shardmix.formats.chunks import CHUNK_BYTES
from shardmix.formats.parquet.reader import ParquetReader
from shardmix.formats.protocol import HasRoom
from shardmix.memory.handover import Handover
from shardmix.model.sources import Footer, Source
from shardmix.storage import files, text_encoding

BLOCK = 1 << 20  # characters that are parsed at once
MAX_RECORD = 32_000_000  # characters of a record whose end is not the end of its line
_UNPACKERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    # zstd may start with a skippable frame, as pzstd writes it.
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": lambda file: io.BufferedReader(
        pa.CompressedInputStream(file, "zstd")
    ),
}


@contextmanager
def _unpacked(path: str) -> Iterator[IO[bytes]]:
    """The file's bytes without compression. Damage that shows while they are read makes a bad file."""
    with files.open(path) as file:
        start = file.peek(7)
        unpack = next((unpack for magic, unpack in _UNPACKERS.items() if re.match(magic, start)), None)
        try:
            with unpack(file) if unpack else file as unpacked:
                yield unpacked
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            if isinstance(error, OSError) and error.errno:
                raise  # The disk or the network failed, which says nothing about the content.
            if "too much memory" in str(error):
                raise BadFileError(
                    "has a zstd window of more than 128 MB, which is the limit: unpack it with `zstd -d --long=31`"
                ) from None
            raise BadFileError(f"is truncated or damaged: {first_line(error)}") from None


@dataclass(frozen=True)
class TextFile:
    """A source whose encoding is known, so that it can be read as often as needed."""

    source: Source
    encoding: text_encoding.Encoding

    @classmethod
    def of(cls, source: Source) -> "TextFile":
        """Find the source's encoding, unless `read.encoding` names it. A file that is not text is a bad file."""
        with _unpacked(source.path) as file:
            if reason := messages.why_no_data(file.read(64)):
                raise BadFileError(reason)
        if "encoding" in source.options:
            return cls(source, text_encoding.Encoding(source.options["encoding"]))
        with _unpacked(source.path) as file:
            found = text_encoding.detect(file)
        if found is None:
            raise BadFileError(
                "is not a text file in UTF-8, UTF-16 or Windows-1252, or has a damaged character or a zero byte: "
                "name its encoding with read.encoding, or repair it"
            )
        return cls(source, found)

    @property
    def warnings(self) -> list[str]:
        if not self.encoding.example:
            return []
        return [
            f"{self.source.name} is not UTF-8, and is read as Windows-1252, which gives {self.encoding.example!r}. "
            "Confirm that with read.encoding: cp1252, or name its encoding."
        ]

    @contextmanager
    def open(self) -> Iterator[IO[str]]:
        """Open the text from its start, unpacked and decoded, with its line ends as they are."""
        name = codecs.lookup(self.encoding.name).name
        with _unpacked(self.source.path) as file:
            try:
                yield io.TextIOWrapper(file, "utf-8-sig" if name == "utf-8" else name, newline="")
            except UnicodeError as error:
                raise BadFileError(
                    f"is not {name} text{_place(error)}: name its encoding with read.encoding, or repair it"
                ) from None


def _place(error: UnicodeError) -> str:
    """The bytes around a decoding error, for a message."""
    if not isinstance(error, UnicodeDecodeError):
        return ""
    return f" at {error.object[max(0, error.start - 30) : error.end + 10]!r}"


def store(
    tables: Iterable[pa.Table], schema: pa.Schema, target: Path | None, notes: Callable[[], Mapping[str, str]] = dict
) -> int:
    """Write the tables to `target` in row groups that a job can hold, and give the number of rows.

    Without a `target` they are only counted. `notes` is called after the last table, and gives metadata for the file.
    """
    if target is None:
        return sum(map(len, tables))
    rows = 0
    held: list[pa.Table] = []
    with pq.ParquetWriter(
        target, schema, compression="zstd", compression_level=1, use_dictionary=False, write_statistics=False
    ) as writer:
        for table in tables:
            rows += len(table)
            held.append(table)
            if sum(each.nbytes for each in held) > CHUNK_BYTES // 2:
                writer.write_table(pa.concat_tables(held))
                held.clear()
        if held:
            writer.write_table(pa.concat_tables(held))
        writer.add_key_value_metadata(notes())
    return rows


def exact_columns(source: Source) -> list[str]:
    """The file's names for the columns that are cast to an integer, a decimal or a boolean.

    Their numbers must reach the cast as text, since a float on the way would round them.
    """
    targets = {name: arrow_type(spelling) for name, spelling in source.cast.items()}
    exact = {name for name, kind in targets.items() if cast.is_numeric(kind) and not pa.types.is_floating(kind)}
    return sorted(name for name in {*source.rename, *exact} if source.new_name(name) in exact)


def footer_for(source: Source, schema: pa.Schema, rows: int) -> Footer:
    """The footer of a text source, whose final types are `schema`.

    The chunks and sizes are those of its converted file. Where none was stored, they are guessed from the source's
    size.
    """
    if source.converted is None:
        chunk_rows = [rows] if rows else []
        sizes = [source.size // max(1, len(schema))] * len(schema)
        return Footer(schema, chunk_rows, chunk_rows, sizes, sizes)
    stored = source.converted.footer
    memory, disk = [], []
    for field in schema:
        index = stored.schema.get_field_index(field.name)
        # Numbers may be stored as text, whose size says nothing about theirs.
        memory.append(8 * rows if types.is_number(field.type) else stored.memory[index])
        disk.append(stored.disk[index])
    return replace(stored, schema=schema, memory=memory, disk=disk)


def read(
    source: Source,
    columns: Sequence[str],
    start: int,
    stop: int,
    room: HasRoom,
    to_final_type: Callable[[str, pa.ChunkedArray], pa.Array | pa.ChunkedArray],
) -> Iterator[Handover[pa.Table]]:
    """Do what `Reader.read` does, from the Parquet file to which the source was converted.

    That file was written before the other sources were seen, so its types may differ from those of the source's footer.
    `to_final_type` takes a stored column with its name, and gives it the footer's type.
    """

    def with_final_types(table: pa.Table) -> pa.Table:
        if not table.num_columns:
            return table
        return pa.table({name: to_final_type(name, table[name]) for name in table.column_names})

    assert source.converted
    for tables in ParquetReader().read(source.converted, columns, start, stop, room):
        yield Handover(map(with_final_types, tables.drain()))
