"""The caches of the jobs that work file by file: checksums, converted text, transformed rows and scans.

One file for each result would make millions of files. So a job puts many results into one pack, which is a JSON file
of records by key, and a few binary files that hold the records' arrays end to end.
"""

import contextlib
import hashlib
import os
import secrets
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, Generic, NamedTuple, TypeVar

import numpy as np
import xxhash
from numpy.typing import DTypeLike, NDArray

from shardmix.errors import DamagedWorkError
from shardmix.storage import disk, records

Result = TypeVar("Result")

# The names of the caches, each a folder of packs in the workspace.
DIGESTS, CONVERTED, TRANSFORMED, DEDUPE, SCANS = "digests", "converted", "transformed", "dedupe", "scans"
TALLIES = "tallies"

_FILES = "#files"  # the key under which a pack lists its binary files
_ARRAYS = "arrays"  # the key under which a record lists its arrays
_SEAL_SECONDS = 5  # A crash loses at most this much work, beyond the source in hand.


class ArrayPlace(NamedTuple):
    """Where an array lies among a pack's files."""

    file: str
    offset: int  # in bytes
    length: int  # in items


@dataclass(frozen=True)
class _FileCheck:
    bytes: int
    xxh128: str


@dataclass(frozen=True)
class PackFile:
    """A binary file of a pack, as it was when it was found to be intact."""

    path: Path
    changed: int  # its ctime, in nanoseconds
    xxh128: str | None  # The first packs of format version 1 have none.

    def check(self) -> None:
        """Raise if the file is no longer intact. It is read only if its time has changed.

        Call this after reading from it and before using what was read, so that no damaged value reaches a shard.
        """
        with contextlib.suppress(FileNotFoundError):
            changed = self.path.stat().st_ctime_ns
            if changed == self.changed or _checksum_at(self.path, changed) == self.xxh128:
                return
        raise DamagedWorkError(self.path)


@dataclass(frozen=True)
class StoredArray:
    """An array in a pack, which any job can read a part of."""

    file: PackFile
    offset: int
    count: int
    dtype: np.dtype[Any]

    def load(self, start: int = 0, stop: int | None = None) -> NDArray[Any]:
        """Items [start, stop), or as many of them as there are."""
        count = (self.count if stop is None else min(stop, self.count)) - start
        try:
            return np.fromfile(self.file.path, self.dtype, count, offset=self.offset + start * self.dtype.itemsize)
        finally:
            self.file.check()


@dataclass(frozen=True)
class Cached(Generic[Result]):
    """One result in a cache, with the arrays and files that belong to it."""

    result: Result
    files: dict[str, PackFile]  # those of its pack, by name
    arrays: dict[str, ArrayPlace]

    def array(self, name: str, dtype: DTypeLike) -> StoredArray | None:
        if (place := self.arrays.get(name)) is None:
            return None
        return StoredArray(self.files[place.file], place.offset, place.length, np.dtype(dtype))

    def file(self, name: str) -> PackFile | None:
        """The file that was attached under this name."""
        return self.files[self.arrays[name].file] if name in self.arrays else None


