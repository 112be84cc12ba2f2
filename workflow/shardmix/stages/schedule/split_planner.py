"""Planning one split, generation by generation. Under `update: rebuild` there is only one generation."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from shardmix.config.model import ALL_ROWS
from shardmix.errors import InputError
from shardmix.model.layout import Layout
from shardmix.model.manifest import ClosedGenerations
from shardmix.plan import entities, streams
from shardmix.plan.choosing import amount_of
from shardmix.plan.cuts import Interval
from shardmix.plan.packed import PackedDict
from shardmix.plan.planner import plan_section
from shardmix.plan.quotas import Amount, ShardRule
from shardmix.plan.section import Request, Section, Supply
from shardmix.plan.streams import Stream
from shardmix.stages.scan.index import ScanIndex
from shardmix.stages.scan.supply import RowSupply
from shardmix.stages.scan.units import interval_of
from shardmix.stages.schedule.history import History
from shardmix.stages.schedule.measures import StoredMeasures
from shardmix.stages.schedule.sizes import RowSizes
from shardmix.stages.schedule.split_plan import PlannedSection, SplitPlan


@dataclass(frozen=True)
class SplitPlanner:
    scans: ScanIndex
    supply: RowSupply
    sizes: RowSizes
    layouts: Sequence[Layout]  # one for each generation
    history: History | None  # the published generations, when appending
    measures: StoredMeasures | None  # if the config has a `measure`

    def plan(self, request: Request) -> SplitPlan:
        history = self.history
        split = self._replay(request, history) if history else self._start(request, None)
        for generation in range(len(history.generations) if history else 0, len(self.layouts)):
            if generation:
                new = self.supply.of_split(generation, request.split)
                split.appended[generation] = self.with_shard_size(request, split.left, new)
            self._add_generation(split, generation, split.appended.get(generation, request))
        split.available_measure = self.offered_measure(request.split, range(len(self.layouts)))
        return split

    def offered_measure(self, split: str, generations: Iterable[int]) -> dict[str, float]:
        """What `offered` gives, if the config has a `measure`."""
        amounts = self.offered(split, generations) if self.measures else {}
        return {group: float(amount) for group, amount in amounts.items()}

    def offered(self, split: str, generations: Iterable[int]) -> dict[str, Amount]:
        """What each group's sources of these generations bring to a split: their measure, or else their rows."""
        amounts: dict[str, Amount] = dict.fromkeys(self.scans.config.groups, 0)
        for generation in generations:
            for (group, _), pieces in self.supply.of_split(generation, split).items():
                amounts[group] += amount_of(pieces, self.measures)
        return amounts

    def _start(self, request: Request, closed: ClosedGenerations | None) -> SplitPlan:
        available = dict(closed.available) if closed else dict.fromkeys(self.scans.config.groups, 0)
        return SplitPlan(request, available, closed)

    def _add_generation(self, split: SplitPlan, generation: int, request: Request) -> None:
        """Plan the split's next shards, from the rows that wait and those of this generation's sources."""
        new = self.supply.of_split(generation, request.split)
        for (group, _), pieces in new.items():
            split.available[group] += streams.rows_of(pieces)
        if generation == 0:
            refuse_empty(request, split.available)
            if self.measures:
                _refuse_no_measure(request, self.offered(request.split, [0]))
        elif request.entities:
            self._refuse_published_entities(new, split)
        section, split.left = plan_section(
            replace(request, first_shard=split.shards),
            self.merged([split.left, new]),
            self.sizes.on_disk,
            lambda stream: self.file_sizes(request.split, stream),
            self.measures,
        )
        if section:
            split.sections.append(self.planned(section, generation))

    def planned(self, section: Section, generation: int) -> PlannedSection:
        measures = self.measures.of_shards(section) if self.measures else None
        return PlannedSection(section, generation, self.layouts[generation], measures)

    def replayed_sections(self, request: Request) -> list[PlannedSection]:
        """The sections that `append` plans again as they are published, while their sources have all their rows."""
        assert self.history
        rows = {unit.source.identity: unit.source.footer.rows for unit in self.scans.units}
        other = [each for each in self.history.version.manifest.sources if each.rows != rows.get(each.identity, 0)]
        split = self._start(request, None)
        with contextlib.suppress(InputError):
            for generation in range(min((each.generation for each in other), default=len(self.history.generations))):
                self._add_generation(split, generation, _as_published(request, self.history, generation))
        published = self.history.shards_of(request.split)
        return [
            planned
            for planned in split.sections
            if planned.shard_groups == [shard.groups for shard in published if shard.generation == planned.generation]
        ]

    def _replay(self, request: Request, history: History) -> SplitPlan:
        """Plan the published generations again, to find the rows that wait. If they come out otherwise, close them."""
        name = request.split
        split = self._start(request, history.closed.get(name))
        try:
            for generation in range(split.closed.generations if split.closed else 0, len(history.generations)):
                self._add_generation(split, generation, _as_published(request, history, generation))
        except InputError:
            return self._start(request, history.all_closed(name))
        return split if self._is_as_published(split, history) else self._start(request, history.all_closed(name))

    def _is_as_published(self, split: SplitPlan, history: History) -> bool:
        name = split.request.split
        published = history.shards_of(name)[split.closed.shards if split.closed else 0 :]
        planned = [groups for section in split.sections for groups in section.shard_groups]
        if planned != [shard.groups for shard in published] or split.available != history.available(name):
            return False
        # Equal counts do not prove equal rows where the shards differ and the choice of rows was corrected.
        return not (any(shard.path in history.outdated for shard in published) and self.scans.is_revised)

    def with_shard_size(self, request: Request, *supplies: Supply) -> Request:
        """The request with the size of an appended shard: as the config says, or else as in the first generation."""
        assert self.history
        rule = request.shards
        unit_bytes = self._bytes_per_unit(request, supplies) if rule.size else None
        fitting = rule.size / unit_bytes if rule.size and unit_bytes else None
        if self.measures:
            return replace(request, shard_measure=fitting or self.history.first_shard_measure(request.split))
        rows = max(1, int(fitting)) if fitting else rule.rows or self.history.first_shard_rows(request.split)
        return replace(request, shard_rows=rows)

    def _bytes_per_unit(self, request: Request, supplies: Sequence[Supply]) -> float | None:
        """What a row of these, or a unit of the measure, will take on disk. None if there is none."""
        amounts, size, weights = defaultdict[str, float](float), defaultdict[str, int](int), request.weights
        for (group, _), pieces in (item for supply in supplies for item in supply.items()):
            amounts[group] += float(amount_of(pieces, self.measures))
            size[group] += round(self.sizes.on_disk(pieces))
        filled = [group for group in size if size[group] and amounts[group]]
        shares = {group: float(weights[group]) if weights else amounts[group] for group in filled}
        if not shares:
            return None
        return sum(share * size[group] / amounts[group] for group, share in shares.items()) / sum(shares.values())

    def merged(self, supplies: Sequence[Supply]) -> Supply:
        """One supply, in which the rows of earlier ones come first."""
        config = self.scans.config
        group_order = {group: index for index, group in enumerate(config.groups)}
        names = sorted(set().union(*supplies), key=lambda name: (group_order[name[0]], name[1]))
        if len(filled := [supply for supply in supplies if supply]) == 1 and list(filled[0]) == names:
            return filled[0]
        merged: Supply = PackedDict()
        for name in names:
            parts = [supply[name] for supply in supplies if name in supply]
            pieces = streams.joined(parts) if len(parts) > 1 else parts[0]
            merged[name] = entities.reunite(pieces) if len(parts) > 1 and config.keep_together else pieces
        return merged

    def _refuse_published_entities(self, new: Supply, split: SplitPlan) -> None:
        closed = range(split.closed.generations if split.closed else 0)
        closed_supplies = [self.supply.of_split(generation, split.request.split) for generation in closed]
        used_streams = [stream for planned in split.sections for stream in planned.section.streams]
        for (group, stratum), pieces in new.items():
            published = [lap for stream in used_streams if stream.group == group for lap in stream.laps]
            published += [supply[group, stratum] for supply in closed_supplies]
            if len(again := pieces[np.isin(pieces["entity"], streams.joined(published)["entity"])]):
                raise InputError(
                    f"New rows belong to the published entity {self.supply.entity_name(again[0])}, and append "
                    "cannot add to a shard. Mix everything again by running once with --config update=rebuild."
                )

    def file_sizes(self, split: str, stream: Stream) -> tuple[list[int], Interval]:
        """For `cuts: weaver`: the rows of each file of a stream, and the part of them that it holds."""
        pieces, spans = streams.joined(stream.laps), self.supply.spans
        whole_spans = streams.are_ranges(pieces).all() and (streams.lengths(pieces) == pieces["label_rows"]).all()
        if whole_spans and not any(unit.key for unit in self.scans.units):
            file_rows = [spans[number].source.footer.rows for number in pieces["span"].tolist()]
            return file_rows, interval_of(self.scans.config, stream.group, split)
        # After a selection, each file counts as if it had only the rows that the stream takes from it.
        file_rows = []
        for lap in stream.laps:
            files = [spans[number].source.identity for number in lap["span"].tolist()]
            runs = groupby(zip(files, streams.lengths(lap).tolist(), strict=True), lambda pair: pair[0])
            file_rows += [sum(rows for _, rows in run) for _, run in runs]
        return file_rows, ALL_ROWS


