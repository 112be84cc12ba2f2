"""Finding which rows of a file each piece of the plan stands for.

A piece does not list its rows. It names them by label, subset and range, as `plan/streams.py` explains. So the rows are
found by walking through the span and counting.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from shardmix.model.sources import Span
from shardmix.plan import keyed
from shardmix.plan.keyed import Ints
from shardmix.plan.streams import Pieces, subset_rows

STEP_ROWS = 1 << 19  # The walk looks at this many rows at a time.


def subset_salt(seed: int, span: Span, label: int) -> int:
    """The key of the permutation that numbers a span's rows of one label, for taking subsets of them."""
    return keyed.salt_for(seed, "subset", *span.source.identity, span.start, label)


@dataclass(frozen=True)
class Assignment:
    """File rows that the plan uses. Piece i receives `file_rows[starts[i]:stops[i]]`.

    Each piece's `position` is that of the first row that it receives here.
    """

    file_rows: Ints
    pieces: Pieces
    starts: Ints
    stops: Ints

    @property
    def counts(self) -> Ints:
        result: Ints = self.stops - self.starts
        return result

    def of_pieces(self, first: int, stop: int) -> "Assignment":
        return Assignment(self.file_rows, self.pieces[first:stop], self.starts[first:stop], self.stops[first:stop])


@dataclass
class _Subset:
    """The pieces of a span that have one label and one subset, and how far the walk has counted their rows."""

    label: int
    label_rows: int
    subset_start: int
    subset_stop: int
    pieces: Pieces
    labelled_so_far: int = 0  # the rows with the label that the walk has passed
    members_so_far: int = 0  # those of them that are in the subset

    @property
    def is_whole(self) -> bool:
        return self.subset_stop - self.subset_start == self.label_rows

    def assignment(self, members: Ints) -> Assignment | None:
        """Match the file rows that were counted last to the pieces that hold some of them."""
        first, stop = self.members_so_far - len(members), self.members_so_far
        if not len(members):
            return None
        pieces = self.pieces[(self.pieces["stop"] > first) & (self.pieces["start"] < stop)]
        if not len(pieces):
            return None
        starts, stops = np.maximum(pieces["start"] - first, 0), np.minimum(pieces["stop"] - first, len(members))
        pieces["position"] += first + starts - pieces["start"]  # Skip what each piece has received before.
        return Assignment(members, pieces, starts, stops)


def _subsets_of(pieces: Pieces) -> list[_Subset]:
    """The subsets in rising order. Each has its pieces in the order in which they are given."""
    names = np.array([pieces[name] for name in ("label", "label_rows", "subset_start", "subset_stop")])
    order = np.lexsort(names[::-1])
    pieces, names = pieces[order], names[:, order]
    firsts = np.flatnonzero(np.diff(names, prepend=-1).any(axis=0)).tolist()
    return [
        _Subset(label, label_rows, start, stop, pieces[first:last])
        for (label, label_rows, start, stop), (first, last) in zip(
            names[:, firsts].T.tolist(), pairwise([*firsts, len(pieces)]), strict=True
        )
    ]


class SpanWalker:
    """Walks forward through a span, and counts the rows of each label and subset."""

    def __init__(self, span: Span, pieces: Pieces, seed: int) -> None:
        self._span, self._pieces, self._seed = span, pieces, seed
        # Without labels and subsets every row counts, so the walk can jump to any row.
        self._can_jump = span.labels is None and bool((subset_rows(pieces) == pieces["label_rows"]).all())
        # A job may have thousands of walkers with hundreds of subsets each. These exist only during a walk.
        self._subsets: list[_Subset] = []
        self._row = span.start  # the next one to be counted

    def assignments(self, start: int, stop: int) -> Iterator[Assignment]:
        """Match file rows [start, stop) to the pieces that use them. They should be at most STEP_ROWS."""
        start, stop = max(start, self._span.start), min(stop, self._span.stop)
        if start >= stop:
            return
        self._go_to(start)
        counted = zip(self._subsets, self._count_up_to(stop), strict=True)
        if stop == self._span.stop:
            self._subsets, self._row = [], self._span.start
        for subset, members in counted:
            if assignment := subset.assignment(members):
                yield assignment

    def _go_to(self, row: int) -> None:
        self._subsets = self._subsets or _subsets_of(self._pieces)
        if self._can_jump or row < self._row:
            self._row = row if self._can_jump else self._span.start
            for subset in self._subsets:
                subset.labelled_so_far = subset.members_so_far = self._row - self._span.start
        while self._row < row:
            self._count_up_to(min(row, self._row + STEP_ROWS))

    def _count_up_to(self, stop: int) -> list[Ints]:
        """Walk on to file row `stop`. Gives, for each subset, the file rows of its members on the way."""
        span, start = self._span, self._row
        labels = span.labels.load(start - span.start, stop - span.start) if span.labels else None
        self._row = stop
        return [self._members(subset, labels, start, stop) for subset in self._subsets]

    def _members(self, subset: _Subset, labels: NDArray[np.uint16] | None, start: int, stop: int) -> Ints:
        labelled: Ints = np.arange(start, stop) if labels is None else np.flatnonzero(labels == subset.label) + start
        members = labelled
        if not subset.is_whole:
            salt = subset_salt(self._seed, self._span, subset.label)
            ranks = np.arange(subset.labelled_so_far, subset.labelled_so_far + len(labelled))
            numbers = keyed.permuted(ranks, subset.label_rows, salt)
            members = labelled[(numbers >= subset.subset_start) & (numbers < subset.subset_stop)]
        subset.labelled_so_far += len(labelled)
        subset.members_so_far += len(members)
        return members
