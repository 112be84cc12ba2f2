"""Rows that wait for the rest of their shard: in memory while there is room, else on scratch."""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

from shardmix.columns import types
from shardmix.memory.budget import ROW_GROUP
from shardmix.memory.gauge import Gauge
from shardmix.stages.mix.piles import PilePart, PileWriter, RoutedRows
from shardmix.stages.mix.reordering import MemoryPart
from shardmix.units import MB

SPILLING = 3 * ROW_GROUP  # what spilling itself needs, so this much is always kept free
_FILE_BYTES = 256 * MB


class SpillBuffer:
    def __init__(self, output: pa.Schema, turns: Mapping[int, int], gauge: Gauge, scratch: Path) -> None:
        """`turns` says in which order the shards will be needed."""
        self.schema = types.in_transit(output)
        self.arrived: Counter[int] = Counter()
        self.spilled = 0
        self.gauge, self.scratch = gauge, scratch
        self._output, self._turns = output, turns
        self._holes = gauge.limit // 10  # spilling this much earlier costs less than trimming the heap again and again
        self._blocks: list[tuple[RoutedRows, dict[int, slice]]] = []
        self._piled: dict[int, list[PilePart]] = defaultdict(list)
        self._writer: PileWriter | None = None

    def add(self, block: RoutedRows) -> list[int]:
        """Keep the block. Gives the shards that it has rows for."""
        runs = {shard: slice(start, stop) for shard, start, stop in block.routes.runs()}
        self.arrived.update({shard: run.stop - run.start for shard, run in runs.items()})
        self._blocks.append((block, runs))
        return list(runs)

    def room(self, needed: int) -> bool:
        """Spill until this many bytes are free, starting with the rows that are needed last."""
        while self._blocks and not self.gauge.fits(needed + SPILLING + self._holes):
            self._spill_some()
        return self.gauge.fits(needed + SPILLING)

    def size_of(self, shard: int) -> int:
        """About how many bytes the shard's rows take."""
        held = [(block.table, runs[shard]) for block, runs in self._blocks if shard in runs]
        resident = sum(table.nbytes * (run.stop - run.start) // len(table) for table, run in held)
        return int(resident + sum(part.length for part in self._piled[shard]))

    def room_for(self, shard: int, working: int) -> bool:
        """Make room to load the shard's parts, with `working` bytes on top."""
        while True:
            holes = self._holes if any(shard not in runs for _, runs in self._blocks) else 0
            if self.gauge.fits(working + holes + sum(part.length for part in self._piled[shard])):
                return True
            if not self._blocks:
                return False
            self._spill_some(keep=shard)

    def _spill_some(self, keep: int | None = None) -> None:
        def urgency(entry: tuple[RoutedRows, dict[int, slice]]) -> tuple[bool, float]:
            block, runs = entry
            if keep in runs:  # it comes straight back, so only its other rows are gained
                return False, 1 - (runs[keep].stop - runs[keep].start) / len(block.table)
            return True, min(self._turns[shard] for shard in runs)

        self._blocks.sort(key=urgency)
        chosen, size = [], 0
        while self._blocks and size < ROW_GROUP:
            block, runs = self._blocks.pop()
            live = np.concatenate([np.arange(run.start, run.stop) for run in runs.values()])
            chosen.append(RoutedRows(block.table, block.routes[live]))
            size += chosen[-1].spilling_bytes
        del block
        self.spill(chosen)

    def spill(self, blocks: list[RoutedRows]) -> None:
        if self._writer is None or self._writer.size > _FILE_BYTES:
            # A file with no name: its space comes back when its last part is used, or when the job dies.
            self.scratch.mkdir(parents=True, exist_ok=True)
            file = tempfile.TemporaryFile(dir=self.scratch)  # noqa: SIM115
            self._writer = PileWriter(file, self.schema, self._output)
        for shard, part in self._writer.write(blocks, lambda needed: self.gauge.fits(needed + SPILLING)):
            self._piled[shard].append(part)
            self.spilled += part.length

    def adopt(self, shard: int, parts: list[PilePart]) -> None:
        self._piled[shard] += parts

    def on_scratch(self, shard: int) -> list[PilePart]:
        return self._piled[shard]

    def release(self, shard: int) -> list[MemoryPart | PilePart]:
        """Hand over the shard's parts and forget them."""
        parts: list[MemoryPart | PilePart] = [*self._piled.pop(shard, ())]
        for block, runs in self._blocks:
            if shard in runs:
                routes = block.routes[runs.pop(shard)]
                low, high = int(routes.rows.min()), int(routes.rows.max()) + 1
                parts.append(MemoryPart(block.table[low:high], routes.rows - np.uint32(low), routes.slots))
        self._blocks = [entry for entry in self._blocks if entry[1]]
        return parts
