"""Dealing the rows of an epoch to ranks and workers, also after their numbers have changed. This is pure arithmetic.

An epoch puts all rows in one order, and a *place* is an index into that. A *leg* is the part of an epoch that ran with
one shape of ranks, workers and batches. Each leg deals the places that the legs before it have left.
"""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple


class Shape(NamedTuple):
    world_size: int
    batch_size: int
    readers: int  # of each rank: its workers, or else its main process


class Leg(NamedTuple):
    shape: Shape
    batches: int  # that each rank has used


class Position(NamedTuple):
    """How far an epoch has come. It is the same on all ranks."""

    epoch: int = 0
    legs: tuple[Leg, ...] = ()

    @property
    def batches(self) -> int:
        return sum(leg.batches for leg in self.legs)

    def before_and_within(self, shape: Shape) -> tuple[tuple[Leg, ...], int]:
        """The legs before the one that this shape goes on with, and the batches that this one has used."""
        if self.legs and self.legs[-1].shape == shape:
            return self.legs[:-1], self.legs[-1].batches
        return self.legs, 0

    def after(self, shape: Shape, batches: int) -> "Position":
        """The position once each rank of this shape has used so many more batches."""
        earlier, used = self.before_and_within(shape)
        return Position(self.epoch, (*earlier, Leg(shape, used + batches))) if batches else self


@dataclass(frozen=True)
class Deal:
    """The `places` end to end, cut into one run for each rank, and that into one run of batches for each reader."""

    places: list[range]
    shape: Shape
    drop_last: bool

    @classmethod
    def after(cls, legs: tuple[Leg, ...], rows: int, shape: Shape, drop_last: bool) -> "Deal":
        places = [range(rows)]
        for leg in legs:
            places = cls(places, leg.shape, drop_last)._left_after(leg.batches)
        return cls(places, shape, drop_last)

    @cached_property
    def _starts(self) -> list[int]:
        return list(accumulate(map(len, self.places), initial=0))

    @property
    def dropped_rows(self) -> int:
        return self._starts[-1] % (self.shape.world_size * self.shape.batch_size) if self.drop_last else 0

    def _rows_of(self, rank: int) -> range:
        dealt, ranks = self._starts[-1] - self.dropped_rows, self.shape.world_size
        return range(dealt * rank // ranks, dealt * (rank + 1) // ranks)

    def batches(self, rank: int) -> int:
        """All ranks have as many as the one with the most rows needs, unless a batch would then be empty."""
        most = len(self._rows_of(self.shape.world_size - 1))
        return min(-(-most // self.shape.batch_size), len(self._rows_of(rank)))

    def edge(self, rank: int, batch: int) -> int:
        """How many of the dealt rows lie before this batch. It leaves a row for each batch that follows."""
        rows = self._rows_of(rank)
        return min(rows.start + batch * self.shape.batch_size, rows.stop - (self.batches(rank) - batch))

    def run(self, rank: int, run: int, used: int) -> range:
        """The batches that are left of one of a rank's runs once it has `used` some. It takes from each in turn."""
        total, readers = self.batches(rank), self.shape.readers
        first = run * (total // readers) + min(run, total % readers)
        return range(first + len(range(run, min(used, total), readers)), first + len(range(run, total, readers)))

    def places_of(self, rank: int, batches: range) -> Iterator[range]:
        return self._between(self.edge(rank, batches.start), self.edge(rank, batches.stop))

    def _between(self, start: int, stop: int) -> Iterator[range]:
        index = bisect_right(self._starts, start) - 1
        while start < stop:
            part = self.places[index][start - self._starts[index] : stop - self._starts[index]]
            yield part
            start, index = start + len(part), index + 1

    def _left_after(self, used: int) -> list[range]:
        runs = ((rank, run) for rank in range(self.shape.world_size) for run in range(self.shape.readers))
        left = [part for rank, run in runs for part in self.places_of(rank, self.run(rank, run, used))]
        return [*left, *self._between(self._starts[-1] - self.dropped_rows, self._starts[-1])]
