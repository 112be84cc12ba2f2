"""Collecting rows for many shards, and sorting them by shard. The more are sorted together, the larger the parts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from shardmix.columns.sizes import row_bytes, runs_by_size
from shardmix.formats import HasRoom
from shardmix.memory import budget
from shardmix.memory.handover import Handover
from shardmix.plan.streams import edges_of
from shardmix.stages.mix.parts import SORTING_BYTES, RoutedRows, join
from shardmix.stages.mix.reordering import Reordered
from shardmix.stages.mix.routing import Routes

SPILLING_BYTES = 3 * budget.ROW_GROUP  # Sorting and writing rows needs this much, so it is always kept free.
_MOST_PART_ROWS = 1 << 20  # so that the slots of tiny rows do not swell a part


class PendingRows:
    """Rows that wait to be sorted. Each sort gives every band one part, so many are collected first."""

    def __init__(self, sink: Callable[[Handover[RoutedRows], HasRoom], object], has_room: HasRoom, bands: int) -> None:
        """`sink` takes the rows away, and sorts them into this many `bands`."""
        self._sink, self._has_room = sink, has_room
        self._enough = budget.worth_sorting(bands)  # More is not collected, even if there is room.
        self._rows = Handover[RoutedRows]()
        self._bytes = self._routes = 0

    def add(self, rows: Handover[RoutedRows]) -> None:
        for each in rows.drain():
            # Only a row that has a route counts towards the size of the parts.
            self._bytes += each.table.nbytes * len(each.routes) // len(each.table) + 4 * len(each.routes)
            self._routes += len(each.routes)
            self._rows.append(each)

    def make_room(self, needed: int) -> bool:
        """Pass the rows on if they are enough or in the way. Gives whether `needed` bytes are free afterwards."""
        if self._rows and (self._bytes >= self._enough or not self._fits(needed + SORTING_BYTES * self._routes)):
            self.flush()
        return self._fits(needed)

    def flush(self) -> None:
        if self._rows:
            self._sink(self._rows, self._fits)
            self._bytes = self._routes = 0

    def _fits(self, needed: int) -> bool:
        return self._has_room(needed + SPILLING_BYTES)


def in_shard_order(
    routed: Handover[RoutedRows], output: pa.Schema, has_room: HasRoom
) -> Iterator[tuple[pa.Table, Routes]]:
    """Yield tables of about a row group that have one row for each route, in order of shard, with those routes."""
    routes = _routes_into_joined_table(routed).by_shard()
    table = join(each.table for each in routed.drain())
    if table.column(0).num_chunks == 1 and (np.diff(routes.rows) == 1).all():  # They are in order as they are.
        yield table.slice(routes.rows[0], len(routes)), routes
        return
    schema, columns, sizes = table.schema, Handover(table.columns), row_bytes(table, routes.rows)
    del table
    reordered = Reordered.of(columns, routes.rows, output, has_room)
    for first, last in runs_by_size(sizes, budget.ROW_GROUP):
        for start in range(first, last, _MOST_PART_ROWS):
            stop = min(last, start + _MOST_PART_ROWS)
            yield reordered.table(start, stop, schema), routes[start:stop]


def _routes_into_joined_table(routed: Sequence[RoutedRows]) -> Routes:
    first_rows = edges_of([len(each.table) for each in routed]).astype(np.uint32)[:-1]
    return Routes.joined(
        [replace(each.routes, rows=each.routes.rows + first) for each, first in zip(routed, first_rows, strict=True)]
    )
