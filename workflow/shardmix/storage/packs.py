"""Cached results of per-file jobs. A pack holds many files' results, so the cache grows with the jobs."""

import contextlib
import hashlib
import os
import secrets
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xxhash
from numpy.typing import NDArray

from shardmix.storage import disk

Record = dict[str, Any]
_FILES = "#files"  # the entry of a pack that has the sizes and checksums of its files
_SEAL_SECONDS = 5  # what a crash can cost, beyond the file in hand


@dataclass(frozen=True)
class StoredArray:
    """Where a small array lies within a file."""

    path: str
    offset: int
    count: int
    dtype: Any


class PackWriter:
    """Collects records and their arrays. A pack counts once its JSON file is there."""

    def __init__(self, folder: Path, synced: bool = True) -> None:
        self._folder, self._synced = folder, synced
        folder.mkdir(parents=True, exist_ok=True)
        self._begin()

    def _begin(self) -> None:
        self._name = secrets.token_hex(12)
        self._started = time.monotonic()
        self._records: dict[str, Record] = {}
        self._files: dict[str, BinaryIO] = {}
        self._attached: list[Path] = []
        self._arrays: dict[str, list[Any]] = {}

    def path(self, suffix: str) -> Path:
        """A file that belongs to the pack."""
        return self._folder / f"{self._name}.{suffix}"

    def extend(self, name: str, values: NDArray[Any]) -> None:
        """Add to an array of the record that `add` will finish."""
        if name not in self._files:
            self._files[name] = self.path(name).open("wb")
        file = self._files[name]
        self._arrays.setdefault(name, [Path(file.name).name, file.tell(), 0])[2] += len(values)
        file.write(values.tobytes())

    def attach(self, name: str, path: Path) -> None:
        """Make a whole file, named by `path`, part of the record that `add` will finish."""
        disk.sync(path)
        self._attached.append(path)
        self._arrays[name] = [path.name, 0, 0]

    def add(self, key: str, record: Record) -> None:
        self._records[key] = record | {"arrays": self._arrays}
        self._arrays = {}
        if time.monotonic() - self._started > _SEAL_SECONDS:
            self.seal()

    def seal(self) -> None:
        for file in self._files.values():
            file.close()
            disk.sync(Path(file.name))
        if self._records:
            paths = [*(Path(file.name) for file in self._files.values()), *self._attached]
            files = {path.name: {"bytes": path.stat().st_size, "xxh128": _checksum(path)} for path in paths}
            disk.write_checked(self.path("json"), self._records | {_FILES: files}, synced=self._synced)
        self._begin()


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def _intact_files(pack: Path, names: set[str], stated: dict[str, Record]) -> set[str]:
    """Those of a pack's files that are as they were written, when their sizes and checksums were `stated`.

    Only a file that was changed or copied after the pack's JSON file is read. The first packs of format version 1
    state nothing, so there such a file is given up.
    """
    intact, hashed = set(), False
    for name in names:
        with contextlib.suppress(FileNotFoundError):
            status, sealed = (pack.parent / name).stat(), pack.stat().st_mtime_ns
            if name not in stated:
                good = status.st_mtime_ns <= sealed
            elif (good := status.st_size == stated[name]["bytes"]) and status.st_ctime_ns > sealed:
                good, hashed = _checksum(pack.parent / name) == stated[name]["xxh128"], True
            intact |= {name} if good else set()
    if hashed and intact == names:
        with contextlib.suppress(OSError):
            os.utime(pack)  # the next run need not read them again
    return intact


def _packs(folder: Path) -> Iterator[tuple[Path, dict[str, Record]]]:
    """Each pack with its records. A record that needs a lost or damaged file is left out, and so is made again."""
    for path in sorted(folder.glob("*.json")):
        pack = disk.read_checked(path)
        stated = pack.pop(_FILES, {})
        needs = {key: {name for name, _, _ in record["arrays"].values()} for key, record in pack.items()}
        intact = _intact_files(path, set().union(*needs.values()), stated)
        yield path, {key: record for key, record in pack.items() if needs[key] <= intact}


def records(folder: Path) -> dict[str, Record]:
    return {key: record for _, pack in _packs(folder) for key, record in pack.items()}


def unused(folder: Path, keys: Collection[str]) -> list[Path]:
    """The files of the packs that hold none of these keys, and of packs that were never finished."""
    used = {path.stem for path, pack in _packs(folder) if any(key in keys for key in pack)}
    return [path for path in folder.glob("*") if path.name.partition(".")[0] not in used]


def locate(folder: Path, record: Record, name: str, dtype: Any) -> StoredArray | None:
    if name not in record["arrays"]:
        return None
    file, offset, count = record["arrays"][name]
    return StoredArray(str(folder / file), offset, count, np.dtype(dtype))


def load(array: StoredArray, start: int = 0, stop: int | None = None) -> NDArray[Any]:
    count = (array.count if stop is None else min(stop, array.count)) - start
    return np.fromfile(array.path, array.dtype, count, offset=array.offset + start * array.dtype.itemsize)
