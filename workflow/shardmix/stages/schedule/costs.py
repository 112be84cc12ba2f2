"""What each shard of a plan is expected to cost, in bytes. Jobs are packed and given their memory by this."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from shardmix.memory import budget
from shardmix.plan import streams
from shardmix.plan.keyed import Ints
from shardmix.plan.section import Section
from shardmix.stages.schedule.dataset_plan import DatasetPlan
from shardmix.stages.schedule.sizes import FILE_COST, Floats


@dataclass(frozen=True)
class Costs:
    """Each array has an entry for each shard of the plan."""

    rows: Ints
    memory: Floats  # its size when decoded
    disk: Floats  # the size of its file
    row_group: Floats  # the decoded size of one of its row groups
    reading: Floats  # the work of decoding its rows from the sources
    writing: Floats  # the work of shuffling and encoding them
    ordering: Floats  # its rows, with the arrays that put them in order
    held: Floats  # all that a job holds to write it without scratch

    @classmethod
    def of(cls, plan: DatasetPlan) -> "Costs":
        rows = np.concatenate([np.zeros(0, np.int64), *(planned.section.rows for planned in plan.sections)])
        memory = _per_shard(plan, plan.sizes.memory)
        fixed = plan.options.row_group_rows
        row_group = memory * np.minimum(1, fixed / rows) if fixed else np.minimum(memory, budget.ROW_GROUP)
        ordering = memory + budget.ORDER_BYTES * rows
        return cls(
            rows=rows,
            memory=memory,
            disk=_per_shard(plan, plan.sizes.disk),
            row_group=row_group,
            reading=_per_shard(plan, _reading_per_row(plan)),
            writing=2 * memory + 8 * rows + FILE_COST,
            ordering=ordering,
            held=ordering + budget.writer_needs(1, threads=1) * row_group,
        )

    def oversized(self, missing: Collection[int], limit: int) -> list[int]:
        """Those of the missing shards that a job with this memory limit can shuffle only through scratch."""
        return [index for index in np.flatnonzero(self.held > budget.usable(limit)).tolist() if index in missing]

    def least_held(self, index: int) -> float:
        """The least that a job holds for this shard, be it in memory or through scratch."""
        row_group = max(self.row_group[index], self.memory[index] / self.rows[index])
        return float(min(self.held[index], budget.windows_need(self.ordering[index], row_group)))

    def rows_that_fit(self, index: int, limit: int) -> int:
        """A number of rows like this shard's that a job can shuffle without scratch."""
        free = budget.usable(limit) - budget.writer_needs(budget.ROW_GROUP, threads=1)
        return int(0.8 * free * self.rows[index] / self.ordering[index])


def _reading_per_row(plan: DatasetPlan) -> Floats:
    """For each span. Reading one costs the same however few of its rows are used, so those that are share the cost."""
    used = np.zeros(len(plan.spans))
    for pieces in (block for planned in plan.sections for block in planned.section.placed.blocks()):
        np.add.at(used, pieces["span"], streams.lengths(pieces).astype(float))
    span_rows = np.array([span.stop - span.start for span in plan.spans])
    result: Floats = (plan.sizes.read * np.maximum(span_rows, used) + FILE_COST) / np.maximum(used, 1)
    return result


def _per_shard(plan: DatasetPlan, row_bytes: Floats) -> Floats:
    """Add up a size that is given for one row of each span."""
    return np.concatenate([np.zeros(0), *(_in_section(planned.section, row_bytes) for planned in plan.sections)])


def _in_section(section: Section, row_bytes: Floats) -> Floats:
    lap_streams = np.array([lap.stream for lap in section.laps])
    sizes = np.zeros(len(section.streams) if section.laps else section.shards)
    for pieces in section.placed.blocks():
        owners = lap_streams[pieces["lap"]] if section.laps else pieces["shard"]
        np.add.at(sizes, owners, streams.lengths(pieces) * row_bytes[pieces["span"]])
    if not section.laps:
        return sizes
    # A shard is a random sample of each stream, so its rows have the streams' mean sizes.
    means = sizes / np.maximum(section.cuts[:, -1], 1)
    result: Floats = means @ section.counts
    return result
