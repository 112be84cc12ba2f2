"""The last step of `dedupe`: gathering the copies from all partitions into one bit for each row of each unit."""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np
import xxhash

from shardmix.model.duplicates import BITS, POSITION, Contender, PartitionCopies, UnitHashes, Verdict
from shardmix.storage.packs import Cached, PackWriter, StoredArray

WINDOW_ROWS = 1 << 24  # The copies among this many rows are read at a time, which takes a byte for each row.
_STEP = 1 << 20  # rows or positions. It is a multiple of 8.


class Copies:
    """The copies in all partitions, to be asked for in the order of their positions."""

    def __init__(self, partitions: Sequence[Cached[PartitionCopies]]) -> None:
        self._arrays = [stored for cached in partitions if (stored := cached.array("copies", POSITION))]
        self._start, self._window = 0, np.zeros(0, bool)

    def among(self, start: int, stop: int) -> np.ndarray:
        """Give a mask of the copies at the positions [start, stop)."""
        if stop > self._start + len(self._window):
            self._start, self._window = start, np.zeros(max(WINDOW_ROWS, stop - start), bool)
            for stored in self._arrays:
                first, last = (_place_of(edge, stored) for edge in (start, start + len(self._window)))
                for low in range(first, last, _STEP):
                    self._window[stored.load(low, min(last, low + _STEP)) - start] = True
        return self._window[start - self._start : stop - self._start]


def _place_of(position: int, stored: StoredArray) -> int:
    return bisect_left(range(stored.count), position, key=lambda place: stored.load(place, place + 1)[0])


def store_verdict(
    unit: Contender, position: int, hashes: Cached[UnitHashes], copies: Copies, writer: PackWriter
) -> None:
    """Store the kept rows of the unit whose first row is at `position`."""
    candidates = hashes.array("candidates", BITS)
    assert candidates
    lost, digest = 0, xxhash.xxh3_128()
    for start in range(0, unit.rows, _STEP):
        is_copy = copies.among(position + start, position + min(unit.rows, start + _STEP))
        bits = candidates.load(start // 8, (start + _STEP) // 8) & ~np.packbits(is_copy)
        writer.extend("kept", bits)
        digest.update(bits.tobytes())
        lost += int(is_copy.sum())
    writer.add(unit.verdict_key, Verdict(digest.hexdigest(), lost, hashes.result.nulls, hashes.result.flow))
