"""Finds, for a window of a file's rows, the shard and the slot that the plan gives each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from shardmix.columns.sizes import runs_by_size
from shardmix.model.sources import Span
from shardmix.model.work import LapShuffle, ReadSpec
from shardmix.plan import keyed
from shardmix.plan.keyed import Ints
from shardmix.plan.streams import Pieces, edges_of

_WINDOW = 1 << 19
_MOST_ROUTES = 1 << 19  # in one batch. Rows that are repeated many times have far more routes than that.


@dataclass
class Routes:
    """Row `rows[i]` of a table goes to slot `slots[i]` of `shards[i]`. A row may go to several places or none."""

    rows: Ints
    shards: Ints
    slots: Ints

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: object) -> "Routes":
        return Routes(self.rows[index], self.shards[index], self.slots[index])  # type: ignore[call-overload]

    @classmethod
    def joined(cls, parts: Sequence["Routes"]) -> "Routes":
        if len(parts) == 1:
            return parts[0]
        columns = zip(*((part.rows, part.shards, part.slots) for part in parts), strict=True) if parts else [()] * 3
        return cls(*(np.concatenate([np.zeros(0, np.uint32), *column]) for column in columns))

    def by_shard(self) -> "Routes":
        if not len(self) or (self.shards[1:] >= self.shards[:-1]).all():
            return self
        shifted = self.shards - self.shards.min()
        return self[(shifted.astype(np.uint16) if shifted.max() < 1 << 16 else shifted).argsort(kind="stable")]

    def runs(self) -> Iterator[tuple[int, int, int]]:
        """(shard, start, stop) for routes that are in order of shard."""
        starts = [0, *(np.flatnonzero(self.shards[1:] != self.shards[:-1]) + 1).tolist()][: len(self)]
        return zip(self.shards[starts].tolist(), starts, [*starts[1:], len(self)], strict=False)


@dataclass(frozen=True)
class Assignment:
    """File rows that the plan uses: `takes[i]` receives `rows[starts[i]:stops[i]]`."""

    rows: Ints
    takes: Pieces
    starts: Ints
    stops: Ints

    @property
    def counts(self) -> Ints:
        result: Ints = self.stops - self.starts
        return result

    def of_takes(self, first: int, stop: int) -> "Assignment":
        return Assignment(self.rows, self.takes[first:stop], self.starts[first:stop], self.stops[first:stop])


class _Cursor:
    """Walks forward through a span, counting the rows of each label and subset."""

    def __init__(self, span: Span, takes: Pieces, seed: int) -> None:
        self.span = span
        self._seed = seed
        kinds, which = np.unique(takes[["label", "label_rows", "subset_start", "subset_stop"]], return_inverse=True)
        self._kinds = [(kind, takes[which == index]) for index, kind in enumerate(kinds.tolist())]
        self._plain = span.labels is None and all(b - a == size for (_, size, a, b), _ in self._kinds)
        self._move_to(span.start)

    def _move_to(self, row: int) -> None:
        self._position = row
        self._seen = [[row - self.span.start] * 2 for _ in self._kinds]  # rows of the label, and of its subset

    def hits(self, start: int, stop: int) -> Iterator[Assignment]:
        """Match file rows [start, stop) to the takes that use them."""
        start, stop = max(start, self.span.start), min(stop, self.span.stop)
        if start >= stop:
            return
        if self._plain or start < self._position:
            self._move_to(start if self._plain else self.span.start)
        while self._position < start:
            self._step(min(start, self._position + _WINDOW))
        for (rows, first), (_, takes) in zip(self._step(stop), self._kinds, strict=True):
            met = takes[(takes["stop"] > first) & (takes["start"] < first + len(rows))]
            if len(met) and len(rows):
                low, high = np.maximum(met["start"] - first, 0), np.minimum(met["stop"] - first, len(rows))
                met["position"] += low + first - met["start"]
                yield Assignment(rows, met, low, high)

    def _step(self, stop: int) -> list[tuple[Ints, int]]:
        span, start, found = self.span, self._position, []
        labels = span.labels.load(start - span.start, stop - span.start) if span.labels else None
        for ((label, size, a, b), _), seen in zip(self._kinds, self._seen, strict=True):
            rows: Ints = np.arange(start, stop) if labels is None else np.flatnonzero(labels == label) + start
            ranks = seen[0], seen[0] + len(rows)
            if b - a < size:
                salt = keyed.key(self._seed, "subset", *span.source.identity, span.start, label)
                places = keyed.permuted(np.arange(*ranks), size, salt)
                rows = rows[(places >= a) & (places < b)]
            found.append((rows, seen[1]))
            seen[:] = ranks[1], seen[1] + len(rows)
        self._position = stop
        return found


class Router:
    def __init__(self, reading: ReadSpec, laps: Sequence[LapShuffle] = ()) -> None:
        self._laps = laps
        self._cursors: dict[tuple[str, str], list[_Cursor]] = {}
        takes = reading.pieces[reading.pieces["span"].argsort(kind="stable")]
        numbers, starts = np.unique(takes["span"], return_index=True)
        for number, own in zip(numbers.tolist(), np.split(takes, starts[1:]), strict=False):
            span = reading.spans[number]
            self._cursors.setdefault(span.source.identity, []).append(_Cursor(span, own, reading.seed))

    def _hits(self, identity: tuple[str, str], start: int, stop: int) -> Iterator[Assignment]:
        for cursor in self._cursors.get(identity, ()):
            for first in range(start, stop, _WINDOW):
                yield from cursor.hits(first, min(stop, first + _WINDOW))

    def extent(self, identity: tuple[str, str], start: int, stop: int) -> tuple[int, int, set[int]] | None:
        """The part of these rows that is needed, and the shards that takes name for it."""
        first, last, shards = stop, start, set()
        for hits in self._hits(identity, start, stop):
            first = min(first, int(hits.rows[hits.starts.min()]))
            last = max(last, int(hits.rows[hits.stops.max() - 1]) + 1)
            shards.update(np.unique(hits.takes["shard"]).tolist())
        return (first, last, shards) if first < last else None

    def batches(self, identity: tuple[str, str], start: int, stop: int) -> list[list[Assignment]]:
        """The uses of these rows, in one or more batches whose routes are few enough to hold."""
        batches: list[list[Assignment]] = [[]]
        routes = 0
        for hits in self._hits(identity, start, stop):
            for first, last in runs_by_size(hits.counts, _MOST_ROUTES):
                some = hits.of_takes(first, last)
                count = int(some.counts.sum())
                if routes and routes + count > _MOST_ROUTES:
                    batches.append([])
                    routes = 0
                batches[-1].append(some)
                routes += count
        return batches

    def route(self, batch: list[Assignment], start: int) -> Routes:
        """The routes of a batch, for a table that begins at file row `start`."""
        parts = []
        for hits in batch:
            local, takes = (hits.rows - start).astype(np.uint32), hits.takes
            dealt = takes["lap"] >= 0
            for take, begin, end in zip(takes[dealt], hits.starts[dealt], hits.stops[dealt], strict=True):
                parts.append(_deal(local[begin:end], int(take["position"]), self._laps[take["lap"]]))
            if not dealt.all():
                parts.append(_expand(local, takes[~dealt], hits.starts[~dealt], hits.stops[~dealt]))
        return Routes.joined(parts)


def _expand(rows: Ints, takes: Pieces, low: Ints, high: Ints) -> Routes:
    counts = high - low
    before = edges_of(counts)[:-1]
    steps = np.arange(counts.sum(), dtype=np.uint32)
    # The sums wrap around in 32 bits, and so come out right although an offset may be negative.
    chosen, slots = (
        np.repeat((first - before).astype(np.uint32), counts) + steps for first in (low, takes["position"])
    )
    return Routes(rows[chosen], np.repeat(takes["shard"].astype(np.uint32), counts), slots)


def _deal(rows: Ints, at: int, lap: LapShuffle) -> Routes:
    positions = keyed.permuted(np.arange(at, at + len(rows)), lap.size, lap.salt) + lap.start
    shards = _part_of(positions, lap.cuts)
    slots = positions + (lap.first_slots - lap.cuts[:-1])[shards]
    return Routes(rows, (shards + lap.first_shard).astype(np.uint32), slots.astype(np.uint32))


def _part_of(positions: Ints, cuts: Ints) -> Ints:
    """The part that holds each position. Parts are nearly equal, so a division is nearly always right."""
    parts: Ints = positions * (len(cuts) - 1) // cuts[-1]
    wrong = np.flatnonzero((positions < cuts[parts]) | (positions >= cuts[1:][parts]))
    parts[wrong] = cuts.searchsorted(positions[wrong], "right") - 1
    return parts
