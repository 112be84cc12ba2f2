"""Planning one section in three steps: choose each stream's rows, cut the streams into shards, and place the pieces.

The first step is in `choosing`.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from shardmix.errors import InputError
from shardmix.plan import choosing, cuts, entities, measured, streams
from shardmix.plan.allocate import spread, spread_table
from shardmix.plan.keyed import Ints
from shardmix.plan.limits import PlanSize
from shardmix.plan.measured import Measures
from shardmix.plan.packed import PackedPieces
from shardmix.plan.quotas import MAX_SHARD_ROWS, MAX_SHARDS
from shardmix.plan.section import Lap, Request, Section, Supply
from shardmix.plan.streams import Pieces, Stream

# Gives the rows of each file of a stream, and the part of every file that the stream holds.
FileSizes = Callable[[Stream], tuple[Sequence[int], cuts.Interval]]


def plan_section(
    request: Request,
    supply: Supply,
    disk_bytes: Callable[[Pieces], float],
    files: FileSizes,
    measures: Measures | None = None,
) -> tuple[Section | None, Supply]:
    """Plan the shards that the request asks for from the rows in `supply`. Also gives the rows that are left.

    `disk_bytes` estimates what pieces take in a shard, and only `cuts: weaver` needs `files`. `measures` is given
    where the config has a `measure`. There is no section when an append has too few rows for another shard.
    """
    choice = choosing.choose(request, supply, measures)
    chosen = choice.streams
    if request.appends:
        count = choice.appended_shards
        if not count or sum(entities.count(stream) if request.entities else stream.rows for stream in chosen) < count:
            return None, supply
    else:
        estimate = sum(disk_bytes(lap) for stream in chosen for lap in stream.laps)
        count = request.shards.shards(sum(stream.rows for stream in chosen), round(estimate))
    section = section_of(request, chosen, count, files, measures)
    section.capped = choice.capped
    return section, choice.left


def section_of(
    request: Request, chosen: list[Stream], count: int, files: FileSizes, measures: Measures | None
) -> Section:
    """Cut streams whose rows are chosen into `count` shards, and place their pieces."""
    _check_shard_count(request, chosen, count)
    PlanSize().add_shards(request.split, chosen, count)
    section = Section(request, chosen, _cut(request, chosen, count, files, measures))
    _check_shard_rows(section)
    _place(section)
    return section


def _check_shard_count(request: Request, chosen: list[Stream], count: int) -> None:
    if request.first_shard + count > MAX_SHARDS:
        raise InputError(f"'{request.split}' would have {count:,} shards, and the limit is {MAX_SHARDS:,}.")
    if (rows := sum(stream.rows for stream in chosen)) < count:
        raise InputError(
            f"'{request.split}' has {rows:,} rows, which are too few for {count:,} shards. "
            "Ask for fewer shards, or check load_range, where and splits."
        )


def _check_shard_rows(section: Section) -> None:
    request = section.request
    if not section.rows.all():
        cause = "keep_together leaves too few entities" if request.entities else f"cuts: {request.cuts} leaves no row"
        raise InputError(
            f"{cause} for some of the {section.shards:,} shards of '{request.split}'. Ask for fewer shards."
        )
    if section.rows.max() > MAX_SHARD_ROWS:
        raise InputError(
            f"A shard of '{request.split}' would have {section.rows.max():,} rows, and the limit is "
            f"{MAX_SHARD_ROWS:,}. Ask for more shards."
        )


# Step 2: cutting the streams.


def _cut(request: Request, chosen: list[Stream], count: int, files: FileSizes, measures: Measures | None) -> Ints:
    """The boundaries of `count` shards in each stream, by the rule that the config calls `cuts`."""
    if measures and request.shuffle != "global":  # Under `global`, equal rows keep each shard a uniform sample.
        return measured.cut(chosen, count, request.entities, measures)
    if request.cuts == "weaver":
        return np.array([cuts.weaver(*files(stream), count) for stream in chosen])
    if request.cuts != "rows":
        return np.array([_cut_as_catboost(request, stream, count) for stream in chosen])
    if request.entities:
        return entities.cut(chosen, count)
    totals = [stream.rows for stream in chosen]
    if any(stream.stratum for stream in chosen):
        groups = {name: index for index, name in enumerate(dict.fromkeys(stream.group for stream in chosen))}
        strata = {name: index for index, name in enumerate(dict.fromkeys(stream.stratum for stream in chosen))}
        counts = spread_table(totals, [(groups[stream.group], strata[stream.stratum]) for stream in chosen], count)
    else:
        counts = spread(totals, count)
    return np.pad(counts.cumsum(axis=1), ((0, 0), (1, 0)))


def _cut_as_catboost(request: Request, stream: Stream, count: int) -> list[int]:
    if not stream.rows:
        return [0] * (count + 1)
    edges = entities.boundaries(stream) if request.entities else None
    try:
        return cuts.catboost(stream.rows, count, request.cuts == "catboost_old", edges)
    except InputError as error:
        raise InputError(f"The group '{stream.group}' in '{request.split}' has {error}") from None


# Step 3: placing the pieces.


def _place(section: Section) -> None:
    """Give the section its pieces, each with the place that its rows go to."""
    request = section.request
    if request.entities:
        salt = None if request.shuffle == "none" else request.salt("order")
        section.placed = entities.place(section.streams, section.cuts, salt)
    elif request.shuffle == "global":
        section.laps = list(_laps(section))
        section.placed = PackedPieces.joined(_place_in_laps(section))
    else:
        section.placed = PackedPieces.of(_place_in_shards(section))


def _place_in_shards(section: Section) -> Pieces:
    """Each shard takes consecutive rows of each stream."""
    parts = []
    for stream, stream_cuts, first_slots in zip(section.streams, section.cuts, section.first_slots, strict=True):
        pieces = streams.divide(streams.joined(stream.laps), stream_cuts)
        pieces["position"] += first_slots[pieces["shard"]]
        parts.append(pieces)
    pieces = streams.joined(parts)
    return pieces[pieces["shard"].argsort(kind="stable")]


def _laps(section: Section) -> Iterator[Lap]:
    for number, stream in enumerate(section.streams):
        sizes, start = [streams.rows_of(lap.unpacked()) for lap in stream.content.distinct], 0
        for which in stream.content.order:
            # A lap that comes again has the same order, which keeps the copies of a row far apart.
            yield Lap(number, start, sizes[which], section.request.salt("lap", stream.group, stream.stratum, which))
            start += sizes[which]


def _place_in_laps(section: Section) -> Iterator[Pieces]:
    """Each lap is permuted before its stream is cut, so a piece's rows scatter over many shards."""
    laps = (stream.content.distinct[which] for stream in section.streams for which in stream.content.order)
    for number, lap in enumerate(laps):
        pieces = lap.unpacked()
        pieces["shard"], pieces["lap"], pieces["position"] = -1, number, streams.edges_of(streams.lengths(pieces))[:-1]
        yield pieces
