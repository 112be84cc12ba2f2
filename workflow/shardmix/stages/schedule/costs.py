"""What each shard of a plan costs, and refusals of what cannot fit."""

import shutil
from collections import Counter
from collections.abc import Collection
from pathlib import Path

import numpy as np

from shardmix import units
from shardmix.errors import InputError, ShardmixError
from shardmix.memory import budget
from shardmix.model.sources import Source
from shardmix.plan import streams
from shardmix.plan.streams import Pieces
from shardmix.stages.schedule.dataset_plan import DatasetPlan, PlannedSection
from shardmix.stages.schedule.site import JobSizing
from shardmix.stages.schedule.sizes import FILE_COST, Floats

Chunks = dict[tuple[tuple[str, str], int], Source]
# The least that a job holds for one entry of the plan. It may be up to twice as much.
_LISTED_BYTES = 350  # a part or a range in plan.json
_SHARD_BYTES = 2000
_WEIGHT_BYTES = 150
_TAKE_BYTES = 3 * streams.PIECE.itemsize
_BARE_JOB = 100 * units.MB  # the least that a job takes beside its plan


class Costs:
    """Arrays with an entry for each iteration of the plan, in bytes."""

    def __init__(self, plan: DatasetPlan) -> None:
        self._plan = plan
        sizes = plan.sizes
        takes = streams.joined([placed.section.pieces for placed in plan.placed])
        taken = np.bincount(takes["span"], streams.lengths(takes), len(plan.spans))
        # Reading a span costs the same however few of its rows are wanted, so those that are share the cost.
        extent = np.array([span.stop - span.start for span in plan.spans])
        reading = (sizes.read * np.maximum(extent, taken) + FILE_COST) / np.maximum(taken, 1)
        self.memory, self.disk, self.reading = (self._per_shard(row) for row in (sizes.memory, sizes.disk, reading))
        self.rows = np.concatenate([np.zeros(0, np.int64), *(placed.section.rows for placed in plan.placed)])
        self.writing = 2 * self.memory + 8 * self.rows + FILE_COST
        fixed = plan.encoding.row_group_rows
        self.row_group: Floats = (
            self.memory * np.minimum(1, fixed / self.rows) if fixed else np.minimum(self.memory, budget.ROW_GROUP)
        )
        self.ordering: Floats = self.memory + budget.ORDER_BYTES * self.rows
        # What a job holds to shuffle the shard without scratch.
        self.held: Floats = self.ordering + budget.writer_needs(1, 1) * self.row_group

    def _per_shard(self, row_bytes: Floats) -> Floats:
        return np.concatenate([np.zeros(0), *(self._in_section(placed, row_bytes) for placed in self._plan.placed)])

    @staticmethod
    def _in_section(placed: PlannedSection, row_bytes: Floats) -> Floats:
        section = placed.section
        takes = section.pieces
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
        for number, a, b, low, high in takes[["span", "subset_start", "subset_stop", "start", "stop"]].tolist():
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

    def oversized(self, missing: Collection[int], limit: int) -> list[int]:
        """The missing shards that a job can shuffle only through scratch."""
        return [index for index in np.flatnonzero(self.held > budget.usable(limit)).tolist() if index in missing]

    def least_held(self, index: int) -> float:
        """The least that a job holds for this shard, be it in memory or through scratch."""
        group = max(self.row_group[index], self.memory[index] / self.rows[index])
        return float(min(self.held[index], budget.windows_need(self.ordering[index], group)))

    def rows_that_fit(self, index: int, limit: int) -> int:
        """A number of rows like this shard's that a job can shuffle without scratch."""
        free = budget.usable(limit) - budget.writer_needs(budget.ROW_GROUP, 1)
        return int(0.8 * free * self.rows[index] / self.ordering[index])

    def refuse_impossible(self, missing: Collection[int], sizing: JobSizing) -> None:
        """Refuse a shard that does not even fit when it is shuffled through scratch."""
        limit = sizing.limit
        worst = max(self.oversized(missing, limit), key=self.least_held, default=None)
        if worst is None or self.least_held(worst) <= budget.usable(limit):
            return
        placed = next(placed for placed in self._plan.placed if worst in placed.indices)
        rows, size = self.rows[worst], self.memory[worst]
        ordinary = min(size, max(budget.ROW_GROUP, size / rows))
        other = ""
        if not placed.generation:  # appending cannot change these settings
            fixed = self._plan.encoding.row_group_rows
            if fixed and budget.windows_need(self.ordering[worst], ordinary) <= budget.usable(limit):
                other = ", or parquet.row_group_rows: auto"
            elif (fitting := self.rows_that_fit(worst, limit)) > 0 and ordinary <= budget.ROW_GROUP:
                other = f", or smaller shards: {{rows: {fitting}}}"
                other += " and parquet.row_group_rows: auto" if fixed else ""
        groups = max(self.row_group[worst], size / rows)
        raise InputError(
            f"A shard of '{placed.split}' has {rows:,} rows that take about {units.size(size)} in memory, in row "
            f"groups of {units.size(groups)}. A job of {units.size(limit)} cannot write it, even through scratch. "
            f"Set {sizing.setting_for(self.least_held(worst))}{other}."
        )

    def refuse_large_plan(self, job_takes: int, sizing: JobSizing) -> None:
        """Refuse a plan that is itself more than a job can hold. `job_takes` is the most that one job is given."""
        listed = 0  # by the job that publishes
        for placed in self._plan.placed:
            section = placed.section
            listed += int(np.count_nonzero(section.counts)) * _LISTED_BYTES + section.shards * _SHARD_BYTES
            if not section.laps and not section.request.entities and streams.are_ranges(section.pieces).all():
                listed += len(section.pieces) * _LISTED_BYTES
        if weights := self._plan.scans.weights:
            listed += sum(map(len, weights.table or ())) * _WEIGHT_BYTES
        if (least := max(listed, job_takes * _TAKE_BYTES)) > sizing.limit - _BARE_JOB:
            raise InputError(
                f"The plan itself would take over {units.size(least)} in a job, which may use "
                f"{units.size(sizing.limit)}. Set {sizing.setting_for(2 * least)}, or ask for fewer shards, strata, "
                "repeats or bins."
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
