"""An input file as all stages know it. Discovery makes a Source, and the catalog adds its footer and its content id."""

import copy
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from shardmix.model.manifest import Identity, ResultEntry, SourceEntry
from shardmix.storage import file_names, files, fingerprints
from shardmix.storage.packs import PackFile, StoredArray

if TYPE_CHECKING:
    import pyarrow as pa


# Part of the keys of scans and shards. Raise it when the same plan would give other rows or another order.
# An appended generation keeps the value that it was published with.
ALGORITHM = 1


def overlapping(edges: list[int], start: int, stop: int) -> range:
    """The parts between rising `edges` that overlap [start, stop)."""
    return range(bisect_right(edges, start) - 1, bisect_left(edges, stop))


def hive_values(path: str) -> dict[str, str | None]:
    """The columns that folders such as `year=2024` stand for."""
    pairs = (folder.split("=", 1) for folder in file_names.as_text(path).split("/")[:-1] if "=" in folder[1:])
    return {unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, value in pairs}


@dataclass(frozen=True)
class Footer:
    """What is known about a file without reading its rows."""

    schema: "pa.Schema"
    chunk_rows: list[int]  # a chunk is the least that is worth decoding: one row group, or several small ones
    chunk_bytes: list[int]  # their sizes, in any unit
    memory: Sequence[int]  # bytes of each column, decoded
    disk: Sequence[int]  # bytes of each column, stored
    # The categories of dictionary columns, or None where there are too many to list.
    categories: dict[tuple[str, ...], list[Any] | None] = field(default_factory=dict)
    # Above 0 where a corrected reader may give other values for this file than an earlier release did.
    revision: int = 0
    warnings: tuple[str, ...] = ()  # what the reader leaves out of the file, in whole sentences

    @cached_property
    def edges(self) -> list[int]:
        """The first row of each chunk, and then the number of rows."""
        return list(accumulate(self.chunk_rows, initial=0))

    @property
    def rows(self) -> int:
        return self.edges[-1]

    def chunks_with(self, start: int, stop: int) -> range:
        """The chunks that hold rows [start, stop)."""
        return overlapping(self.edges, start, stop)


@dataclass(frozen=True)
class View:
    """How `rename` and `cast` change a source. The source's own footer shows the result."""

    footer: Footer  # as the reader describes the file
    partitions: dict[str, str | None]  # The source has these as columns of its footer.
    renamed: dict[str, str]  # new names by stored ones
    casts: "dict[str, pa.DataType]"  # the types of the innermost values, by the columns' new names


@dataclass(frozen=True)
class ResultFile:
    """One of the Parquet files in the cache that hold the result of a transform."""

    table: "Source"
    cached: PackFile


@dataclass(frozen=True)
class Transformed:
    """The rows that a transform has made of a source. The source's own footer describes them."""

    key: str  # of all that has decided them
    entry: ResultEntry
    partitions: dict[str, str | None]  # the file's own, which the transform was given as columns
    files: list[ResultFile]


@dataclass
class Source:
    """One input file. Its group and name are its identity, which may seed randomness. Nothing else may."""

    group: str
    name: str  # the path below the pattern's fixed prefix
    path: str
    size: int
    modified: float
    fingerprint: str  # changes whenever the file may have: its size, times and inode, or its ETag
    format: str = "parquet"
    options: dict[str, Any] = field(default_factory=dict)  # those of its group's `read` that its format takes
    partitions: dict[str, str | None] = field(default_factory=dict)  # from Hive folders
    content_id: str = ""  # stays the same when the file is only touched, copied or moved
    generation: int = 0
    arrival: int = 0  # Under `dedupe`, the rows of a source with a lower number win.
    algorithm: int = ALGORITHM  # that of its generation
    footer: Footer = field(init=False, repr=False)
    converted: "Source | None" = None  # the Parquet file in which an ingested source's rows are stored
    converted_file: PackFile | None = None  # the file of `converted`, if it lies in the cache
    rename: dict[str, str] = field(default_factory=dict)  # the config's, with its group's laid over it
    cast: dict[str, str] = field(default_factory=dict)  # likewise
    view: View | None = None  # set by the catalog, if those two change a column of this file
    transformed: Transformed | None = None
    inode: object = None  # the same for all sources that are one file, in whichever group and under whichever path
    checksummed: bool = True  # whether a run always takes its checksum, which downloads a remote file twice
    earlier_fingerprints: tuple[str, ...] = ()  # those of the known files whose content it may have

    def as_transformed(self, transformed: Transformed, footer: Footer) -> "Source":
        """The source with a result in the place of its rows. All that came before the transform has been applied."""
        result = replace(self, partitions={}, converted=None, converted_file=None, rename={}, cast={}, view=None)
        result.transformed, result.footer = transformed, footer
        return result

    def has_other_result_than(self, entry: SourceEntry) -> bool:
        """Whether a transform has given other rows than are published. After an upgrade only their number tells."""
        now, then = self.transformed and self.transformed.entry, entry.transformed
        if not (now and then):
            return bool(now or then)
        return self.footer.rows != entry.rows or (now.writer == then.writer and now.checksum != then.checksum)

    @property
    def folder_values(self) -> dict[str, str | None]:
        """The values of its Hive folders, whatever `rename`, `cast` or a transform has made of them."""
        return self.transformed.partitions if self.transformed else self.stored.partitions

    @property
    def stored(self) -> "Source":
        """The source without its view, as its reader needs it."""
        if self.view is None:
            return self
        plain = copy.copy(self)
        plain.footer, plain.partitions, plain.view = self.view.footer, self.view.partitions, None
        return plain

    def new_name(self, stored_name: str) -> str:
        """What a column of the file is called after `rename`."""
        return self.rename.get(stored_name, stored_name)

    @property
    def remote(self) -> bool:
        return files.is_remote(self.path)

    @property
    def identity(self) -> Identity:
        return self.group, self.name

    def check_unchanged(self) -> None:
        """Raise if the file, or one that it links to, is no longer the one that was planned with."""
        fingerprints.check_unchanged(self.path, self.fingerprint)
        self.check_conversion()

    def check_conversion(self) -> None:
        """Raise if the converted rows were damaged. No key would show that, so they are checked before each use."""
        if self.converted_file:
            self.converted_file.check()


@dataclass(frozen=True)
class Span:
    """Rows [start, stop) of a source, with a scan's label for each. Without a scan all have label 0."""

    source: Source
    start: int
    stop: int
    key: str = ""  # of the scan in the cache
    labels: StoredArray | None = None
