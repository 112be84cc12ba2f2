"""The files in which the jobs of a deep check hand rows to each other: NumPy records, sorted by their field `hash`.

A job reads one share of the hashes at a time from all files, which bounds its memory.
"""

import secrets
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

Records = NDArray[Any]
Mask = NDArray[np.bool_]
Numbers = TypeVar("Numbers", int, NDArray[Any])

_PLACE = [("row", "<i8"), ("origin", "<i4")]  # `origin` is a source's number, or the `shard_origin` of a shard's
# A row, by the hash of its kept values. `allowance` is the number of the Allowance that a source's row is under.
ROW = np.dtype([("hash", "<u8"), *_PLACE, ("allowance", "<i4")])
# A source's row, by the hash of its split_key.
KEY = np.dtype([("hash", "<u8"), *_PLACE, ("split", "<i4")])
# A row, by the hash of its entity. It is `traced` if no other entity has a row with the same `values`.
MEMBER = np.dtype([("hash", "<u8"), *_PLACE, ("values", "<u8"), ("traced", "?")])
# Some `rows` that a shard has of a stratum, by the stratum's hash. The place is that of a source's row in the stratum.
TALLY = np.dtype([("hash", "<u8"), *_PLACE, ("in_group", "?"), ("shard", "<i4"), ("rows", "<i8")])
# A source's row, by two hashes of the columns of `dedupe`. Of equal rows, the one with the lowest `rank` stays.
VALUE = np.dtype([("hash", "<u8"), ("check", "<u8"), ("rank", "<u8"), ("origin", "<i4")])
# A row that `dedupe` must drop. Its rank stands in place of a hash.
COPY = np.dtype([("hash", "<u8")])

# In place of an allowance's number, for a row that a range of the plan puts in a shard, and for a shard's own row.
EXACTLY_ONCE = -1

_RUN = 1 << 19  # records that are sorted and written at a time


def row_type(labelled: bool, measured: bool) -> np.dtype[Any]:
    """ROW, with further fields for a source's row: the hash of its entity or stratum as `label`, and its `measure`."""
    return np.dtype([*ROW.descr, *[("label", "<u8")] * labelled, *[("measure", "<f8")] * measured])


def shard_origin(shard: int) -> int:
    """The `origin` of a shard's rows. It is negative, which tells it from a source's number."""
    return ~shard


def shard_of(origin: Numbers) -> Numbers:
    """The reverse of `shard_origin`."""
    return ~origin


def in_shard(records: Records) -> Mask:
    """Marks the records that are a shard's rows, and not a source's."""
    marks: Mask = records["origin"] < 0
    return marks


def make(dtype: np.dtype[Any], count: int, **fields: ArrayLike) -> Records:
    """Fields that are not given are zero."""
    records = np.zeros(count, dtype)
    for name, values in fields.items():
        records[name] = values
    return records


def changes(values: NDArray[Any]) -> Mask:
    """Marks the first of each run of equal values."""
    return np.append(True, values[1:] != values[:-1])[: len(values)]


class Writer:
    """Writes records of one type. Its files count once a job's findings name them, so a job can be run again."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._held: list[Records] = []
        self._count = 0
        self._files: list[str] = []

    def add(self, records: Records) -> None:
        if len(records):
            self._held.append(records)
            self._count += len(records)
        if self._count >= _RUN:
            self._flush()

    def close(self) -> list[str]:
        """Gives the names of the files."""
        self._flush()
        return self._files

    def _flush(self) -> None:
        if self._held:
            records = np.concatenate(self._held)
            self._held, self._count = [], 0
            self._files.append(f"{secrets.token_hex(12)}.npy")
            np.save(self._folder / self._files[-1], records[records["hash"].argsort()])


@dataclass(frozen=True)
class Slice:
    """Records [start, stop) of a file."""

    path: Path
    start: int
    stop: int


@dataclass(frozen=True)
class Share:
    """All records whose hashes lie in one interval."""

    slices: list[Slice]  # none is empty

    @classmethod
    def between(cls, paths: list[Path], low: int, high: int) -> "Share":
        slices = []
        for path in paths:
            records = np.load(path, mmap_mode="r")
            start, stop = (bisect_left(records, edge, key=lambda record: int(record["hash"])) for edge in (low, high))
            if start < stop:
                slices.append(Slice(path, start, stop))
        return cls(slices)

    def __len__(self) -> int:
        return sum(part.stop - part.start for part in self.slices)

    def read(self) -> Records:
        """The records, in no order. There must be some."""
        return np.concatenate([np.array(np.load(s.path, mmap_mode="r")[s.start : s.stop]) for s in self.slices])

    def divided(self, most: int) -> Iterator["Share"]:
        """Parts of at most `most` records. A part is larger only if all its records have one hash."""
        if len(self) <= most:
            yield from [self] if self else []
            return
        hashes = (np.load(s.path, mmap_mode="r")["hash"][[s.start, s.stop - 1]].tolist() for s in self.slices)
        ends = [end for pair in hashes for end in pair]
        if min(ends) == max(ends):
            yield self
            return
        longest = max(self.slices, key=lambda part: part.stop - part.start)
        middle = int(np.load(longest.path, mmap_mode="r")["hash"][(longest.start + longest.stop) // 2])
        paths = [part.path for part in self.slices]
        for low, high in ((min(ends), middle), (middle, middle + 1), (middle + 1, max(ends) + 1)):
            yield from Share.between(paths, low, high).divided(most)


@dataclass(frozen=True)
class Shares:
    """Those of the `count` equal intervals of the hashes that one job works through."""

    paths: list[Path]  # all the sorted files of one type of record
    numbers: range
    count: int

    def __iter__(self) -> Iterator[Share]:
        for number in self.numbers:
            yield Share.between(self.paths, (number << 64) // self.count, ((number + 1) << 64) // self.count)
