"""The plan of all splits and generations, with the key under which each shard is stored.

The plan numbers its shards from 0, split after split. Jobs and costs refer to shards by that index.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from shardmix.config.model import Config
from shardmix.model import cache_keys
from shardmix.model.holdings import Holdings
from shardmix.model.layout import Layout
from shardmix.model.manifest import ClosedGenerations, Generation
from shardmix.model.sources import ALGORITHM, Source, Span
from shardmix.model.work import ParquetOptions
from shardmix.plan.allocate import apportion
from shardmix.plan.quotas import ShardRule
from shardmix.plan.section import Request
from shardmix.stages.scan.index import ScanIndex
from shardmix.stages.scan.supply import RowSupply
from shardmix.stages.schedule import held_rows, section_layouts
from shardmix.stages.schedule.history import History
from shardmix.stages.schedule.incremental import IncrementalSplit
from shardmix.stages.schedule.measures import KnownAnswers, StoredMeasures
from shardmix.stages.schedule.sizes import RowSizes
from shardmix.stages.schedule.split_plan import PlannedSection, SplitPlan
from shardmix.stages.schedule.split_planner import SplitPlanner


@dataclass
class DatasetPlan:
    scans: ScanIndex
    layouts: Sequence[Layout]  # one for each generation
    sources: list[Source]
    history: History | None  # the published generations, when appending
    spans: list[Span]  # Pieces refer to these by number.
    sizes: RowSizes
    splits: dict[str, SplitPlan]
    span_keys: list[str]

    @property
    def config(self) -> Config:
        return self.scans.config

    @property
    def layout(self) -> Layout:
        """That of the newest generation."""
        return self.layouts[-1]

    @cached_property
    def options(self) -> ParquetOptions:
        parquet = self.config.parquet
        row_group_rows = None if parquet.row_group_rows == "auto" else parquet.row_group_rows
        return ParquetOptions(parquet.compression, parquet.codec_level, row_group_rows, self.config.list_stats)

    @cached_property
    def sections(self) -> list[PlannedSection]:
        return [planned for split in self.splits.values() for planned in split.sections]

    @cached_property
    def keys(self) -> list[str]:
        """The key of each shard in the store."""
        return [key for planned in self.sections for key in planned.keys]

    @cached_property
    def paths(self) -> list[str]:
        """The path of each shard within the version."""
        return [path for planned in self.sections for path in planned.paths]

    @property
    def closed(self) -> dict[str, ClosedGenerations]:
        return {name: split.closed for name, split in self.splits.items() if split.closed}

    @cached_property
    def outdated(self) -> list[str]:
        """The paths of the published shards that the sources and settings no longer give."""
        if self.history is None or self.config.update == "incremental":
            return []
        up_to_date = set(self.paths) - self.history.outdated
        return [path for path in self.history.shards if path not in up_to_date]

    @cached_property
    def generations(self) -> list[Generation]:
        """The published generations, followed by any that this plan adds."""
        generations = list(self.history.generations) if self.history else []
        if self.history and self.config.update == "incremental":
            newest = max(self.sources[-1].generation, *(planned.generation for planned in self.sections))
            added = [Generation(ALGORITHM)] * (newest + 1 - len(generations))
            return [self.history.first_with_sizes(), *generations[1:], *added]
        for number in range(len(generations), len(self.layouts)):
            requests = [split.appended[number] for split in self.splits.values()] if number else []
            rows = {request.split: request.shard_rows for request in requests if request.shard_rows}
            measure = {request.split: request.shard_measure for request in requests if request.shard_measure}
            generations.append(Generation(ALGORITHM, rows, measure))
        return generations

    def holdings(self) -> Holdings | None:
        """The record of the rows in each generation, for an output that grows. Outdated shards hold other ones."""
        outdated = set(self.outdated)
        sections = [planned for planned in self.sections if outdated.isdisjoint(planned.paths)]
        return held_rows.record(sections, self.span_keys) if self.config.grows else None


def plan_dataset(
    scans: ScanIndex, layouts: Sequence[Layout], sources: list[Source], history: History | None, answers: KnownAnswers
) -> DatasetPlan:
    """Plan every split from the finished `scans`. `answers` spares work where the config has a `measure`."""
    config, supply = scans.config, RowSupply.of(scans)
    sizes = RowSizes.of(supply.spans, layouts[-1])
    measures = StoredMeasures(supply, config.seed, answers) if config.measure else None
    planner = SplitPlanner(scans, supply, sizes, layouts, history, measures)
    span_keys = [cache_keys.span(span) for span in supply.spans]
    remixed = history if config.update == "incremental" else None
    splits = {
        name: IncrementalSplit(planner, remixed, request, span_keys).plan() if remixed else planner.plan(request)
        for name, request in _with_totals(planner).items()
    }
    plan = DatasetPlan(scans, layouts, sources, history, supply.spans, sizes, splits, span_keys)
    planned_before = closed_before = 0
    for split in splits.values():
        closed_before += split.closed.shards if split.closed else 0
        for planned in split.sections:
            planned.first, planned.first_iteration = planned_before, planned_before + closed_before
            planned.keys = _shard_keys(plan, planned, planned.layout)
            if config.grows:
                own = section_layouts.with_own_categories(planned.layout, planned.section, plan.spans)
                planned.row_keys = _shard_keys(plan, planned, section_layouts.with_meanings_only(own))
                if remixed:
                    _keep_published(plan, planned, own, remixed)
            planned_before += planned.section.shards
    return plan


def _keep_published(plan: DatasetPlan, planned: PlannedSection, own: Layout, history: History) -> None:
    """Let shards keep their published keys where only other files have changed. The rest get the `own` layout."""
    plain_keys = planned.keys
    planned.keys = list(plain_keys) if own is planned.layout else _shard_keys(plan, planned, own)
    planned.layout = own
    for index, path in enumerate(planned.paths):
        if (shard := history.shards.get(path)) is None or path in history.damaged:
            continue
        if shard.key == plain_keys[index] or history.row_keys.get(shard.key) == planned.row_keys[index]:
            planned.keys[index] = shard.key


def _with_totals(planner: SplitPlanner) -> dict[str, Request]:
    """The request of each split. Those that are not natural share the config's total, by what they have to offer."""
    config = planner.scans.config
    requests = {name: _request(config, name) for name in config.all_splits}
    if not config.has_total or config.upsamples:  # Upsampling has fixed the sizes in the scan.
        return requests
    names = [name for name, split in config.all_splits.items() if not split.natural]
    offered = [sum(planner.offered(name, [0]).values()) for name in names]
    if config.total:
        for name, amount in zip(names, offered, strict=True):
            requests[name] = replace(requests[name], total_measure=config.total * amount / (sum(offered) or 1))
    else:
        for name, rows in zip(names, apportion(config.total_rows, offered), strict=True):
            requests[name] = replace(requests[name], total_rows=rows)
    return requests


