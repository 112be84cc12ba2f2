"""Streams and pieces: how a plan speaks of billions of rows without listing any.

A stream is the ordered rows that one group, or one stratum of it, gives to one split. It is a list of pieces, and a
piece picks rows of one span, which is a range of a file. It does so in three steps:

1. A scan has given each row of the span a label. Take the `label_rows` rows that have the piece's `label`.
2. A keyed permutation gives each of those a number. Keep the ones numbered [`subset_start`, `subset_stop`).
3. Count the kept rows in file order, and take rows [`start`, `stop`) of them.

Without a scan all rows have label 0, and without a subset step 2 keeps them all. A piece is then a plain range of rows.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shardmix.plan.allocate import apportion
from shardmix.plan.keyed import Ints
from shardmix.plan.packed import PIECE as PIECE
from shardmix.plan.packed import PackedPieces
from shardmix.plan.packed import Pieces as Pieces


@dataclass(frozen=True)
class Quota:
    """The rows that a stream is to have, with repeats."""

    rows: int
    # How many rows of each piece make up the part that is no whole lap. By default each piece gives its share.
    subset: Ints | None = None


@dataclass
class Laps:
    """A stream's rows as a sequence of laps. No row is twice in one lap, so repeating a group takes several."""

    distinct: list[PackedPieces] = field(default_factory=list)
    order: list[int] = field(default_factory=list)  # indices into `distinct`

    @classmethod
    def of(cls, distinct: list[Pieces], order: list[int]) -> "Laps":
        return cls(list(map(PackedPieces.of, distinct)), order)

    @classmethod
    def once(cls, pieces: Pieces) -> "Laps":
        return cls.of([pieces], [0])


@dataclass
class Stream:
    group: str
    stratum: str  # empty without `stratify`
    content: Laps

    @property
    def name(self) -> str:
        return f"{self.group}/{self.stratum}" if self.stratum else self.group

    @property
    def laps(self) -> list[Pieces]:
        """The pieces of each lap, in order."""
        distinct = [lap.unpacked() for lap in self.content.distinct]
        return [distinct[index] for index in self.content.order]

    @cached_property
    def rows(self) -> int:
        return sum(map(rows_of, self.laps))


def whole_pieces(spans: ArrayLike, labels: ArrayLike, rows: Ints) -> Pieces:
    """Pieces that each hold all the `rows` that have one of the labels in one of the spans."""
    pieces = np.zeros(len(rows), PIECE)
    pieces["span"], pieces["label"] = spans, labels
    pieces["label_rows"] = pieces["subset_stop"] = pieces["stop"] = rows
    pieces["shard"] = pieces["lap"] = -1
    return pieces


def joined(parts: list[Pieces]) -> Pieces:
    return np.concatenate(parts) if parts else np.zeros(0, PIECE)


def lengths(pieces: Pieces) -> Ints:
    """The rows of each piece."""
    result: Ints = pieces["stop"] - pieces["start"]
    return result


def subset_rows(pieces: Pieces) -> Ints:
    """The rows of the subset that each piece is a part of."""
    result: Ints = pieces["subset_stop"] - pieces["subset_start"]
    return result


def rows_of(pieces: Pieces) -> int:
    return int(lengths(pieces).sum())


def edges_of(sizes: ArrayLike) -> Ints:
    """The boundaries of parts of these sizes that lie end to end: 0, and then the running totals."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def starts_run(values: NDArray[Any]) -> NDArray[np.bool_]:
    """For each value, whether it is the first of a run of equal ones."""
    return np.append(True, values[1:] != values[:-1])[: len(values)]


def are_ranges(pieces: Pieces) -> NDArray[np.bool_]:
    """For each piece, whether its `start` and `stop` simply count the rows of its span."""
    result: NDArray[np.bool_] = (pieces["label"] == 0) & (subset_rows(pieces) == pieces["label_rows"])
    return result


def divide(pieces: Pieces, cuts: Ints) -> Pieces:
    """Cut a stream into parts at these positions, which begin with 0. A piece that lies across a cut is divided.

    In the result, `shard` is the number of each piece's part, and `position` where it starts within that part.
    """
    edges = edges_of(lengths(pieces))
    boundaries = np.union1d(edges, cuts)
    starts = boundaries[:-1]
    original = edges.searchsorted(starts, "right") - 1
    divided: Pieces = pieces[original]
    divided["start"] += starts - edges[original]
    divided["stop"] = divided["start"] + np.diff(boundaries)
    divided["shard"] = cuts.searchsorted(starts, "right") - 1
    divided["position"] = starts - cuts[divided["shard"]]
    return divided


def head(pieces: Pieces, rows: int) -> tuple[Pieces, Pieces]:
    """The first `rows` rows, and the others."""
    divided = divide(pieces, np.array([0, rows]))
    return divided[divided["shard"] == 0], divided[divided["shard"] == 1]


def sample(pieces: Pieces, rows: int) -> tuple[Pieces, Pieces]:
    """A uniform subset of `rows` rows, and the others. The pieces must be whole, and each gives its share."""
    return subset(pieces, np.array(apportion(rows, pieces["label_rows"].tolist()), np.int64))


def subset(pieces: Pieces, shares: Ints) -> tuple[Pieces, Pieces]:
    """A uniform subset of each whole piece, with as many rows as `shares` says, and the others."""
    chosen, others = pieces.copy(), pieces.copy()
    chosen["subset_stop"] = chosen["stop"] = others["subset_start"] = shares
    others["stop"] = subset_rows(others)
    return chosen[chosen["stop"] > 0], others[others["stop"] > 0]


def repeat(whole: Pieces, extra: Pieces, rest: Pieces, times: int, in_order: bool) -> Laps:
    """Laps that hold the `whole` stream `times` times, and then `extra`, which with `rest` makes up the whole.

    Unless the rows must stay `in_order`, each round starts with `extra`. That keeps the copies of every row a whole
    round apart.
    """
    parts = {"whole": whole, "extra": extra, "rest": rest}
    one_round = ["whole"] if in_order or not len(extra) else ["extra", "rest"]
    names = [name for name in [*one_round * times, "extra"] if len(parts[name])]
    distinct = list(dict.fromkeys(names))
    return Laps.of([parts[name] for name in distinct], [distinct.index(name) for name in names])
