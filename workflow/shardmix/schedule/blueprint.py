"""The plan of all splits and generations, with the key under which each shard is stored."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby

import numpy as np

from shardmix import cache_keys
from shardmix.config.model import ALL_ROWS, Config
from shardmix.errors import InputError
from shardmix.model import ALGORITHM, Layout, Source, Span
from shardmix.plan import entities, streams
from shardmix.plan.allocate import apportion
from shardmix.plan.cuts import Interval
from shardmix.plan.quotas import ShardRule
from shardmix.plan.section import Request, Section, Stock, plan_section
from shardmix.plan.streams import Stream
from shardmix.scan.stock import Stockroom
from shardmix.scan.survey import Survey, interval_of
from shardmix.schedule.sizes import RowSizes
from shardmix.specs import Encoding, Shard


@dataclass
class Placed:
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

    @cached_property
    def group_rows(self) -> dict[str, list[int]]:
        """The rows of each group in each shard."""
        names = np.array([stream.group for stream in self.section.streams], object)
        return {name: self.section.counts[names == name].sum(axis=0).tolist() for name in dict.fromkeys(names)}


class Blueprint:
    def __init__(self, survey: Survey, layouts: Sequence[Layout], sources: list[Source]) -> None:
        """`layouts` has one entry for each generation."""
        self.config: Config = survey.config
        self.survey, self.sources, self.layout = survey, sources, layouts[-1]
        self._room = Stockroom(survey)
        self.spans: list[Span] = self._room.spans
        self.sizes = RowSizes(self.spans, self.layout)
        parquet = self.config.parquet
        fixed = None if parquet.row_group_rows == "auto" else parquet.row_group_rows
        self.encoding = Encoding(parquet.compression, parquet.codec_level, fixed, self.config.list_stats)
        self.placed: list[Placed] = []
        self.supply: dict[str, dict[str, int]] = {}  # by split and group
        self.left: dict[str, dict[str, int]] = {}  # the rows that no shard uses
        totals = self._total_rows()
        for split in self.config.all_splits:
            self._plan_split(split, layouts, totals.get(split))
        self.keys: list[str] = []
        for placed in self.placed:
            placed.first, placed.keys = len(self.keys), self._keys(placed)
            self.keys += placed.keys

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

    def _plan_split(self, split: str, layouts: Sequence[Layout], total: int | None) -> None:
        request = self._request(split, total)
        supply = self.supply[split] = dict.fromkeys(self.config.groups, 0)
        left: Stock = {}
        own: list[Section] = []
        for generation, layout in enumerate(layouts):
            fresh = self._room.stock(generation, split)
            for (group, _), pieces in fresh.items():
                supply[group] += streams.rows_of(pieces)
            if generation == 0:
                _refuse_empty(request, supply)
            elif request.entities:
                self._refuse_published(fresh, own)
            stock = self._restock(left, fresh)
            section, left = plan_section(request, stock, self.sizes.on_disk, lambda s: self._files(split, s))
            if section:
                own.append(section)
                self.placed.append(Placed(section, generation, layout))
                rows = request.shard_rows or int(section.rows.sum()) // section.shards
                request = replace(request, first_shard=request.first_shard + section.shards, shard_rows=rows)
        self.left[split] = dict.fromkeys(self.config.groups, 0)
        for (group, _), pieces in left.items():
            self.left[split][group] += streams.rows_of(pieces)

    def _restock(self, left: Stock, fresh: Stock) -> Stock:
        """Rows that have been waiting come before new ones."""
        groups = {group: index for index, group in enumerate(self.config.groups)}
        names = sorted(left.keys() | fresh.keys(), key=lambda name: (groups[name[0]], name[1]))
        stock = {name: streams.joined([part[name] for part in (left, fresh) if name in part]) for name in names}
        return {n: entities.reunite(p) for n, p in stock.items()} if left and self.config.keep_together else stock

    def _refuse_published(self, fresh: Stock, earlier: list[Section]) -> None:
        for (group, _), pieces in fresh.items():
            laps = [lap for section in earlier for s in section.streams if s.group == group for lap in s.laps]
            if len(again := pieces[np.isin(pieces["entity"], streams.joined(laps)["entity"])]):
                raise InputError(
                    f"New rows belong to the published entity {self._room.published_entity(again[0])}, and append "
                    "cannot add to a shard. Run once with update: rebuild."
                )

    def _files(self, split: str, stream: Stream) -> tuple[list[int], Interval]:
        """The rows of each file of a stream, and the part of them that it holds."""
        pieces = streams.joined(stream.laps)
        spans = [self.spans[number] for number in pieces["span"].tolist()]
        plain = streams.are_ranges(pieces).all() and (streams.lengths(pieces) == pieces["size"]).all()
        if plain and not any(unit.key for unit in self.survey.units):
            return [span.source.footer.rows for span in spans], interval_of(self.config, stream.group, split)
        files = []
        for lap in stream.laps:
            rows = zip(lap["span"].tolist(), streams.lengths(lap).tolist(), strict=True)
            files += [sum(n for _, n in run) for _, run in groupby(rows, lambda x: self.spans[x[0]].source.identity)]
        return files, ALL_ROWS

    @cached_property
    def _span_keys(self) -> list[str]:
        return [cache_keys.span(span) for span in self.spans]

    def _keys(self, placed: Placed) -> list[str]:
        section = placed.section
        common = cache_keys.section(ALGORITHM, self.config.seed, self.encoding, placed.layout)
        if section.laps:
            content = cache_keys.pieces(section.takes, self._span_keys) + section.cuts.tobytes()
            common = cache_keys.permuted_section(common, content, section.laps)
        contents = (cache_keys.pieces(section.takes_of(shard), self._span_keys) for shard in range(section.shards))
        return [cache_keys.shard(common, section.order_salt(shard), content) for shard, content in enumerate(contents)]


def _refuse_empty(request: Request, supply: dict[str, int]) -> None:
    if not any(supply.values()):
        raise InputError(f"No row is left for '{request.split}'. Check load_range, where and splits.")
    if request.weights and (empty := [group for group, rows in supply.items() if not rows]):
        raise InputError(
            f"The group '{empty[0]}' has a weight but no rows in '{request.split}'. "
            "Check load_range, where and splits, or make the split natural: true."
        )
