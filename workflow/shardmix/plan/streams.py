"""Streams: the ordered rows that one group, or one stratum of it, gives to one split.

A span is a run of rows in one file, each with a label. Of the `size` rows that have a piece's label, the piece
considers those that a keyed permutation sends into [a, b), in file order, and of them it holds [lo, hi).
Without a scan all rows have label 0, and without a subset [a, b) is [0, size): a piece is then a plain range.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmix.plan.allocate import apportion
from shardmix.plan.keyed import Ints

Pieces = NDArray[Any]
PIECE = np.dtype(
    [
        ("span", "<i4"),
        ("label", "<i4"),
        *((name, "<i8") for name in ("label_rows", "subset_start", "subset_stop", "start", "stop")),
        ("entity", "<u8"),  # the hash of the keep_together key
        # A placed piece starts at slot `at` of `shard`, or at position `at` of the permuted lap `lap`.
        ("shard", "<i4"),
        ("lap", "<i4"),
        ("position", "<i8"),
    ]
)


def whole_pieces(spans: Any, labels: Any, sizes: Any) -> Pieces:
    pieces = np.zeros(len(sizes), PIECE)
    pieces["span"], pieces["label"] = spans, labels
    pieces["label_rows"] = pieces["subset_stop"] = pieces["stop"] = sizes
    pieces["shard"] = pieces["lap"] = -1
    return pieces


def joined(parts: list[Pieces]) -> Pieces:
    return np.concatenate(parts) if parts else np.zeros(0, PIECE)


def lengths(pieces: Pieces) -> Ints:
    result: Ints = pieces["stop"] - pieces["start"]
    return result


def rows_of(pieces: Pieces) -> int:
    return int(lengths(pieces).sum())


def edges_of(sizes: Any) -> Ints:
    """0 and the running totals."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def are_ranges(pieces: Pieces) -> NDArray[np.bool_]:
    result: NDArray[np.bool_] = (pieces["label"] == 0) & (
        pieces["subset_stop"] - pieces["subset_start"] == pieces["label_rows"]
    )
    return result


def divide(pieces: Pieces, cuts: Ints) -> Pieces:
    """Cut a stream at these positions. `shard` becomes the part's number and `at` the position within it."""
    edges = edges_of(lengths(pieces))
    marks = np.union1d(edges, cuts)
    starts = marks[:-1]
    index = edges.searchsorted(starts, "right") - 1
    parts: Pieces = pieces[index]
    parts["start"] += starts - edges[index]
    parts["stop"] = parts["start"] + np.diff(marks)
    parts["shard"] = cuts.searchsorted(starts, "right") - 1
    parts["position"] = starts - cuts[parts["shard"]]
    return parts


def head(pieces: Pieces, rows: int) -> tuple[Pieces, Pieces]:
    """The first `rows` rows, and the others."""
    parts = divide(pieces, np.array([0, rows]))
    return parts[parts["shard"] == 0], parts[parts["shard"] == 1]


def sample(pieces: Pieces, rows: int) -> tuple[Pieces, Pieces]:
    """A uniform subset of whole pieces, to which each gives its share, and the other rows."""
    chosen, others = pieces.copy(), pieces.copy()
    chosen["subset_stop"] = chosen["stop"] = others["subset_start"] = apportion(rows, pieces["label_rows"].tolist())
    others["stop"] = others["subset_stop"] - others["subset_start"]
    return chosen[chosen["stop"] > 0], others[others["stop"] > 0]


@dataclass
class Stream:
    group: str
    stratum: str
    laps: list[Pieces] = field(default_factory=list)  # no row is twice in one lap
    supply: int = 0  # the rows that it could choose from

    @property
    def name(self) -> str:
        return f"{self.group}/{self.stratum}" if self.stratum else self.group

    @property
    def rows(self) -> int:
        return sum(map(rows_of, self.laps))


def repeat(whole: Pieces, extra: Pieces, rest: Pieces, times: int, in_order: bool) -> list[Pieces]:
    """`times` laps of the whole and one of `extra`, which with `rest` makes up the whole.

    Starting each round with `extra` keeps the copies of every row a whole round apart.
    """
    laps = [whole] * times if in_order or not len(extra) else [extra, rest] * times
    return [lap for lap in (*laps, extra) if len(lap)]