def _request(config: Config, name: str) -> Request:
    split = config.all_splits[name]
    weights = {group: settings.weight for group, settings in config.groups.items() if settings.weight}
    return Request(
        split=name,
        seed=config.seed,
        shuffle=config.shuffle_of(split),
        cuts=config.cuts,
        shards=ShardRule(**(split.shards or config.shards).model_dump()),
        weights=None if split.natural or config.upsamples else weights or None,
        entities=bool(config.keep_together),
        max_epochs={group: settings.max_epochs for group, settings in config.groups.items() if settings.max_epochs},
    )


def _shard_keys(plan: DatasetPlan, planned: PlannedSection, layout: Layout) -> list[str]:
    """A hash of all that determines each shard of a section."""
    section, span_keys = planned.section, plan.span_keys
    algorithm = plan.generations[planned.generation].algorithm
    common = cache_keys.section(algorithm, plan.config.seed, plan.options, layout)
    if section.laps:
        common = cache_keys.permuted_section(common, section, span_keys)
        return [cache_keys.shard(common, section.order_salt(shard), b"") for shard in range(section.shards)]
    return [
        cache_keys.shard(common, section.order_salt(shard), cache_keys.pieces(section.pieces_of(shard), span_keys))
        for shard in range(section.shards)
    ]