def _as_published(request: Request, history: History, generation: int) -> Request:
    """The request with the number or the size of shards that a published generation had."""
    name = request.split
    if generation == 0:  # The estimate of a row's size may have changed since.
        return replace(request, shards=ShardRule(count=sum(shard.generation == 0 for shard in history.shards_of(name))))
    if measure := history.generations[generation].shard_measure.get(name):
        return replace(request, shard_measure=measure)
    rows = history.generations[generation].shard_rows.get(name) or history.first_shard_rows(name)
    return replace(request, shard_rows=rows)


def refuse_empty(request: Request, available: dict[str, int]) -> None:
    if not any(available.values()):
        raise InputError(f"No row is left for '{request.split}'. Check load_range, where, dedupe and splits.")
    if request.weights and (empty := [group for group, rows in available.items() if not rows]):
        raise InputError(
            f"The group '{empty[0]}' has a weight but no rows in '{request.split}'. "
            "Check load_range, where, dedupe and splits, or make the split natural: true."
        )


def _refuse_no_measure(request: Request, offered: dict[str, Amount]) -> None:
    if not any(offered.values()):
        raise InputError(f"The measure is 0 for every row of '{request.split}'. Check measure, where and splits.")
    if request.weights and (empty := [group for group, amount in offered.items() if not amount]):
        raise InputError(
            f"The group '{empty[0]}' has a weight, but the measure is 0 for all its rows in '{request.split}'. "
            "Check measure, or make the split natural: true."
        )
