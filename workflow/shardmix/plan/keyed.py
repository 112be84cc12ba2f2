"""Randomness as a keyed hash of position, so that no library version can change an order."""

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


def key(*parts: str | int) -> int:
    """A 64-bit key for a seed and a purpose."""
    return int.from_bytes(hashlib.sha256(json.dumps(parts).encode()).digest()[:8], "little")


def hashed(values: Ints, salt: int) -> Hashes:
    """SplitMix64 of each value. Under one salt, different values never collide."""
    result = values.astype(np.uint64)
    for start in range(0, len(result), _BLOCK):
        x = result[start : start + _BLOCK]
        x *= np.uint64(0x9E3779B97F4A7C15)
        x += np.uint64(salt)
        x ^= x >> np.uint64(30)
        x *= np.uint64(0xBF58476D1CE4E5B9)
        x ^= x >> np.uint64(27)
        x *= np.uint64(0x94D049BB133111EB)
        x ^= x >> np.uint64(31)
    return result


def _index_bits(size: int) -> np.uint64:
    return np.uint64(max(size - 1, 1).bit_length())


def sort_keys(indices: Ints, size: int, salt: int) -> Hashes:
    """The keys by which `shuffled` sorts these of its numbers: a hash, with the number itself in the lowest bits."""
    keys = hashed(indices, salt)
    keys <<= _index_bits(size)
    keys |= indices
    return keys


def shuffled(size: int, salt: int) -> NDArray[np.uint32]:
    """0 … size-1 in the order of their hashes."""
    keys = np.empty(size, np.uint64)
    for start in range(0, size, _BLOCK):
        keys[start : start + _BLOCK] = sort_keys(
            np.arange(start, min(start + _BLOCK, size), dtype=np.uint64), size, salt
        )
    keys.sort()
    keys &= (np.uint64(1) << _index_bits(size)) - np.uint64(1)
    return keys.astype(np.uint32)


def permuted(positions: Ints, size: int, salt: int) -> Ints:
    """Where a keyed permutation of 0 … size-1 sends each position, without building it."""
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
    return (hashed(np.arange(_ROUNDS * side), salt) % np.uint64(side)).astype(np.uint32).reshape(_ROUNDS, side)


def _feistel(positions: Ints, size: int, salt: int) -> Ints:
    """Permute the cells of the smallest square that holds `size`."""
    side = math.isqrt(size - 1) + 1
    high = positions // side
    left, right = high.astype(np.uint32), (positions - high * side).astype(np.uint32)
    for table in _round_tables(side, salt):
        left += table.take(right)
        np.minimum(left, left - np.uint32(side), out=left)  # modulo side: a negative difference wraps around
        left, right = right, left
    result: Ints = left.astype(np.int64) * side + right
    return result
