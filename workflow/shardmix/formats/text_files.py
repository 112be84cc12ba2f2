"""What the text formats have in common: opening a file as text, and storing its rows as Parquet."""

import bz2
import codecs
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from shardmix.arrow import types
from shardmix.errors import BadFileError, InputError, first_line
from shardmix.formats import CHUNK_BYTES, Room, parquet, placeholder
from shardmix.model import Footer, Source

Result = TypeVar("Result")
_UNPACKERS: dict[bytes, Callable[[str], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh91AY": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda path: io.BufferedReader(pa.input_stream(path, compression="zstd")),
}
_MARKS = {codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}


def _unpacked(path: str) -> IO[bytes]:
    with open(path, "rb") as file:
        start = file.read(7)
    start = b"BZh91AY" if start[:3] == b"BZh" and start[4:] == b"1AY" else start
    opener = next((opener for magic, opener in _UNPACKERS.items() if start.startswith(magic)), None)
    return opener(path) if opener else open(path, "rb")


def _encodings(source: Source) -> list[str]:
    """The encodings to try, in order."""
    with _unpacked(source.path) as file:
        start = file.read(256)
    if reason := placeholder(start):
        raise BadFileError(reason)
    if "encoding" in source.options:
        return [source.options["encoding"]]
    if marked := [name for mark, name in _MARKS.items() if start.startswith(mark)]:
        return marked[:1]
    if start.count(0) > len(start) // 3:
        return ["utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"]
    if 0 in start:
        raise BadFileError("is not a text file")
    return ["utf-8-sig", "cp1252", "latin-1"]


def with_text(source: Source, action: Callable[[Callable[[], IO[str]]], Result]) -> Result:
    """Call `action` with a function that opens the text. It starts over if the encoding proves wrong."""
    try:
        for encoding in (encodings := _encodings(source)):
            with ExitStack() as stack:

                def opened(encoding: str = encoding, stack: ExitStack = stack) -> IO[str]:
                    return stack.enter_context(io.TextIOWrapper(_unpacked(source.path), encoding, newline=""))

                try:
                    return action(opened)
                except UnicodeError:
                    continue
    except (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile) as error:
        raise BadFileError(f"is truncated or damaged: {first_line(error)}") from None
    raise BadFileError(f"is not {encodings[0]} text: name its encoding with read.encoding")


def store(tables: Iterable[pa.Table], schema: pa.Schema, target: Path | None) -> int:
    """Write the tables in row groups that a job can hold, or only go through them. Gives the number of rows."""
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
    return rows


def declared(source: Source, names: Sequence[str]) -> dict[str, pa.DataType]:
    """The types that `read.dtypes` asks for."""
    kinds = {name: pa.type_for_alias(alias) for name, alias in source.options.get("dtypes", {}).items()}
    if unknown := [name for name in kinds if name not in names]:
        raise InputError(f"read.dtypes: {source.path} has no column '{unknown[0]}'. It has: {', '.join(names[:30])}.")
    return kinds


def footer_for(source: Source, schema: pa.Schema, rows: int) -> Footer:
    """The footer of the converted file under the settled types, or a guess where nothing was stored."""
    if source.converted is None:
        sizes = [source.size // max(1, len(schema))] * len(schema)
        return Footer(schema, [rows][: rows > 0], [rows][: rows > 0], sizes, sizes)
    stored = source.converted.footer
    places = [stored.schema.get_field_index(name) for name in schema.names]
    memory = [8 * rows if types.is_number(f.type) else stored.memory[i] for f, i in zip(schema, places, strict=True)]
    return replace(stored, schema=schema, memory=memory, disk=[stored.disk[place] for place in places])


def read(
    source: Source, columns: Sequence[str], start: int, stop: int, room: Room, settle: Callable[[pa.Table], pa.Table]
) -> Iterator[list[pa.Table]]:
    assert source.converted
    for tables in parquet.read(source.converted, columns, start, stop, room):
        yield [settle(tables.pop(0)) for _ in range(len(tables))]
