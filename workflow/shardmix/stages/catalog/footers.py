"""Footers of all sources, read in parallel and cached by fingerprint."""

import base64
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pyarrow as pa

from shardmix import formats
from shardmix.errors import BadFileError, first_line
from shardmix.model.manifest import SkippedFile
from shardmix.model.sources import Footer, Source
from shardmix.storage import disk, retries

_FORMAT = 2
_THREADS = 8
_MOST_WARNINGS = 10


def describe(source: Source) -> Footer:
    try:
        return retries.call(source.path, lambda: formats.reader(source).describe(source))
    except (OSError, pa.ArrowException) as error:
        raise BadFileError(f"cannot be read as {source.format}: {first_line(error)}") from None


class Catalog:
    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        stored = disk.read_checked(path) if path else {}
        stored = stored if stored.get("format") == _FORMAT else {}
        self._entries: dict[str, list[Any]] = stored.get("files", {})
        self._encoded: dict[str, str] = stored.get("schemas", {})
        self._schemas: dict[str, pa.Schema] = {}  # files with equal schemas share one object
        self._used: set[str] = set()
        self._changed = False

    def describe(self, sources: list[Source]) -> tuple[list[Source], list[SkippedFile]]:
        """Give each source its footer. Returns the good sources and the bad ones."""
        keys = [disk.digest(source.path, source.fingerprint, source.format, source.options) for source in sources]
        unknown = [(key, source) for key, source in zip(keys, sources, strict=True) if key not in self._entries]
        with ThreadPoolExecutor(_THREADS) as pool:
            shares = pool.map(self._learn, (unknown[start::_THREADS] for start in range(_THREADS)))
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
        """With `prune` it forgets the files that nobody has asked for."""
        files = {key: self._entries[key] for key in self._used} if prune else self._entries
        if self._path and (self._changed or len(files) != len(self._entries)):
            schemas = {entry[0]: self._encoded[entry[0]] for entry in files.values()}
            disk.write_checked(self._path, {"format": _FORMAT, "files": files, "schemas": schemas})
            self._entries, self._changed = files, False

    def _learn(self, sources: list[tuple[str, Source]]) -> dict[str, str]:
        reasons = {}
        for key, source in sources:
            try:
                footer = describe(source)
            except BadFileError as error:
                reasons[key] = str(error)
                continue
            encoded = base64.b64encode(footer.schema.serialize()).decode()
            name = disk.digest(encoded)
            self._encoded[name] = encoded
            categories = [[path, values and list(map(_to_json, values))] for path, values in footer.categories.items()]
            sizes = [footer.chunk_rows, footer.chunk_bytes, footer.memory, footer.disk]
            self._entries[key] = [name, *sizes, categories, footer.revision, list(footer.warnings)]
            self._changed = True
        return reasons

    def _footer(self, key: str) -> Footer:
        self._used.add(key)
        name, chunk_rows, chunk_bytes, memory, stored, listed, revision, warnings = self._entries[key]
        if name not in self._schemas:
            self._schemas[name] = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(self._encoded[name])))
        categories = {tuple(path): values and list(map(_from_json, values)) for path, values in listed}
        return Footer(
            self._schemas[name], chunk_rows, chunk_bytes, memory, stored, categories, revision, tuple(warnings)
        )


def reader_warnings(sources: Sequence[Source]) -> list[str]:
    """What the readers leave out of these files."""
    return briefly((source, source.footer.warnings) for source in sources)


def briefly(by_source: Iterable[tuple[Source, Sequence[str]]]) -> list[str]:
    """The first few warnings. One that many files share is given once, so that it cannot crowd out another."""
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


def _to_json(value: str | bytes) -> str | list[str]:
    return value if isinstance(value, str) else [value.hex()]


def _from_json(value: str | list[str]) -> str | bytes:
    return value if isinstance(value, str) else bytes.fromhex(value[0])
