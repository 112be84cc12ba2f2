"""What each shard of a plan costs, and refusals of what cannot fit."""

import shutil
from collections import Counter
from collections.abc import Collection
from pathlib import Path

import numpy as np

from shardmix import memory, units
from shardmix.errors import InputError, ShardmixError
from shardmix.model import Source
from shardmix.plan import streams
from shardmix.plan.streams import Pieces
from shardmix.schedule.blueprint import Blueprint, Placed
from shardmix.schedule.sizes import FILE_COST, Floats

Chunks = dict[tuple[tuple[str, str], int], Source]


class Costs:
    """Arrays with an entry for each iteration of the plan, in bytes."""

    def __init__(self, plan: Blueprint) -> None:
        self._plan = plan
        sizes = plan.sizes
        takes = streams.joined([placed.section.takes for placed in plan.placed])
        taken = np.bincount(takes["span"], streams.lengths(takes), len(plan.spans))
        # Reading a span costs the same however few of its rows are wanted, so those that are share the cost.
        extent = np.array([span.stop - span.start for span in plan.spans])
        reading = (sizes.read * np.maximum(extent, taken) + FILE_COST) / np.maximum(taken, 1)
        self.memory, self.disk, self.reading = (self._per_shard(row) for row in (sizes.memory, sizes.disk, reading))
        self.rows = np.concatenate([np.zeros(0, np.int64), *(placed.section.rows for placed in plan.placed)])
        self.writing = 2 * self.memory + 8 * self.rows + FILE_COST
        fixed = plan.encoding.row_group_rows
        group = self.memory * np.minimum(1, fixed / self.rows) if fixed else np.minimum(self.memory, memory.ROW_GROUP)
        self.held: Floats = self.memory + memory.ORDER_BYTES * self.rows + memory.writer_needs(1, 1) * group

    def _per_shard(self, row_bytes: Floats) -> Floats:
        return np.concatenate([np.zeros(0), *(self._in_section(placed, row_bytes) for placed in self._plan.placed)])

    @staticmethod
    def _in_section(placed: Placed, row_bytes: Floats) -> Floats:
        section = placed.section
        takes = section.takes
        sizes = streams.lengths(takes) * row_bytes[takes["span"]]
        if not section.laps:
            return np.bincount(takes["shard"], sizes, section.shards).astype(float)
        owners = np.array([lap.stream for lap in section.laps])[takes["lap"]]
        means = np.bincount(owners, sizes, len(section.streams)) / np.maximum(section.cuts[:, -1], 1)
        result: Floats = means @ section.counts
        return result

    def chunks_of(self, takes: Pieces) -> Chunks:
        """The chunks that these takes lie in, supposing that labels and subsets are spread evenly."""
        found: Chunks = {}
        for number, a, b, low, high in takes[["span", "a", "b", "lo", "hi"]].tolist():
            span = self._plan.spans[number]
            rows = span.stop - span.start
            start, stop = span.start + low * rows // (b - a), span.start - (-high * rows // (b - a))
            for chunk in span.source.footer.chunks_with(start, stop):
                found[span.source.identity, chunk] = span.source
        return found

    def chunk_bytes(self, chunks: Chunks) -> list[int]:
        sizes = {identity: source for (identity, _), source in chunks.items()}
        by_source = {identity: self._plan.sizes.reads.chunks(source) for identity, source in sizes.items()}
        return [by_source[identity][chunk] for identity, chunk in chunks]

    def refuse_oversized(self, missing: Collection[int], limit: int) -> None:
        for placed in self._plan.placed:
            own = [index for index in placed.indices if index in missing]
            worst = max(own, key=self.held.__getitem__, default=None)
            if worst is None or self.held[worst] <= memory.usable(limit):
                continue
            per_row = self.memory[worst] / self.rows[worst] + memory.ORDER_BYTES
            rows = int(0.8 * (memory.usable(limit) - memory.writer_needs(memory.ROW_GROUP, 1)) / per_row)
            fixed = " and parquet.row_group_rows: auto" if self._plan.encoding.row_group_rows else ""
            smaller = f", or smaller shards: {{rows: {rows}}}{fixed}" if rows > 0 and not placed.generation else ""
            raise InputError(
                f"A shard of '{placed.split}' has {self.rows[worst]:,} rows that take about "
                f"{units.size(self.memory[worst])} in memory, which a job of {units.size(limit)} cannot shuffle. "
                f"Set execution.memory: {units.setting(memory.limit_for(self.held[worst]))}{smaller}."
            )


def refuse_without_space(needs: dict[Path, float]) -> None:
    """Folders on one file system share its free space."""
    totals: Counter[int] = Counter()
    for folder, size in needs.items():
        existing = next(path for path in (folder, *folder.parents) if path.exists())
        device = existing.stat().st_dev
        totals[device] += int(size)
        if totals[device] > (free := shutil.disk_usage(existing).free):
            raise ShardmixError(
                f"The run needs about {units.size(totals[device])} on the disk of {folder}, which has "
                f"{units.size(free)} free. Free some space, or move output or execution.scratch to another disk."
            )
