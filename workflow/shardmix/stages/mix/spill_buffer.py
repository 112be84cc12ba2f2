"""Rows that wait for the rest of their shard: in memory while there is room, and else on scratch."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from shardmix.columns import types
from shardmix.memory import budget
from shardmix.memory.gauge import Gauge
from shardmix.memory.handover import Handover
from shardmix.stages.mix.parts import MemoryPart, Part, PilePart, RoutedRows
from shardmix.stages.mix.piles import PileWriter
from shardmix.stages.mix.sorting import SPILLING_BYTES
from shardmix.units import MB

_SPILL_FILE_BYTES = 256 * MB


@dataclass
class _Held:
    """A table in memory. It stays there until the last shard that has rows in it is released, or it is spilled."""

    rows: RoutedRows
    waiting: dict[int, slice]  # where the routes of each shard that is not yet released lie

    @cached_property
    def table_bytes(self) -> int:
        return int(self.rows.table.nbytes)

    def share_of(self, shard: int) -> float:
        """The part of the table that this shard needs."""
        return float(self.waiting[shard].stop - self.waiting[shard].start) / len(self.rows.table)

    def still_needed(self) -> RoutedRows:
        routes = np.concatenate([np.arange(own.start, own.stop) for own in self.waiting.values()])
        return RoutedRows(self.rows.table, self.rows.routes[routes])

    def release(self, shard: int) -> MemoryPart:
        routes = self.rows.routes[self.waiting.pop(shard)]
        start, stop = int(routes.rows.min()), int(routes.rows.max()) + 1
        return MemoryPart(self.rows.table[start:stop], routes.rows - np.uint32(start), routes.slots)


class SpillBuffer:
    def __init__(self, output: pa.Schema, turns: Mapping[int, int], gauge: Gauge, scratch: Path) -> None:
        """`output` is the shards' schema. `turns` ranks the shards in the order in which they will be released."""
        self.schema = types.in_transit(output)  # of the rows that it holds
        self.arrived: Counter[int] = Counter()  # the rows that were added for each shard
        self.spilled = 0  # bytes
        self.gauge, self.scratch = gauge, scratch
        self._output, self._turns = output, turns
        self._margin = budget.spill_margin(gauge.limit)
        self._held: list[_Held] = []
        self._on_scratch: dict[int, list[PilePart]] = defaultdict(list)
        self._writer: PileWriter | None = None

    def add(self, rows: RoutedRows) -> list[int]:
        """Keep these rows. Gives the shards that they go to."""
        routes = rows.routes.by_shard()
        held = _Held(RoutedRows(rows.table, routes), routes.slices())
        self.arrived.update({shard: own.stop - own.start for shard, own in held.waiting.items()})
        self._held.append(held)
        return list(held.waiting)

    def adopt(self, shard: int, parts: list[PilePart]) -> None:
        """Keep parts that are on scratch already."""
        self._on_scratch[shard] += parts

    def on_scratch(self, shard: int) -> list[PilePart]:
        return self._on_scratch[shard]

    def size_of(self, shard: int) -> int:
        """About how many bytes the shard's rows take."""
        held = sum(each.table_bytes * each.share_of(shard) for each in self._held if shard in each.waiting)
        return int(held) + self._bytes_on_scratch(shard)

    def _bytes_on_scratch(self, shard: int) -> int:
        return sum(part.length for part in self._on_scratch[shard])

    def release(self, shard: int) -> Handover[Part]:
        """Hand over all the shard's parts, and forget them."""
        parts = Handover[Part](self._on_scratch.pop(shard, ()))
        parts.extend(each.release(shard) for each in self._held if shard in each.waiting)
        self._held = [each for each in self._held if each.waiting]
        return parts

    def split_off(self, shards: list[int]) -> "SpillBuffer":
        """Move the rows of these shards to a new buffer. No table is copied, so the two may then share some."""
        other = SpillBuffer(self._output, self._turns, self.gauge, self.scratch)
        moved = set(shards)
        for held in self._held:
            if waiting := {shard: held.waiting.pop(shard) for shard in moved.intersection(held.waiting)}:
                other._held.append(_Held(held.rows, waiting))
        self._held = [each for each in self._held if each.waiting]
        for shard in shards:
            other.adopt(shard, self._on_scratch.pop(shard, []))
        return other

    def make_room(self, needed: int) -> bool:
        """Spill until this many bytes are free, starting with the rows that are needed last. Gives whether they are."""
        while self._held and not self.gauge.fits(needed + SPILLING_BYTES + self._margin):
            self._spill_some()
        return self.gauge.fits(needed + SPILLING_BYTES)

    def make_room_for(self, shard: int, working: int) -> bool:
        """Spill until the shard's own parts can be read back, with `working` bytes on top.

        Gives False if that is not enough. All rows are then on scratch.
        """
        while True:
            margin = self._margin if any(shard not in each.waiting for each in self._held) else 0
            if self.gauge.fits(working + margin + self._bytes_on_scratch(shard)):
                return True
            if not self._held:
                return False
            self._spill_some(next_shard=shard)

    def _spill_some(self, next_shard: int | None = None) -> None:
        """Spill about one row group's worth of the tables that are least missed."""

        def dispensability(held: _Held) -> tuple[bool, float]:
            if next_shard in held.waiting:  # Those rows come straight back, so only the table's others are gained.
                return False, 1 - held.share_of(next_shard)
            return True, min(self._turns[shard] for shard in held.waiting)

        self._held.sort(key=dispensability)
        chosen, size = Handover[RoutedRows](), 0
        while self._held and size < budget.ROW_GROUP:
            chosen.append(self._held.pop().still_needed())
            size += chosen[-1].spilling_bytes
        self.spill(chosen)

    def spill(self, routed: Handover[RoutedRows]) -> None:
        """Put these rows on scratch."""
        if self._writer is None or self._writer.size > _SPILL_FILE_BYTES:
            self._writer = PileWriter.unnamed(self.scratch, self._output)
        for shard, part in self._writer.write(routed, lambda needed: self.gauge.fits(needed + SPILLING_BYTES)):
            self._on_scratch[shard].append(part)
            self.spilled += part.length
