"""A user's transform as jobs know it, and the parts of sources that they apply it to."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from shardmix.model.jobs import Work
from shardmix.model.sources import Source
from shardmix.units import count


@dataclass(frozen=True)
class Code:
    """A `transform` setting, with the files that it names as the head found them."""

    function: str  # as the config spells it
    args: dict[str, Any]
    columns: list[str] | None
    input: str
    directory: str  # where relative paths start, also those in `args`
    module: str | None  # None where the function is named by its file
    file: str
    root: str  # the folder in which the file, or its outermost package, lies
    depends: list[str]  # files and folders
    checksum: str  # of `file`
    fingerprints: dict[str, str]  # of `file` and of all files in `depends`, by path
    digest: str  # of the settings and of the files' content, but of no absolute path

    @property
    def name(self) -> str:
        return self.function.rpartition(":")[2]


class Part(NamedTuple):
    """Rows [start, stop) of a source. Its result is cached as one, and no batch reaches beyond it."""

    key: str
    source: Source
    schema: pa.Schema  # the columns that the transform is given
    start: int
    stop: int


@dataclass
class TransformWork(Work):
    """Apply a transform to these parts, and cache the results in `folder`."""

    rule = "transform"
    folder: Path
    code: Code
    parts: list[Part]

    def describe(self) -> str:
        rows = sum(part.stop - part.start for part in self.parts)
        return f"transform {count(rows, 'row')} of {count(len({part.source.identity for part in self.parts}), 'file')}"
