"""The second step of `dedupe`: finding, in one partition of the hashes, the rows whose value an earlier run has."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from shardmix.model.duplicates import HASHED_ROW, PartitionCopies, Partitions, UnitHashes
from shardmix.plan.keyed import Ints
from shardmix.plan.streams import starts_run
from shardmix.storage.packs import Cached, PackWriter, StoredArray

BYTES_PER_HASH = 160  # a job's memory for each hash of its partition, with all the copies that sorting makes
# A hash lies within this many square roots of a run's length from its expected place, to four standard deviations.
_MARGIN = 2


class _Run(NamedTuple):
    hashes: StoredArray
    position: int  # of its unit's first row


def firsts(hashed: np.ndarray) -> Ints:
    """Give the index of the first `HASHED_ROW` with each hash, in the order of the hashes."""
    if not len(hashed):
        return np.zeros(0, np.int64)
    # With the indices in place of the hashes' last bits, a plain sort will do. That is several times as fast.
    bits = np.uint64(len(hashed).bit_length())
    packed = hashed["high"] >> bits << bits | np.arange(len(hashed), dtype=np.uint64)
    packed.sort()
    leading = packed >> bits
    order = (packed - (leading << bits)).view(np.int64)
    del packed
    high, low = hashed["high"][order], hashed["low"][order]
    clashes = (starts_run(high) | starts_run(low)) & ~starts_run(leading)
    if clashes.any():  # Different hashes have the same leading bits, so those rows are sorted by all of theirs.
        places = np.flatnonzero(np.isin(leading, leading[clashes]))
        resorted = places[np.lexsort((low[places], high[places]))]
        order[places], high[places], low[places] = order[resorted], high[resorted], low[resorted]
    found: Ints = order[starts_run(high) | starts_run(low)]
    return found


def store_copies(partitions: Partitions, number: int, hashes: Sequence[Cached[UnitHashes]], writer: PackWriter) -> None:
    """Match one partition. `hashes` has those of each unit in the ranking."""
    runs = list(_runs(partitions, hashes))
    expected = sum(run.hashes.count for run in runs) // partitions.count
    wanted_from = sum(unit.rows for unit in partitions.ranking.units[: partitions.units_done])
    low, high = ((edge << 64) // partitions.count for edge in (number, number + 1))
    held, added, copies = [np.zeros(0, HASHED_ROW)], 0, 0
    for run in runs:
        held.append(_between(run.hashes, low, high))
        held[-1]["row"] += run.position
        added += len(held[-1])
        # Values that are in very many runs can crowd one partition. Each is held only once from here on.
        if run is runs[-1] or added > 1.2 * expected:
            hashed = np.concatenate(held)
            held.clear()
            is_first = np.zeros(len(hashed), bool)
            is_first[firsts(hashed)] = True
            positions = np.sort(hashed["row"][~is_first & (hashed["row"] >= wanted_from)])
            writer.extend("copies", positions)
            held, added, copies = [hashed.compress(is_first)], 0, copies + len(positions)
            del hashed
    writer.add(partitions.key(number), PartitionCopies(copies))


def _runs(partitions: Partitions, hashes: Sequence[Cached[UnitHashes]]) -> Iterator[_Run]:
    """All runs, in the order in which their rows win."""
    position = 0
    for unit, cached in zip(partitions.ranking.units, hashes, strict=True):
        stored = cached.array("hashes", HASHED_ROW)
        assert stored
        offset = stored.offset
        for length in cached.result.runs:
            yield _Run(replace(stored, offset=offset, count=length), position)
            offset += length * HASHED_ROW.itemsize
        position += unit.rows


def _between(run: StoredArray, low: int, high: int) -> np.ndarray:
    """The part of a run with `low <= hash < high`. Hashes are uniform, so one read near there nearly always has it."""
    margin = 1 + int(_MARGIN * math.sqrt(run.count))
    while True:
        start = max(0, (low * run.count >> 64) - margin)
        stop = min(run.count, (high * run.count >> 64) + margin)
        near = run.load(start, stop)
        hashes = near["high"]
        if (start == 0 or hashes[0] < low) and (stop == run.count or hashes[-1] >= high):
            inside: np.ndarray = near.compress((hashes >= low) & (hashes <= high - 1))
            return inside
        margin *= 4
