"""Holding millions of pieces in a fraction of their size.

Many files with many strata or entities make a piece for every few rows. Most fields of such pieces fit in a byte, so
they rest in the narrowest integers that hold them. Arithmetic on those could overflow, so they only come out as PIECE.
"""

from collections.abc import Iterable, Iterator, MutableMapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from shardmix.plan.keyed import Ints

Key = TypeVar("Key")

# An array of PIECE. A plan can have millions of pieces, which are too many for Python objects.
Pieces = NDArray[Any]
PIECE = np.dtype(
    [
        ("span", "<i4"),  # its number in the plan's list of spans
        ("label", "<i4"),
        ("label_rows", "<i8"),
        ("subset_start", "<i8"),
        ("subset_stop", "<i8"),
        ("start", "<i8"),
        ("stop", "<i8"),
        ("entity", "<u8"),  # the hash of the keep_together key
        # The planner sets one of `shard` and `lap`, and the other stays -1. The piece's rows fill consecutive slots of
        # that shard, or consecutive positions of that lap, from `position` on.
        ("shard", "<i4"),
        ("lap", "<i4"),
        ("position", "<i8"),
    ]
)
BLOCK = 1 << 15  # This many pieces are unpacked at a time.
_FEWEST = 100  # Fewer pieces are not worth the time that packing takes.


@dataclass(frozen=True, eq=False)
class PackedPieces:
    """Pieces at rest. All that it gives out is a copy."""

    _narrow: NDArray[Any]

    @classmethod
    def of(cls, pieces: Pieces) -> "PackedPieces":
        if len(pieces) < _FEWEST:
            return cls(pieces.copy())
        return cls(pieces.astype([(name, _narrowest(pieces[name])) for name in PIECE.names or ()]))

    @classmethod
    def joined(cls, parts: Iterable[Pieces]) -> "PackedPieces":
        """The parts end to end. If they come from a generator, they are never all held unpacked."""
        packed = [cls.of(block)._narrow for block in _in_blocks(parts)]
        if len(packed) > 1:  # A short last block has stayed wide, and would make all others so.
            packed[-1] = packed[-1].astype([(name, _narrowest(packed[-1][name])) for name in PIECE.names or ()])
        return cls(np.concatenate(packed) if packed else np.zeros(0, PIECE))

    def __len__(self) -> int:
        return len(self._narrow)

    def __getitem__(self, index: slice | Ints | NDArray[np.bool_]) -> Pieces:
        return self._narrow[index].astype(PIECE)

    def unpacked(self) -> Pieces:
        return self[:]

    def blocks(self) -> Iterator[Pieces]:
        """All pieces in order, some at a time."""
        return (self[start : start + BLOCK] for start in range(0, len(self), BLOCK))

    def column(self, name: str) -> Ints:
        return self._narrow[name].astype(PIECE[name])

    def selected(self, index: Ints | NDArray[np.bool_]) -> "PackedPieces":
        return PackedPieces(self._narrow[index])


class PackedDict(MutableMapping[Key, Pieces]):
    """A dict of pieces, in which only the value in hand is unpacked."""

    def __init__(self) -> None:
        self._packed: dict[Key, PackedPieces] = {}

    def __getitem__(self, key: Key) -> Pieces:
        return self._packed[key].unpacked()

    def __setitem__(self, key: Key, pieces: Pieces) -> None:
        self._packed[key] = PackedPieces.of(pieces)

    def __delitem__(self, key: Key) -> None:
        del self._packed[key]

    def __contains__(self, key: object) -> bool:
        return key in self._packed

    def __iter__(self) -> Iterator[Key]:
        return iter(self._packed)

    def __len__(self) -> int:
        return len(self._packed)


def _narrowest(values: Ints) -> np.dtype[Any]:
    """The smallest type with the same sign that holds these values."""
    low, high = int(values.min()), int(values.max())
    kinds = (np.dtype(f"<{values.dtype.kind}{size}") for size in (1, 2, 4, 8))
    return next(kind for kind in kinds if np.iinfo(kind).min <= low and high <= np.iinfo(kind).max)


def _in_blocks(parts: Iterable[Pieces]) -> Iterator[Pieces]:
    """Join neighbouring parts until they fill a block."""
    waiting, count = [], 0
    for part in filter(len, parts):
        waiting.append(part)
        count += len(part)
        if count >= BLOCK:
            yield np.concatenate(waiting) if len(waiting) > 1 else part
            waiting, count = [], 0
    if waiting:
        yield np.concatenate(waiting)
