"""A plan as the records that are published: `plan.json`, and the manifest's entries for the splits."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from shardmix.model.jobs import Job, Work
from shardmix.model.manifest import FORMAT_VERSION, GroupCounts, ShardEntry, SplitEntry
from shardmix.model.plan_file import FileRange, Iteration, JobEntry, PlanFile, StreamPart
from shardmix.plan import entities, streams
from shardmix.plan.section import Section
from shardmix.stages.scan.index import ScanIndex
from shardmix.stages.schedule.dataset_plan import DatasetPlan
from shardmix.stages.schedule.mix_jobs import MixJobs
from shardmix.stages.schedule.split_plan import PlannedSection


def plan_file(plan: DatasetPlan, jobs: MixJobs | None = None) -> PlanFile:
    """An iteration for each shard. With `jobs`, it also says which job writes which."""
    iterations: list[Iteration] = []
    for name, split in plan.splits.items():
        for shard in _closed_shards(plan, name):
            assert plan.history
            iterations.append(plan.history.iterations.get(shard.path) or Iteration(name, shard.generation, []))
        for planned in split.sections:
            iterations += _iterations(plan, planned)
    return PlanFile(FORMAT_VERSION, iterations, _job_entries(jobs) if jobs else None)


def _iterations(plan: DatasetPlan, planned: PlannedSection) -> Iterator[Iteration]:
    section = planned.section
    names = [(stream.group, stream.name) for stream in section.streams]
    for shard in range(section.shards):
        bounds = section.cuts[:, shard : shard + 2].tolist()
        parts = [
            StreamPart(group, name, start, stop)
            for (group, name), (start, stop) in zip(names, bounds, strict=True)
            if start < stop
        ]
        ranges = _file_ranges(plan, section, shard)
        yield Iteration(planned.split, planned.generation, parts, ranges, planned.measure_of(shard))


def _file_ranges(plan: DatasetPlan, section: Section, shard: int) -> list[FileRange] | None:
    """The rows of one of the section's shards, if they are plain ranges of files."""
    if section.laps or section.request.entities:
        return None
    pieces = section.pieces_of(shard)
    if not streams.are_ranges(pieces).all():
        return None
    ranges = []
    for number, start, stop in pieces[["span", "start", "stop"]].tolist():
        span = plan.spans[number]
        ranges.append(FileRange(span.source.group, span.source.path, span.start + start, span.start + stop))
    return ranges


def _job_entries(jobs: MixJobs) -> list[JobEntry]:
    writers: list[Job[Work]] = [*jobs.mix, *jobs.gather]
    return [JobEntry(job.work.iterations, job.cost, job.rule) for job in writers]


def split_entries(plan: DatasetPlan) -> dict[str, SplitEntry]:
    """The splits as the manifest lists them. The publish job adds the sizes and checksums of the shards."""
    return {name: _split_entry(plan, name) for name in plan.splits}


def _split_entry(plan: DatasetPlan, name: str) -> SplitEntry:
    split, shards = plan.splits[name], _shard_entries(plan, name)
    groups = {}
    for group, unused in split.unused.items():
        rows, available = sum(shard.groups[group] for shard in shards), split.available[group]
        if plan.scans.upsampling and not plan.config.all_splits[name].natural:
            groups[group] = _upsampled_counts(plan.scans, name, group, rows)
            continue
        groups[group] = GroupCounts(
            available,
            rows,
            repeats=rows + unused - available,
            unused=unused,
            available_measure=split.available_measure.get(group),
            measure=math.fsum(shard.amounts[group] for shard in shards) if plan.config.measure else None,
            capped=any(group in planned.section.capped for planned in split.sections),
        )
    entity_rows = _mean_entity_rows(split.sections[-1].section) if split.request.entities and split.sections else None
    return SplitEntry(sum(shard.rows for shard in shards), split.request.shuffle, groups, shards, entity_rows)


def _upsampled_counts(scans: ScanIndex, split: str, group: str, rows: int) -> GroupCounts:
    """To the planner every copy is a row, so the scans must tell how many distinct ones there are."""
    assert scans.upsampling
    available, labels = scans.upsampling.available(split, group), scans.labels_of(split, group)
    unique, largest = sum(label.rows for label in labels), max((label.copies for label in labels), default=0)
    return GroupCounts(available, rows, repeats=rows - unique, unused=available - unique, largest_repeat=largest)


def _shard_entries(plan: DatasetPlan, split: str) -> list[ShardEntry]:
    shards = [replace(shard) for shard in _closed_shards(plan, split)]
    for planned in plan.splits[split].sections:
        for shard, (path, groups, key) in enumerate(
            zip(planned.paths, planned.shard_groups, planned.keys, strict=True)
        ):
            rows, measure = sum(groups.values()), planned.measure_of(shard)
            shards.append(ShardEntry(path, rows, groups, planned.generation, key, bytes=0, sha256="", measure=measure))
    outdated = set(plan.outdated)
    for entry in shards:
        if plan.history and entry.path in outdated:  # It keeps the key under which its old bytes are stored.
            published = plan.history.shards[entry.path]
            entry.key, entry.measure, entry.outdated = published.key, published.measure, True
    return shards


def _closed_shards(plan: DatasetPlan, split: str) -> list[ShardEntry]:
    """The published shards that are no longer planned."""
    closed = plan.splits[split].closed
    return plan.history.shards_of(split)[: closed.shards] if closed and plan.history else []


def _mean_entity_rows(section: Section) -> float:
    """The size of the entity that a row is in, on average."""
    sizes = np.concatenate([np.diff(entities.boundaries(stream)) for stream in section.streams])
    return round(float(sizes @ sizes / sizes.sum()), 2)
