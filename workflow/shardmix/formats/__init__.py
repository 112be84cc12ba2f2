"""The readers, which turn the files of each input format into Arrow tables.

`protocol.py` says what a reader must do, and `config/formats.py` lists them. This module finds the format of a file
name and the reader of a source. It imports no reader before that is asked for.
"""

import importlib
from functools import cache
from typing import Any

from shardmix.config.formats import FORMATS
from shardmix.formats.protocol import HasRoom, Ingester, Reader, no_room
from shardmix.model.sources import Source

__all__ = ["FORMATS", "HasRoom", "by_extension", "ingester", "is_json", "needs_ingest", "no_room", "reader"]

_BY_EXTENSION = {extension: name for name, entry in FORMATS.items() for extension in entry.extensions}
_COMPRESSED = ("gz", "bz2", "xz", "zst", "zstd")


def by_extension(name: str) -> str | None:
    """The format that a file's name suggests, such as "csv" for `a.CSV.gz`, or None."""
    stem, dot, extension = name.lower().rpartition(".")
    if extension in _COMPRESSED:
        inner = by_extension(stem)
        return inner if inner and FORMATS[inner].compressible else None
    return _BY_EXTENSION.get(extension) if dot else None


def is_json(name: str) -> bool:
    """Whether the name ends in `.json`, compressed or not. Such a file may hold rows, but often describes others."""
    stem, _, extension = name.lower().rpartition(".")
    return is_json(stem) if extension in _COMPRESSED else name.lower().endswith(".json")


def needs_ingest(source: Source) -> bool:
    """Whether a job must go through the whole file before it has a footer."""
    return FORMATS[source.format].ingested and not source.transformed


def reader(source: Source) -> Reader:
    """The reader of the source's format. Formats that name the same class share one instance."""
    return _load("transformed:TransformedReader" if source.transformed else FORMATS[source.format].reader)


def ingester(source: Source) -> Ingester[Any]:
    """The reader of a source that `needs_ingest`."""
    found = reader(source)
    if not isinstance(found, Ingester):
        raise TypeError(f"The reader of {source.format} is no Ingester.")
    return found


@cache
def _load(import_path: str) -> Reader:
    module, _, name = import_path.partition(":")
    reader_class: type[Reader] = getattr(importlib.import_module(f"{__name__}.{module}"), name)
    return reader_class()
