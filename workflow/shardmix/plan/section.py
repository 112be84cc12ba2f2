"""The plan of one split in one generation: its streams, their cuts, and the place of every piece."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property

import numpy as np

from shardmix.errors import InputError
from shardmix.plan import cuts, entities, keyed, quotas, streams
from shardmix.plan.allocate import spread, spread_table
from shardmix.plan.keyed import Ints
from shardmix.plan.limits import PlanSize
from shardmix.plan.quotas import MAX_SHARD_ROWS, MAX_SHARDS
from shardmix.plan.streams import Pieces, Stream

MAX_LAPS = 100_000
Supply = dict[tuple[str, str], Pieces]  # the unused rows of each (group, stratum), in order
FileSizes = Callable[[Stream], tuple[Sequence[int], cuts.Interval]]


@dataclass(frozen=True)
class Request:
    split: str
    seed: int = 0
    shuffle: str = "ranges"
    cuts: str = "rows"
    shards: quotas.ShardRule = field(default_factory=quotas.ShardRule)
    weights: dict[str, Fraction] | None = None
    total_rows: int | None = None
    entities: bool = False
    first_shard: int = 0
    shard_rows: int | None = None  # set when appending: only whole shards of this size are made

    def salt(self, *purpose: str | int) -> int:
        return keyed.key(self.seed, self.split, self.first_shard, *purpose)


@dataclass(frozen=True)
class Lap:
    """Positions [start, start + size) of a stream, filled in the order of a keyed permutation."""

    stream: int
    start: int
    size: int
    salt: int


@dataclass
class Section:
    request: Request
    streams: list[Stream]
    cuts: Ints  # for each stream, the boundaries of the shards
    pieces: Pieces = field(default_factory=lambda: streams.joined([]))
    laps: list[Lap] = field(default_factory=list)

    @property
    def shards(self) -> int:
        return int(self.cuts.shape[1]) - 1

    @cached_property
    def counts(self) -> Ints:
        return np.diff(self.cuts, axis=1)

    @cached_property
    def rows(self) -> Ints:
        result: Ints = self.counts.sum(axis=0)
        return result

    @cached_property
    def slots(self) -> Ints:
        """Where each stream's rows start in each shard, before the shard is shuffled."""
        result: Ints = self.counts.cumsum(axis=0) - self.counts
        return result

    @cached_property
    def _piece_edges(self) -> list[int]:
        edges: list[int] = self.pieces["shard"].searchsorted(np.arange(self.shards + 1)).tolist()
        return edges

    def pieces_of(self, shard: int) -> Pieces:
        """The pieces of one shard. There are none where laps decide."""
        return self.pieces[self._piece_edges[shard] : self._piece_edges[shard + 1]]

    def order_salt(self, shard: int) -> int | None:
        """The key that shuffles a shard's slots, or None where they are the final positions."""
        final = self.request.shuffle == "none" or self.request.entities
        return None if final else self.request.salt("order", shard)


def plan_section(
    request: Request,
    stock: Supply,
    disk_bytes: Callable[[Pieces], float],
    files: FileSizes,
    size: PlanSize | None = None,
) -> tuple[Section | None, Supply]:
    """Plan as many shards as the request asks for. Also gives the rows that are left.

    `size` is that of the plan's earlier sections, and this one is added to it.
    """
    size = size or PlanSize()
    chosen, left = _choose(request, stock, size)
    rows = sum(stream.rows for stream in chosen)
    if request.shard_rows:
        count = _appended_shards(request, stock)
        if request.entities and sum(len(entities.boundaries(stream)) - 1 for stream in chosen) < count:
            count = 0
        if not count:
            return None, stock
    else:
        count = request.shards.shards(rows, round(sum(disk_bytes(lap) for s in chosen for lap in s.laps)))
    if request.first_shard + count > MAX_SHARDS:
        raise InputError(f"'{request.split}' would have {count:,} shards, and the limit is {MAX_SHARDS:,}.")
    if rows < count:
        raise InputError(
            f"'{request.split}' has {rows:,} rows, which are too few for {count:,} shards. "
            "Ask for fewer shards, or check load_range, where and splits."
        )
    size.add_shards(request.split, chosen, count)
    section = Section(request, chosen, _cut(request, chosen, count, files))
    if not section.rows.all():
        cause = "keep_together leaves too few entities" if request.entities else f"cuts: {request.cuts} leaves no row"
        raise InputError(f"{cause} for some of the {count:,} shards of '{request.split}'. Ask for fewer shards.")
    if section.rows.max() > MAX_SHARD_ROWS:
        raise InputError(
            f"A shard of '{request.split}' would have {section.rows.max():,} rows, and the limit is "
            f"{MAX_SHARD_ROWS:,}. Ask for more shards."
        )
    _place(section)
    return section, left


def _supplies(request: Request, stock: Supply) -> tuple[list[list[int]], list[Fraction] | None]:
    groups: dict[str, list[int]] = {}
    for (group, _), pieces in stock.items():
        groups.setdefault(group, []).append(streams.rows_of(pieces))
    return list(groups.values()), [request.weights[group] for group in groups] if request.weights else None