class PackWriter:
    """Collects results and their arrays. A pack counts once it is sealed, which writes its JSON file."""

    def __init__(self, folder: Path, synced: bool = True) -> None:
        self._folder, self._synced = folder, synced
        folder.mkdir(parents=True, exist_ok=True)
        self._begin()

    def _begin(self) -> None:
        self._name = secrets.token_hex(12)
        self._started = time.monotonic()
        self._records: dict[str, Any] = {}
        self._files: dict[str, BinaryIO] = {}
        self._attached: list[Path] = []
        self._arrays: dict[str, ArrayPlace] = {}

    def path(self, suffix: str) -> Path:
        """A name for a file that belongs to the pack."""
        return self._folder / f"{self._name}.{suffix}"

    def extend(self, name: str, values: NDArray[Any]) -> None:
        """Add to an array of the result that `add` will finish."""
        if name not in self._files:
            self._files[name] = self.path(name).open("wb")
        file = self._files[name]
        place = self._arrays.get(name) or ArrayPlace(Path(file.name).name, file.tell(), 0)
        self._arrays[name] = place._replace(length=place.length + len(values))
        file.write(values.tobytes())

    def attach(self, name: str, path: Path) -> None:
        """Make a whole file, which was named by the method `path`, part of the result that `add` will finish."""
        disk.sync(path)
        self._attached.append(path)
        self._arrays[name] = ArrayPlace(path.name, 0, 0)

    def add(self, key: str, result: object) -> None:
        """Store a record under its key, with the arrays and files that were given since the last one."""
        self._records[key] = records.to_json(result) | {_ARRAYS: records.to_json(self._arrays)}
        self._arrays = {}
        if time.monotonic() - self._started > _SEAL_SECONDS:
            self.seal()

    def seal(self) -> None:
        """Finish this pack, and begin the next."""
        for file in self._files.values():
            file.close()
            disk.sync(Path(file.name))
        if self._records:
            paths = [*(Path(file.name) for file in self._files.values()), *self._attached]
            checks = {path.name: _FileCheck(path.stat().st_size, _checksum(path)) for path in paths}
            disk.write_checked(self.path("json"), self._records | {_FILES: records.to_json(checks)}, self._synced)
        self._begin()


def read(folder: Path, kind: type[Result]) -> dict[str, Cached[Result]]:
    """The results in a cache, by key. One that is damaged or no longer fits `kind` is left out, and so made again."""
    found = {}
    for path in sorted(folder.glob("*.json")):
        for key, cached in _sound_results(path):
            if (result := records.parsed(kind, cached.result)) is not None:
                found[key] = replace(cached, result=result)
    return found


def unused(folder: Path, keys: Collection[str]) -> list[Path]:
    """The files of the packs that hold none of these keys, and of packs that were never sealed."""
    used = {path.stem for path in folder.glob("*.json") if any(key in keys for key, _ in _sound_results(path))}
    return [path for path in folder.glob("*") if path.name.partition(".")[0] not in used]


def _sound_results(pack: Path) -> Iterator[tuple[str, Cached[Any]]]:
    """A pack's results as JSON, apart from those that need a lost or damaged file."""
    stored = disk.read_checked(pack)
    checks = records.parsed(dict[str, _FileCheck], stored.pop(_FILES, {})) or {}
    listed = {key: record.pop(_ARRAYS, None) for key, record in stored.items() if isinstance(record, dict)}
    places = records.parsed(dict[str, dict[str, ArrayPlace]], listed) or {}
    needs = {key: {place.file for place in arrays.values()} for key, arrays in places.items()}
    intact = _intact_files(pack, set().union(*needs.values()), checks)
    for key, arrays in places.items():
        if needs[key] <= intact.keys():
            yield key, Cached(stored[key], intact, arrays)


def _intact_files(pack: Path, names: set[str], checks: dict[str, _FileCheck]) -> dict[str, PackFile]:
    """Those of a pack's files that are as they were written.

    Only a file that was changed or copied after the pack's JSON file is read. The first packs of format version 1
    have no `checks`, so there such a file is given up.
    """
    intact, has_read = {}, False
    for name in names:
        with contextlib.suppress(FileNotFoundError):
            status, sealed = (pack.parent / name).stat(), pack.stat().st_mtime_ns
            if name not in checks:
                is_intact = status.st_mtime_ns <= sealed
            elif status.st_size != checks[name].bytes:
                is_intact = False
            elif status.st_ctime_ns > sealed:
                is_intact, has_read = _checksum(pack.parent / name) == checks[name].xxh128, True
            else:
                is_intact = True
            if is_intact:
                checksum = checks[name].xxh128 if name in checks else None
                intact[name] = PackFile(pack.parent / name, status.st_ctime_ns, checksum)
    if has_read and intact.keys() == names:
        with contextlib.suppress(OSError):
            os.utime(pack)  # The next run need not read them again.
    return intact


@lru_cache(maxsize=1024)
def _checksum_at(path: Path, _changed: int) -> str:
    """A file's checksum, which is taken once for each time of change."""
    return _checksum(path)


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
