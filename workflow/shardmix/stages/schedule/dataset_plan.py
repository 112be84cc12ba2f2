"""The plan of all splits and generations, with the key under which each shard is stored."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby

import numpy as np

from shardmix.config.model import ALL_ROWS, Config
from shardmix.errors import InputError
from shardmix.model import cache_keys
from shardmix.model.jobs import ParquetOptions, Shard
from shardmix.model.layout import Layout
from shardmix.model.manifest import ClosedGenerations, Generation
from shardmix.model.sources import ALGORITHM, Source, Span
from shardmix.plan import entities, streams
from shardmix.plan.allocate import apportion
from shardmix.plan.cuts import Interval
from shardmix.plan.planner import plan_section
from shardmix.plan.quotas import ShardRule
from shardmix.plan.section import Request, Section, Supply
from shardmix.plan.streams import Stream
from shardmix.stages.scan.index import ScanIndex, interval_of
from shardmix.stages.scan.supply import RowSupply
from shardmix.stages.schedule.history import History
from shardmix.stages.schedule.sizes import RowSizes


@dataclass
class PlannedSection:
    """A section, and where its shards stand in the plan."""

    section: Section
    generation: int
    layout: Layout
    keys: list[str] = field(default_factory=list)
    first: int = 0

    @property
    def split(self) -> str:
        return self.section.request.split

    @property
    def two_pass(self) -> bool:
        return self.section.request.shuffle == "global"

    @property
    def indices(self) -> range:
        return range(self.first, self.first + self.section.shards)

    def shard(self, index: int) -> Shard:
        own = index - self.first
        return Shard(index, self.keys[own], int(self.section.rows[own]), self.section.order_salt(own))

    @property
    def paths(self) -> list[str]:
        """Where the shards lie within a version."""
        first = self.section.request.first_shard
        return [f"{self.split}/shard-{number:06d}.parquet" for number in range(first, first + self.section.shards)]

    @cached_property
    def shard_groups(self) -> list[dict[str, int]]:
        """For each shard, the rows of each group."""
        names = np.array([stream.group for stream in self.section.streams], object)
        rows = {name: self.section.counts[names == name].sum(axis=0).tolist() for name in dict.fromkeys(names)}
        return [dict(zip(rows, counts, strict=True)) for counts in zip(*rows.values(), strict=True)]


@dataclass
class SplitPlan:
    """One split, planned up to some generation."""

    request: Request
    supply: dict[str, int]  # by group, the rows that the sources have offered
    closed: ClosedGenerations | None = None  # the generations before those that are `placed`
    placed: list[PlannedSection] = field(default_factory=list)
    left: Supply = field(default_factory=dict)  # the rows that no shard uses
    shard_rows: dict[int, int] = field(default_factory=dict)  # by appended generation

    @property
    def shards(self) -> int:
        return (self.closed.shards if self.closed else 0) + sum(placed.section.shards for placed in self.placed)

    @property
    def waiting(self) -> dict[str, int]:
        """The rows that are `left`, by group."""
        rows = dict.fromkeys(self.supply, 0)
        for (group, _), pieces in self.left.items():
            rows[group] += streams.rows_of(pieces)
        return rows

    @property
    def unused(self) -> dict[str, int]:
        return {group: rows + (self.closed.unused[group] if self.closed else 0) for group, rows in self.waiting.items()}


class DatasetPlan:
    def __init__(
        self, scans: ScanIndex, layouts: Sequence[Layout], sources: list[Source], history: History | None = None
    ) -> None:
        """`layouts` has one entry for each generation. `history` has those that are published, when appending."""
        self.config: Config = scans.config
        self.scans, self.sources, self.layout, self.history = scans, sources, layouts[-1], history
        self._layouts = layouts
        self._room = RowSupply(scans)
        self.spans: list[Span] = self._room.spans
        self.sizes = RowSizes(self.spans, self.layout)
        parquet = self.config.parquet
        fixed = None if parquet.row_group_rows == "auto" else parquet.row_group_rows
        self.encoding = ParquetOptions(parquet.compression, parquet.codec_level, fixed, self.config.list_stats)
        totals = self._total_rows()
        self.splits = {name: self._plan_split(self._request(name, totals.get(name))) for name in self.config.all_splits}
        self.placed = [placed for split in self.splits.values() for placed in split.placed]
        self.keys: list[str] = []
        for placed in self.placed:
            placed.first, placed.keys = len(self.keys), self._keys(placed)
            self.keys += placed.keys
        self.paths = [path for placed in self.placed for path in placed.paths]

    def again(self) -> "DatasetPlan":
        """The plan under what the history says now."""
        return DatasetPlan(self.scans, self._layouts, self.sources, self.history)

    @property
    def closed(self) -> dict[str, ClosedGenerations]:
        return {name: split.closed for name, split in self.splits.items() if split.closed}

    @cached_property
    def outdated(self) -> list[str]:
        """The paths of the published shards that the sources and settings no longer give."""
        planned = set(self.paths) - self.history.outdated if self.history else set()
        return [path for path in (self.history.shards if self.history else ()) if path not in planned]

    @cached_property
    def generations(self) -> list[Generation]:
        published = self.history.generations if self.history else []
        return published + [
            Generation(ALGORITHM, {name: split.shard_rows[number] for name, split in self.splits.items() if number})
            for number in range(len(published), len(self._layouts))
        ]

    def _total_rows(self) -> dict[str, int]:
        if self.config.total_rows == "auto":
            return {}
        names = [name for name, split in self.config.all_splits.items() if not split.natural]
        supplies = [sum(map(streams.rows_of, self._room.stock(0, name).values())) for name in names]
        return dict(zip(names, apportion(self.config.total_rows, supplies), strict=True))

    def _request(self, name: str, total: int | None) -> Request:
        config, split = self.config, self.config.all_splits[name]
        weights = {group: settings.weight for group, settings in config.groups.items() if settings.weight}
        rule = ShardRule(**(split.shards or config.shards).model_dump())
        shuffle, together = config.shuffle_of(split), bool(config.keep_together)
        return Request(
            name, config.seed, shuffle, config.cuts, rule, None if split.natural else weights or None, total, together
        )

    def _plan_split(self, request: Request) -> SplitPlan:
        history = self.history
        split = self._replay(request, history) if history else self._start(request, None)
        for generation in range(len(history.generations) if history else 0, len(self._layouts)):
            if generation:
                split.shard_rows[generation] = self._new_shard_rows(split, generation)
            self._add(split, generation, replace(request, shard_rows=split.shard_rows.get(generation)))
        return split

    def _start(self, request: Request, closed: ClosedGenerations | None) -> SplitPlan:
        return SplitPlan(request, dict(closed.available) if closed else dict.fromkeys(self.config.groups, 0), closed)

    def _replay(self, request: Request, history: History) -> SplitPlan:
        """Plan the published generations again, to find the rows that wait. If they come out otherwise, close them."""
        name, published = request.split, history.shards_of(request.split)
        split = self._start(request, history.closed.get(name))
        # The estimate of a row's size may have changed, so the first generation's number of shards is given.
        first = ShardRule(count=sum(not shard.generation for shard in published))
        try:
            for generation in range(split.closed.generations if split.closed else 0, len(history.generations)):
                rows = history.generations[generation].shard_rows.get(name) or history.first_shard_rows(name)
                own = replace(request, shard_rows=rows) if generation else replace(request, shards=first)
                self._add(split, generation, own)
        except InputError:
            return self._start(request, history.all_closed(name))
        listed = published[split.closed.shards if split.closed else 0 :]
        planned = [rows for placed in split.placed for rows in placed.shard_groups]
        same = planned == [shard.groups for shard in listed] and split.supply == history.available(name)
        # Equal counts do not prove equal rows where the shards differ and the choice of rows was corrected.
        if not same or (any(shard.path in history.outdated for shard in listed) and self.scans.is_revised):
            return self._start(request, history.all_closed(name))
        return split

    def _new_shard_rows(self, split: SplitPlan, generation: int) -> int:
        """The rows of an appended shard: as the config says, or else as in the first generation."""
        assert self.history
        request = split.request
        if request.shards.size:
            rows, size = Counter[str](), Counter[str]()
            for (group, _), pieces in [*split.left.items(), *self._room.stock(generation, request.split).items()]:
                rows[group] += streams.rows_of(pieces)
                size[group] += round(self.sizes.on_disk(pieces))
            if shares := {group: float(request.weights[group]) if request.weights else rows[group] for group in +size}:
                row_bytes = sum(share * size[group] / rows[group] for group, share in shares.items()) / sum(
                    shares.values()
                )
                return max(1, int(request.shards.size / row_bytes))
        return request.shards.rows or self.history.first_shard_rows(request.split)

    def _add(self, split: SplitPlan, generation: int, request: Request) -> None:
        """Plan the split's next generation."""
        name, fresh = request.split, self._room.stock(generation, request.split)
        for (group, _), pieces in fresh.items():
            split.supply[group] += streams.rows_of(pieces)
        if generation == 0:
            _refuse_empty(request, split.supply)
        elif request.entities:
            self._refuse_published(fresh, split)
        request, stock = replace(request, first_shard=split.shards), self._restock(split.left, fresh)
        section, split.left = plan_section(request, stock, self.sizes.on_disk, lambda s: self._files(name, s))
        if section:
            split.placed.append(PlannedSection(section, generation, self._layouts[generation]))

    def _restock(self, left: Supply, fresh: Supply) -> Supply:
        """Rows that have been waiting come before new ones."""
        groups = {group: index for index, group in enumerate(self.config.groups)}
        names = sorted(left.keys() | fresh.keys(), key=lambda name: (groups[name[0]], name[1]))
        stock = {name: streams.joined([part[name] for part in (left, fresh) if name in part]) for name in names}
        return {n: entities.reunite(p) for n, p in stock.items()} if left and self.config.keep_together else stock

    def _refuse_published(self, fresh: Supply, split: SplitPlan) -> None:
        closed = range(split.closed.generations if split.closed else 0)
        earlier = [self._room.stock(generation, split.request.split) for generation in closed]
        for (group, stratum), pieces in fresh.items():
            laps = [
                lap for placed in split.placed for s in placed.section.streams if s.group == group for lap in s.laps
            ]
            laps += [stock[group, stratum] for stock in earlier]
            if len(again := pieces[np.isin(pieces["entity"], streams.joined(laps)["entity"])]):
                raise InputError(
                    f"New rows belong to the published entity {self._room.published_entity(again[0])}, and append "
                    "cannot add to a shard. Mix everything again by running once with --config update=rebuild."
                )

    def _files(self, split: str, stream: Stream) -> tuple[list[int], Interval]:
        """The rows of each file of a stream, and the part of them that it holds."""
        pieces = streams.joined(stream.laps)
        spans = [self.spans[number] for number in pieces["span"].tolist()]
        plain = streams.are_ranges(pieces).all() and (streams.lengths(pieces) == pieces["label_rows"]).all()
        if plain and not any(unit.key for unit in self.scans.units):
            return [span.source.footer.rows for span in spans], interval_of(self.config, stream.group, split)
        files = []
        for lap in stream.laps:
            rows = zip(lap["span"].tolist(), streams.lengths(lap).tolist(), strict=True)
            files += [sum(n for _, n in run) for _, run in groupby(rows, lambda x: self.spans[x[0]].source.identity)]
        return files, ALL_ROWS

    @cached_property
    def _span_keys(self) -> list[str]:
        return [cache_keys.span(span) for span in self.spans]

    def _keys(self, placed: PlannedSection) -> list[str]:
        section = placed.section
        common = cache_keys.section(
            self.generations[placed.generation].algorithm, self.config.seed, self.encoding, placed.layout
        )
        if section.laps:
            content = cache_keys.pieces(section.pieces, self._span_keys) + section.cuts.tobytes()
            common = cache_keys.permuted_section(common, content, section.laps)
        contents = (cache_keys.pieces(section.pieces_of(shard), self._span_keys) for shard in range(section.shards))
        return [cache_keys.shard(common, section.order_salt(shard), content) for shard, content in enumerate(contents)]


def _refuse_empty(request: Request, supply: dict[str, int]) -> None:
    if not any(supply.values()):
        raise InputError(f"No row is left for '{request.split}'. Check load_range, where and splits.")
    if request.weights and (empty := [group for group, rows in supply.items() if not rows]):
        raise InputError(
            f"The group '{empty[0]}' has a weight but no rows in '{request.split}'. "
            "Check load_range, where and splits, or make the split natural: true."
        )
