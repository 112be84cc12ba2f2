"""One small reader per format, behind one interface."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Protocol, cast

from shardmix.model import Footer, Source

if TYPE_CHECKING:
    import pyarrow as pa

# A reader calls this before it decodes that many bytes at once. On False it must read in small steps.
Room = Callable[[int], bool]
EXTENSIONS = {".parquet": "parquet", ".parq": "parquet", ".pq": "parquet"}


class Reader(Protocol):
    def describe(self, source: Source) -> Footer:
        """Look at the file's metadata. Raises `BadFileError`."""

    def read(self, source: Source, columns: Sequence[str], start: int, stop: int, room: Room) -> "Iterator[list[pa.Table]]":
        """Consecutive tables that together are rows [start, stop) of these columns.

        Those that were decoded together come in one list, which the caller empties to free them.
        """


def by_extension(name: str) -> str | None:
    return EXTENSIONS.get("." + name.lower().rpartition(".")[2])


def reader(source: Source) -> Reader:
    return cast(Reader, importlib.import_module(f"{__name__}.{source.format}"))


def no_room(_: int) -> bool:
    return False
