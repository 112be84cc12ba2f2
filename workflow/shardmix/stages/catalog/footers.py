"""Reading the footers of all sources, in parallel and through a cache.

This follows discovery, and gives the later stages each file's schema and sizes. A file is opened again only when its
fingerprint or the way to read it has changed.
"""

import base64
from array import array
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from shardmix import formats
from shardmix.errors import BadFileError, first_line
from shardmix.model.manifest import SkippedFile
from shardmix.model.sources import Footer, Source
from shardmix.storage import disk, records, retries

_FORMAT = 4  # A cache of any other format is ignored, and the footers are read again.
_THREADS = 8
_MOST_WARNINGS = 10
_LARGEST_SIZE = (1 << 63) - 1  # Only a damaged file claims more.


def describe(source: Source) -> Footer:
    """Read one source's footer, without the cache. Raises BadFileError if the file cannot be read."""
    try:
        return retries.call(source.path, lambda: formats.reader(source).describe(source))
    except (OSError, pa.ArrowException) as error:
        raise BadFileError(f"cannot be read as {source.format}: {first_line(error)}") from None


@dataclass(slots=True)
class _CachedCategories:
    """The categories of one dictionary column."""

    path: tuple[str, ...]
    values: list[str | list[str]] | None  # each as `_to_json` gives it, or None where there are too many to list


@dataclass(slots=True)
class _CachedFooter:
    """A `Footer` in a form that JSON can hold. Many files have the same schema, so that is stored apart."""

    schema_id: str
    chunk_rows: list[int]
    chunk_bytes: list[int]
    # These two have a number for each column, with spaces between. Parsed as JSON they would fill the head's memory.
    memory: str
    disk: str
    categories: tuple[_CachedCategories, ...]
    revision: int
    warnings: tuple[str, ...]

    @classmethod
    def of(cls, footer: Footer, schema_id: str) -> "_CachedFooter":
        return cls(
            schema_id=schema_id,
            chunk_rows=footer.chunk_rows,
            chunk_bytes=footer.chunk_bytes,
            memory=_as_text(footer.memory),
            disk=_as_text(footer.disk),
            categories=tuple(
                _CachedCategories(path, None if values is None else list(map(_to_json, values)))
                for path, values in footer.categories.items()
            ),
            revision=footer.revision,
            warnings=tuple(footer.warnings),
        )

    def with_schema(self, schema: pa.Schema) -> Footer:
        """Give the footer back. `schema` is the one that `schema_id` names."""
        return Footer(
            schema=schema,
            chunk_rows=self.chunk_rows,
            chunk_bytes=self.chunk_bytes,
            memory=_as_sizes(self.memory),
            disk=_as_sizes(self.disk),
            categories={
                column.path: None if column.values is None else list(map(_from_json, column.values))
                for column in self.categories
            },
            revision=self.revision,
            warnings=self.warnings,
        )


@dataclass(frozen=True)
class _CacheFile:
    format: int
    files: dict[str, _CachedFooter]  # by a digest of the source's path, fingerprint, format and options
    schemas: dict[str, str]  # serialised by Arrow and in base64, by id


class Catalog:
    """The footers that are known so far. They are cached in the file `path`, or without one only in memory."""

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        stored = records.load(_CacheFile, path) if path else None
        if stored is None or stored.format != _FORMAT:
            stored = _CacheFile(_FORMAT, files={}, schemas={})
        self._entries = stored.files
        self._encoded_schemas = stored.schemas
        self._schemas: dict[str, pa.Schema] = {}  # files with equal schemas share one object
        self._used: set[str] = set()
        self._changed = False

    def describe(self, sources: list[Source]) -> tuple[list[Source], list[SkippedFile]]:
        """Give each source its footer. Returns the good sources and the bad ones."""
        keys = [disk.digest(source.path, source.fingerprint, source.format, source.options) for source in sources]
        unknown = [(key, source) for key, source in zip(keys, sources, strict=True) if key not in self._entries]
        with ThreadPoolExecutor(_THREADS) as pool:
            shares = pool.map(self._read_footers, (unknown[start::_THREADS] for start in range(_THREADS)))
            reasons = {key: reason for share in shares for key, reason in share.items()}
        good, bad = [], []
        for key, source in zip(keys, sources, strict=True):
            if key in reasons:
                bad.append(SkippedFile(source.group, source.name, source.path, reasons[key]))
            else:
                source.footer = self._footer(key)
                good.append(source)
        return good, bad

    def save(self, prune: bool) -> None:
        """Write the cache if it has changed. With `prune`, leave out the files that `describe` was not asked for."""
        files = {key: self._entries[key] for key in self._used} if prune else self._entries
        if self._path and (self._changed or len(files) != len(self._entries)):
            schemas = {entry.schema_id: self._encoded_schemas[entry.schema_id] for entry in files.values()}
            records.save(self._path, _CacheFile(_FORMAT, files, schemas))
            self._entries, self._changed = files, False

    def _read_footers(self, sources: list[tuple[str, Source]]) -> dict[str, str]:
        """Read the footers of these sources into the cache. Gives the reason for each failure, by key."""
        reasons = {}
        for key, source in sources:
            try:
                footer = describe(source)
            except BadFileError as error:
                reasons[key] = str(error)
                continue
            encoded = base64.b64encode(footer.schema.serialize()).decode()
            schema_id = disk.digest(encoded)
            self._encoded_schemas[schema_id] = encoded
            self._entries[key] = _CachedFooter.of(footer, schema_id)
            self._changed = True
        return reasons

    def _footer(self, key: str) -> Footer:
        self._used.add(key)
        entry = self._entries[key]
        if entry.schema_id not in self._schemas:
            serialised = base64.b64decode(self._encoded_schemas[entry.schema_id])
            self._schemas[entry.schema_id] = pa.ipc.read_schema(pa.py_buffer(serialised))
        return entry.with_schema(self._schemas[entry.schema_id])


def reader_warnings(sources: Sequence[Source]) -> list[str]:
    """Give the first few warnings about what the readers leave out of these files."""
    return briefly((source, source.footer.warnings) for source in sources)


def briefly(by_source: Iterable[tuple[Source, Sequence[str]]]) -> list[str]:
    """Shorten the sources' warnings to a few. One that many files share is given once, and so crowds out no other."""
    alike: dict[str, dict[str, None]] = {}
    for source, warnings in by_source:
        for warning in warnings:
            unnamed = warning.replace(source.path, "").replace(source.name, "")
            alike.setdefault(unnamed, {})[warning] = None
    found = [
        f"{first} The same holds for {len(others):,} more file(s)." if others else first
        for first, *others in alike.values()
    ]
    more = len(found) - _MOST_WARNINGS
    return found[:_MOST_WARNINGS] + ([f"There are {more:,} more warnings about source files."] if more > 0 else [])


def _as_text(sizes: Sequence[int]) -> str:
    return " ".join([str(min(int(size), _LARGEST_SIZE)) for size in sizes])


def _as_sizes(text: str) -> Sequence[int]:
    """Parse the sizes into an array. They are most of what the head holds, and a list is five times as large."""
    return array("q", map(int, text.split()))


def _to_json(value: str | bytes) -> str | list[str]:
    """Make a category fit for JSON. Text stays as it is, and bytes become a list that holds their hex digits."""
    return value if isinstance(value, str) else [value.hex()]


def _from_json(value: str | list[str]) -> str | bytes:
    return value if isinstance(value, str) else bytes.fromhex(value[0])
