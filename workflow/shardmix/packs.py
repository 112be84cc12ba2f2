"""Cached results of per-file jobs. A pack holds many files' results, so the cache grows with the jobs."""

import secrets
import time
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from shardmix import disk
from shardmix.model import Stored

Record = dict[str, Any]
_SEAL_SECONDS = 5  # what a crash can cost, beyond the file in hand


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
            disk.write_json(self.path("json"), self._records, synced=self._synced)
        self._begin()


def _packs(folder: Path) -> Iterator[tuple[Path, dict[str, Record]]]:
    for path in sorted(folder.glob("*.json")):
        yield path, disk.read_json(path, {})


def records(folder: Path) -> dict[str, Record]:
    present = {path.name for path in folder.glob("*")}
    return {
        key: record
        for _, pack in _packs(folder)
        for key, record in pack.items()
        if all(name in present for name, _, _ in record["arrays"].values())
    }


def unused(folder: Path, keys: Collection[str]) -> list[Path]:
    """The files of the packs that hold none of these keys, and of packs that were never finished."""
    used = {path.stem for path, pack in _packs(folder) if any(key in keys for key in pack)}
    return [path for path in folder.glob("*") if path.name.partition(".")[0] not in used]


def locate(folder: Path, record: Record, name: str, dtype: Any) -> Stored | None:
    if name not in record["arrays"]:
        return None
    file, offset, count = record["arrays"][name]
    return Stored(str(folder / file), offset, count, np.dtype(dtype))


def load(array: Stored, start: int = 0, stop: int | None = None) -> NDArray[Any]:
    count = (array.count if stop is None else min(stop, array.count)) - start
    return np.fromfile(array.path, array.dtype, count, offset=array.offset + start * array.dtype.itemsize)
