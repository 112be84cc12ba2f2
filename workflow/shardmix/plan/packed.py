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
_NAMES = PIECE.names or ()
BLOCK = 1 << 15  # This many pieces are unpacked at a time.
_FEWEST = 100  # Fewer pieces are not worth the time that packing takes.


@dataclass(frozen=True, eq=False)
class PackedPieces:
    """Pieces at rest. All that it gives out is a copy."""

    _count: int
    _columns: dict[str, Ints]  # One with a single value stands for that value in all pieces.

    @classmethod
    def of(cls, pieces: Pieces) -> "PackedPieces":
        pack = _narrowed if len(pieces) >= _FEWEST else np.copy
        return cls(len(pieces), {name: pack(pieces[name]) for name in _NAMES})

    @classmethod
    def joined(cls, parts: Iterable[Pieces]) -> "PackedPieces":
        """The parts end to end. If they come from a generator, they are never all held unpacked."""
        blocks = [cls(len(block), {name: _narrowed(block[name]) for name in _NAMES}) for block in _in_blocks(parts)]
        if not blocks:
            return cls.of(np.zeros(0, PIECE))
        columns = {
            name: _narrowed(np.concatenate([np.broadcast_to(each._columns.pop(name), len(each)) for each in blocks]))
            for name in _NAMES
        }
        return cls(sum(map(len, blocks)), columns)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: slice | Ints) -> Pieces:
        chosen = self.selected(index)
        pieces = np.empty(len(chosen), PIECE)
        for name, values in chosen._columns.items():
            pieces[name] = values
        return pieces

    def selected(self, index: slice | Ints) -> "PackedPieces":
        """The pieces in a slice, or at some places."""
        count = len(range(self._count)[index]) if isinstance(index, slice) else len(index)
        return PackedPieces(count, {name: own if len(own) == 1 else own[index] for name, own in self._columns.items()})

    def unpacked(self) -> Pieces:
        return self[:]

    def blocks(self) -> Iterator[Pieces]:
        """All pieces in order, some at a time."""
        return (self[start : start + BLOCK] for start in range(0, len(self), BLOCK))

    def column(self, name: str) -> Ints:
        return np.broadcast_to(self._columns[name], self._count).astype(PIECE[name])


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


def _narrowed(values: Ints) -> Ints:
    """A copy in the smallest type with the same sign that holds the values. Of equal values it has only one."""
    low, high = int(values.min()), int(values.max())
    kinds = (np.dtype(f"<{values.dtype.kind}{size}") for size in (1, 2, 4, 8))
    kind = next(kind for kind in kinds if np.iinfo(kind).min <= low and high <= np.iinfo(kind).max)
    return (values[:1] if low == high else values).astype(kind)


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