def _available(request: Request, stock: Supply) -> int:
    groups, weights = _supplies(request, stock)
    return quotas.most_without_repeats([sum(strata) for strata in groups], weights)


def _appended_shards(request: Request, stock: Supply) -> int:
    assert request.shard_rows
    step = request.shards.multiple_of
    return _available(request, stock) // request.shard_rows // step * step


def _choose(request: Request, stock: Supply, size: PlanSize) -> tuple[list[Stream], Supply]:
    if request.shard_rows:
        total = _appended_shards(request, stock) * request.shard_rows
    else:
        total = _available(request, stock) if request.total_rows is None else request.total_rows
    chosen, left = [], {}
    wanted = quotas.quotas(*_supplies(request, stock), total)
    for ((group, stratum), pieces), rows in zip(stock.items(), wanted, strict=True):
        stream = Stream(group, stratum, supply=streams.rows_of(pieces))
        stream.laps, left[group, stratum] = _draw(request, stream, pieces, rows, size)
        chosen.append(stream)
    return chosen, left


def _draw(request: Request, stream: Stream, pieces: Pieces, rows: int, size: PlanSize) -> tuple[list[Pieces], Pieces]:
    """The laps that give `rows` rows, and the pieces that none of them uses."""
    if not rows:
        return [], pieces
    if request.entities and request.shuffle == "global":
        pieces = entities.in_random_order(pieces, request.salt("entities", stream.group))
    if request.shard_rows:
        first, rest = (entities.head if request.entities else streams.head)(pieces, rows)
        return [first], rest
    times, more = divmod(rows, stream.supply)
    if times > MAX_LAPS:
        raise InputError(
            f"The group '{stream.group}' would be repeated {times:,} times, and the limit is {MAX_LAPS:,}. "
            "Lower its weight or total_rows."
        )
    size.add_repeats(stream.group, times, len(pieces), request.entities)
    if not more:
        return [pieces] * times, pieces[:0]
    if request.entities:
        extra, rest = entities.sample(pieces, more, request.salt("subset", stream.group))
    else:
        extra, rest = streams.sample(pieces, more)
    return streams.repeat(pieces, extra, rest, times, request.shuffle == "none"), rest[:0] if times else rest


def _cut(request: Request, chosen: list[Stream], count: int, files: FileSizes) -> Ints:
    if request.cuts == "weaver":
        return np.array([cuts.weaver(*files(stream), count) for stream in chosen])
    if request.cuts != "rows":
        return np.array([_catboost(request, stream, count) for stream in chosen])
    if request.entities:
        return entities.cut(chosen, count)
    totals = [stream.rows for stream in chosen]
    if any(stream.stratum for stream in chosen):
        groups = {name: index for index, name in enumerate(dict.fromkeys(stream.group for stream in chosen))}
        strata = {name: index for index, name in enumerate(dict.fromkeys(stream.stratum for stream in chosen))}
        counts = spread_table(totals, [(groups[s.group], strata[s.stratum]) for s in chosen], count)
    else:
        counts = spread(totals, count)
    return np.pad(counts.cumsum(axis=1), ((0, 0), (1, 0)))


def _catboost(request: Request, stream: Stream, count: int) -> list[int]:
    if not stream.rows:
        return [0] * (count + 1)
    edges = entities.boundaries(stream) if request.entities else None
    try:
        return cuts.catboost(stream.rows, count, request.cuts == "catboost_old", edges)
    except InputError as error:
        raise InputError(f"The group '{stream.group}' in '{request.split}' has {error}") from None


def _place(section: Section) -> None:
    request = section.request
    if request.entities:
        salt = None if request.shuffle == "none" else request.salt("order")
        section.pieces = entities.place(section.streams, section.cuts, salt)
    elif request.shuffle == "global":
        _place_in_laps(section)
    else:
        parts = []
        for stream, marks, slots in zip(section.streams, section.cuts, section.slots, strict=True):
            takes = streams.divide(streams.joined(stream.laps), marks)
            takes["position"] += slots[takes["shard"]]
            parts.append(takes)
        takes = streams.joined(parts)
        section.pieces = takes[takes["shard"].argsort(kind="stable")]


def _place_in_laps(section: Section) -> None:
    parts = []
    for index, stream in enumerate(section.streams):
        start, kinds = 0, list(dict.fromkeys(map(id, stream.laps)))
        for pieces in stream.laps:
            # A lap that comes again has the same order, which keeps the copies of a row far apart.
            salt = section.request.salt("lap", stream.group, stream.stratum, kinds.index(id(pieces)))
            edges, takes = streams.edges_of(streams.lengths(pieces)), pieces.copy()
            takes["shard"], takes["lap"], takes["position"] = -1, len(section.laps), edges[:-1]
            section.laps.append(Lap(index, start, int(edges[-1]), salt))
            parts.append(takes)
            start += int(edges[-1])
    section.pieces = streams.joined(parts)
