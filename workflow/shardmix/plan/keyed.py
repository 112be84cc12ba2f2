"""Randomness as a keyed hash of position, so that no library version can change an order.

Every shuffle and every split by fraction comes from here. Published shards depend on these numbers, so they must never
change.
"""

import hashlib
import json
import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.integer[Any]]
Hashes = NDArray[np.uint64]

_BLOCK = 1 << 15  # keeps the temporaries of one step in the processor's cache
_TABLE = 1 << 10  # up to here a Feistel network has too few states to mix well, and a table is cheap
_ROUNDS = 6


def salt_for(*parts: str | int) -> int:
    """Derive a 64-bit salt from a seed and words for its purpose."""
    return int.from_bytes(hashlib.sha256(json.dumps(parts).encode()).digest()[:8], "little")


def hashed(values: Ints, salt: int) -> Hashes:
    """Give the SplitMix64 hash of each value. Under one salt, different values never collide."""
    result = values.astype(np.uint64)
    for start in range(0, len(result), _BLOCK):
        block = result[start : start + _BLOCK]
        block *= np.uint64(0x9E3779B97F4A7C15)
        block += np.uint64(salt)
        block ^= block >> np.uint64(30)
        block *= np.uint64(0xBF58476D1CE4E5B9)
        block ^= block >> np.uint64(27)
        block *= np.uint64(0x94D049BB133111EB)
        block ^= block >> np.uint64(31)
    return result


def _index_bits(size: int) -> np.uint64:
    """Count the bits that the numbers 0 … size-1 need."""
    return np.uint64(max(size - 1, 1).bit_length())


def sort_keys(indices: Ints, size: int, salt: int) -> Hashes:
    """Give the keys by which `shuffled(size, salt)` sorts these indices.

    A key is a hash with the index itself in the lowest bits, so no two are equal.
    """
    keys = hashed(indices, salt)
    keys <<= _index_bits(size)
    keys |= indices
    return keys


def shuffled(size: int, salt: int) -> NDArray[np.uint32]:
    """Give the numbers 0 … size-1 in the order of their hashes."""
    keys = np.empty(size, np.uint64)
    for start in range(0, size, _BLOCK):
        keys[start : start + _BLOCK] = sort_keys(
            np.arange(start, min(start + _BLOCK, size), dtype=np.uint64), size, salt
        )
    keys.sort()
    keys &= (np.uint64(1) << _index_bits(size)) - np.uint64(1)
    return keys.astype(np.uint32)


def permuted(positions: Ints, size: int, salt: int) -> Ints:
    """Give the place to which a keyed permutation of 0 … size-1 sends each position, without building all of it.

    The Feistel network permutes a slightly larger range, so it is applied again to results that fall beyond `size`.
    """
    if size <= _TABLE:
        return shuffled(size, salt)[positions].astype(np.int64)
    result = np.empty(len(positions), np.int64)
    for start in range(0, len(positions), _BLOCK):
        block = _feistel(positions[start : start + _BLOCK], size, salt)
        while len(outside := np.flatnonzero(block >= size)):
            block[outside] = _feistel(block[outside], size, salt)
        result[start : start + _BLOCK] = block
    return result


@lru_cache(maxsize=16)
def _round_tables(side: int, salt: int) -> NDArray[np.uint32]:
    """Tabulate the function of each Feistel round: one row a round, with `side` hashes below `side`."""
    return (hashed(np.arange(_ROUNDS * side), salt) % np.uint64(side)).astype(np.uint32).reshape(_ROUNDS, side)


def _feistel(positions: Ints, size: int, salt: int) -> Ints:
    """Send each position through a keyed permutation of the smallest square number of cells that holds `size`."""
    side = math.isqrt(size - 1) + 1
    high = positions // side
    left, right = high.astype(np.uint32), (positions - high * side).astype(np.uint32)
    for table in _round_tables(side, salt):
        left += table.take(right)
        np.minimum(left, left - np.uint32(side), out=left)  # modulo side: a negative difference wraps around
        left, right = right, left
    result: Ints = left.astype(np.int64) * side + right
    return result


def permuted_each(positions: Ints, sizes: Ints, salts: Hashes) -> Ints:
    """Like `permuted`, where each position has a size and a salt of its own. It gives other permutations."""
    result = positions.astype(np.uint64)
    sides = np.ceil(np.sqrt(sizes)).astype(np.uint64)
    pending = np.arange(len(result))
    while len(pending):
        side, salt = sides[pending], salts[pending]
        left, right = np.divmod(result[pending], side)
        for turn in range(_ROUNDS):
            left, right = right, (left + hashed(right ^ salt, turn) % side) % side
        result[pending] = left * side + right
        pending = pending[result[pending] >= sizes[pending]]
    # Walking out of a small square favours some places. A turn by a keyed amount makes all equally likely.
    turned: Ints = (result + salts % sizes.astype(np.uint64)).astype(np.int64) % sizes
    return turned
