"""Finding the shard and the slot that the plan gives to each row of a file. No value is looked at."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardmix.columns.sizes import runs_by_size
from shardmix.columns.taking import take_numbers
from shardmix.model.manifest import Identity
from shardmix.model.work import LapShuffle, ReadSpec
from shardmix.plan import keyed
from shardmix.plan.keyed import Ints
from shardmix.plan.streams import Pieces, edges_of
from shardmix.stages.schedule.assignments import STEP_ROWS, Assignment, SpanWalker

_MOST_ROUTES = 1 << 19  # at a time. Rows that are repeated many times have far more routes than that.


@dataclass
class Routes:
    """Row `rows[i]` of a table goes to slot `slots[i]` of `shards[i]`. A row may go to several places or none."""

    rows: Ints
    shards: Ints
    slots: Ints

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: slice | Ints | NDArray[np.bool_]) -> "Routes":
        return Routes(self.rows[index], self.shards[index], self.slots[index])

    @classmethod
    def joined(cls, parts: Sequence["Routes"]) -> "Routes":
        if len(parts) == 1:
            return parts[0]
        none = np.zeros(0, np.uint32)
        return cls(
            np.concatenate([none, *(part.rows for part in parts)]),
            np.concatenate([none, *(part.shards for part in parts)]),
            np.concatenate([none, *(part.slots for part in parts)]),
        )

    def by_shard(self) -> "Routes":
        """The same routes, sorted by shard."""
        if not len(self) or (self.shards[1:] >= self.shards[:-1]).all():
            return self
        keys = self.shards - self.shards.min()
        # NumPy sorts keys of up to 16 bits in linear time, with one pass for each byte.
        order = keys.astype(np.min_scalar_type(keys.max())).argsort(kind="stable")
        return Routes(self.rows.take(order), self.shards.take(order), self.slots.take(order))

    def slices(self, band_shards: int = 1) -> dict[int, slice]:
        """Where the routes of each shard lie, or those of each band of several. They must be sorted by shard."""
        if not len(self):
            return {}
        bands = self.shards // band_shards if band_shards > 1 else self.shards
        starts = [0, *(np.flatnonzero(bands[1:] != bands[:-1]) + 1).tolist()]
        return dict(zip(bands[starts].tolist(), map(slice, starts, [*starts[1:], len(self)]), strict=True))


class NeededRows(NamedTuple):
    """File rows [start, stop) hold all that are used, by these shards. Rows that go to laps count as the shard -1."""

    start: int
    stop: int
    shards: set[int]


class Router:
    """Answers for all the pieces of one job. Asking for each file's rows in rising order is by far the quickest."""

    def __init__(self, reading: ReadSpec, laps: Sequence[LapShuffle] = ()) -> None:
        """`laps` are needed only for the `routes` of pieces that go to one."""
        self._laps = laps
        self._walkers: dict[Identity, list[SpanWalker]] = {}
        pieces = reading.packed[reading.packed.column("span").argsort(kind="stable")]
        numbers, starts = np.unique(pieces["span"], return_index=True)
        for number, own in zip(numbers.tolist(), np.split(pieces, starts[1:]), strict=False):
            span = reading.spans[number]
            self._walkers.setdefault(span.source.identity, []).append(SpanWalker(span, own, reading.seed))

    def _walk(self, source: Identity, start: int, stop: int) -> Iterator[Assignment]:
        for walker in self._walkers.get(source, ()):
            for first in range(start, stop, STEP_ROWS):
                yield from walker.assignments(first, min(stop, first + STEP_ROWS))

    def needed_rows(self, source: Identity, start: int, stop: int) -> NeededRows | None:
        """The part of file rows [start, stop) that has to be read, or None if none of them is used."""
        first, last, shards = stop, start, set()
        for assignment in self._walk(source, start, stop):
            first = min(first, int(assignment.file_rows[assignment.starts.min()]))
            last = max(last, int(assignment.file_rows[assignment.stops.max() - 1]) + 1)
            shards.update(np.unique(assignment.pieces["shard"]).tolist())
        return NeededRows(first, last, shards) if first < last else None

    def assignments(self, source: Identity, start: int, stop: int) -> list[list[Assignment]]:
        """All uses of file rows [start, stop), in one or more lists whose routes are few enough to hold."""
        lists: list[list[Assignment]] = [[]]
        routes = 0  # in the last list
        for assignment in self._walk(source, start, stop):
            for first, last in runs_by_size(assignment.counts, _MOST_ROUTES):
                part = assignment.of_pieces(first, last)
                count = int(part.counts.sum())
                if routes and routes + count > _MOST_ROUTES:
                    lists.append([])
                    routes = 0
                lists[-1].append(part)
                routes += count
        return lists

    def routes(self, assignments: list[Assignment], first_row: int) -> Routes:
        """The routes of these assignments, for a table that begins at file row `first_row`."""
        parts = []
        for assignment in assignments:
            table_rows = (assignment.file_rows - first_row).astype(np.uint32)
            pieces, starts, stops = assignment.pieces, assignment.starts, assignment.stops
            in_lap = pieces["lap"] >= 0
            for piece, start, stop in zip(pieces[in_lap], starts[in_lap], stops[in_lap], strict=True):
                parts.append(_through_lap(table_rows[start:stop], int(piece["position"]), self._laps[piece["lap"]]))
            if not in_lap.all():
                parts.append(_to_consecutive_slots(table_rows, pieces[~in_lap], starts[~in_lap], stops[~in_lap]))
        return Routes.joined(parts)


def _to_consecutive_slots(table_rows: Ints, pieces: Pieces, starts: Ints, stops: Ints) -> Routes:
    """The routes of pieces that have a shard. Piece i sends `table_rows[starts[i]:stops[i]]` to its slots in order."""
    counts = stops - starts
    routes_before = edges_of(counts)[:-1]
    route_numbers = np.arange(counts.sum(), dtype=np.uint32)

    def counting_from(firsts: Ints) -> Ints:
        # The sums wrap around in 32 bits, and so come out right although a difference may be negative.
        result: Ints = np.repeat((firsts - routes_before).astype(np.uint32), counts) + route_numbers
        return result

    shards = np.repeat(pieces["shard"].astype(np.uint32), counts)
    return Routes(take_numbers(table_rows, counting_from(starts)), shards, counting_from(pieces["position"]))


def _through_lap(table_rows: Ints, position: int, lap: LapShuffle) -> Routes:
    """The routes of rows that lie in a lap from `position` on.

    The lap's permutation moves each to another position of its stream, and the stream's cuts say which shard has that.
    """
    in_stream = lap.start + keyed.permuted(np.arange(position, position + len(table_rows)), lap.size, lap.salt)
    shards = _shard_of(in_stream, lap.cuts)
    slots = in_stream + (lap.first_slots - lap.cuts[:-1]).take(shards)
    return Routes(table_rows, (lap.first_shard + shards).astype(np.uint32), slots.astype(np.uint32))


def _shard_of(positions: Ints, cuts: Ints) -> Ints:
    """The shard that has each position of a stream. The cuts are nearly even, so a division is mostly right."""
    shards: Ints = positions * (len(cuts) - 1) // cuts[-1]
    wrong = np.flatnonzero((positions < cuts.take(shards)) | (positions >= cuts[1:].take(shards)))
    shards[wrong] = cuts.searchsorted(positions[wrong], "right") - 1
    return shards
