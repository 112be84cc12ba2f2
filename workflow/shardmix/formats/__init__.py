"""One small reader per format, behind one interface."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, cast

from shardmix.model.sources import Footer, Source

if TYPE_CHECKING:
    import pyarrow as pa

# A reader calls this before it decodes that many bytes at once. On False it must read in small steps.
HasRoom = Callable[[int], bool]


class Format(NamedTuple):
    module: str
    extensions: str
    options: str = ""  # the keys of `read` that it takes
    ingested: bool = False
    revision: int = 0  # of an ingested format: raise it when the same file would give other rows


_DELIMITED = "separator quote decimal encoding header skip_rows null_values dtypes"
FORMATS = {
    "parquet": Format("parquet.reader", "parquet parq pq"),
    "arrow": Format("ipc", "arrow arrows feather ipc"),
    "npy": Format("arrays.npy", "npy", "axis"),
    "npz": Format("arrays.npy", "npz", "axis dataset"),
    "hdf5": Format("arrays.hdf5", "h5 hdf5 hdf he5", "axis dataset"),
    "root": Format("root.reader", "root", "tree"),
    "csv": Format("text.delimited", "csv", _DELIMITED, ingested=True, revision=1),
    "tsv": Format("text.delimited", "tsv tab", _DELIMITED, ingested=True, revision=1),
    "ecsv": Format("text.delimited", "ecsv", _DELIMITED, ingested=True, revision=1),
    "jsonl": Format("text.jsonl", "jsonl ndjson json", "encoding dtypes", ingested=True, revision=1),
    "image": Format("image", "jpg jpeg png gif bmp webp tif tiff ppm", ingested=True),
}
_BY_EXTENSION = {extension: name for name, kind in FORMATS.items() for extension in kind.extensions.split()}

_COMPRESSED = ("gz", "bz2", "xz", "zst", "zstd")


class Reader(Protocol):
    def describe(self, source: Source) -> Footer:
        """Look at the file's metadata. An ingested format has `Ingester` instead."""

    def read(
        self, source: Source, columns: Sequence[str], start: int, stop: int, room: HasRoom
    ) -> "Iterator[list[pa.Table]]":
        """Consecutive tables that together are rows [start, stop) of these columns.

        Those that were decoded together come in one list, which the caller empties to free them.
        """


class Ingester(Protocol):
    def ingest(self, source: Source, target: Path | None) -> dict[str, Any]:
        """Go through the whole file, store its rows at `target` if need be, and summarise it as JSON."""

    def settle(self, sources: Sequence[Source], summaries: Sequence[dict[str, Any]]) -> None:
        """Give all sources of this format their footers."""


def by_extension(name: str) -> str | None:
    stem, dot, extension = name.lower().rpartition(".")
    if extension in _COMPRESSED:
        inner = by_extension(stem)
        return inner if inner and "encoding" in FORMATS[inner].options else None
    return _BY_EXTENSION.get(extension) if dot else None


def is_json(name: str) -> bool:
    """Whether the name ends in `.json`, compressed or not. Such a file may hold rows, but often describes others."""
    stem, _, extension = name.lower().rpartition(".")
    return is_json(stem) if extension in _COMPRESSED else name.lower().endswith(".json")


def reader(source: Source) -> Reader:
    return cast(Reader, importlib.import_module(f"{__name__}.{FORMATS[source.format].module}"))


def ingester(source: Source) -> Ingester:
    return cast(Ingester, reader(source))


def needs_ingest(source: Source) -> bool:
    return FORMATS[source.format].ingested


def no_room(_: int) -> bool:
    return False
