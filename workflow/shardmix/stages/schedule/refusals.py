"""Refusing a plan that no job could carry out, before any starts, with a setting under which it would work."""

import shutil
from collections import Counter
from pathlib import Path

import numpy as np

from shardmix import units
from shardmix.errors import InputError, ShardmixError
from shardmix.memory import budget
from shardmix.plan import streams
from shardmix.plan.section import Section
from shardmix.stages.schedule.costs import Costs
from shardmix.stages.schedule.dataset_plan import DatasetPlan
from shardmix.stages.schedule.site import JobSizing

# The least that a job holds for one entry of the plan. It may be up to twice as much.
_LISTED_BYTES = 350  # a part or a range in plan.json
_SHARD_BYTES = 2000
_WEIGHT_BYTES = 150
_PIECE_BYTES = 3 * streams.PIECE.itemsize
_BARE_JOB = 100 * units.MB  # the least that a job takes beside its plan


def refuse_huge_shard(plan: DatasetPlan, costs: Costs, oversized: list[int], sizing: JobSizing) -> None:
    """Refuse if one of the `oversized` shards does not even fit when it is shuffled through scratch."""
    worst = max(oversized, key=costs.least_held, default=None)
    if worst is None or costs.least_held(worst) <= budget.usable(sizing.limit):
        return
    planned = next(planned for planned in plan.sections if worst in planned.indices)
    rows, size = costs.rows[worst], costs.memory[worst]
    row_group = max(costs.row_group[worst], size / rows)
    other_way = "" if planned.generation else _other_way(plan, costs, worst, sizing.limit)  # Append can change neither.
    raise InputError(
        f"A shard of '{planned.split}' has {rows:,} rows that take about {units.size(size)} in memory, in row "
        f"groups of {units.size(row_group)}. A job of {units.size(sizing.limit)} cannot write it, even through "
        f"scratch. Set {sizing.setting_for(costs.least_held(worst))}{other_way}."
    )


def _other_way(plan: DatasetPlan, costs: Costs, index: int, limit: int) -> str:
    """A clause with the settings that would make this shard fit without more memory, if there are any."""
    size, has_fixed_groups = costs.memory[index], bool(plan.options.row_group_rows)
    automatic_group = min(size, max(budget.ROW_GROUP, size / costs.rows[index]))
    if has_fixed_groups and budget.windows_need(costs.ordering[index], automatic_group) <= budget.usable(limit):
        return ", or parquet.row_group_rows: auto"
    if (rows := costs.rows_that_fit(index, limit)) > 0 and automatic_group <= budget.ROW_GROUP:
        return f", or smaller shards: {{rows: {rows}}}" + (
            " and parquet.row_group_rows: auto" if has_fixed_groups else ""
        )
    return ""


def refuse_large_plan(plan: DatasetPlan, most_pieces: int, sizing: JobSizing) -> None:
    """Refuse a plan that is itself more than a job can hold. `most_pieces` is the most that one job is given."""
    least = max(_held_by_publish(plan), most_pieces * _PIECE_BYTES)
    if least > sizing.limit - _BARE_JOB:
        raise InputError(
            f"The plan itself would take over {units.size(least)} in a job, which may use "
            f"{units.size(sizing.limit)}. Set {sizing.setting_for(2 * least)}, or ask for fewer shards, strata, "
            "repeats or bins."
        )


def _held_by_publish(plan: DatasetPlan) -> int:
    """The least that the manifest and the plan file take in the job that writes them."""
    size = 0
    for planned in plan.sections:
        section = planned.section
        size += int(np.count_nonzero(section.counts)) * _LISTED_BYTES + section.shards * _SHARD_BYTES
        if _has_plain_ranges(section):
            size += len(section.placed) * _LISTED_BYTES
    if weights := plan.scans.weights:
        size += sum(map(len, weights.table or ())) * _WEIGHT_BYTES
    return size


def _has_plain_ranges(section: Section) -> bool:
    """Whether each shard takes plain ranges of the sources' rows. The plan file then lists them."""
    if section.laps or section.request.entities:
        return False
    return all(streams.are_ranges(block).all() for block in section.placed.blocks())


def refuse_without_space(needs: dict[Path, float], remark: str = "") -> None:
    """`needs` has the bytes that will be written below each folder. Folders on one file system share its free space.

    A `remark` is a sentence for the end of the message.
    """
    totals: Counter[int] = Counter()
    for folder, size in needs.items():
        existing = next(path for path in (folder, *folder.parents) if path.exists())
        device = existing.stat().st_dev
        totals[device] += int(size)
        if totals[device] > (free := shutil.disk_usage(existing).free):
            raise ShardmixError(
                f"The run needs about {units.size(totals[device])} on the disk of {folder}, which has "
                f"{units.size(free)} free. Free some space, or move output or execution.scratch to another disk."
                + (f" {remark}" if remark else "")
            )
