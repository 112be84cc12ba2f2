"""The planner's first step: how many rows each stream gives, and which.

Weights, totals and `max_epochs` count rows, or else the config's `measure`. Either way they end as a `Quota` of rows.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction

from shardmix import units
from shardmix.errors import InputError
from shardmix.plan import entities, measured, quotas, streams
from shardmix.plan.allocate import apportion
from shardmix.plan.limits import PlanSize
from shardmix.plan.measured import Measures
from shardmix.plan.packed import PackedDict
from shardmix.plan.quotas import Amount, Shares
from shardmix.plan.section import Request, Supply
from shardmix.plan.streams import Laps, Pieces, Quota, Stream

MAX_LAPS = 100_000
ROUNDING = 1 + 1e-12  # A supply whose measure is short of a shard's by only this factor still fills it.


@dataclass(frozen=True)
class _Strata(Mapping[str, Pieces]):
    """One group's part of a supply, by stratum. It holds no copy."""

    supply: Supply
    group: str
    names: list[str]

    def __getitem__(self, stratum: str) -> Pieces:
        return self.supply[self.group, stratum]

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


@dataclass(frozen=True)
class Choice:
    streams: list[Stream]  # one for each group and stratum
    left: Supply  # the rows that none of them uses
    capped: frozenset[str]  # the groups that `max_epochs` holds back
    appended_shards: int  # how many whole shards they fill, when appending


def choose(request: Request, supply: Supply, measures: Measures | None) -> Choice:
    """Draw each stream's rows from the supply. `measures` is None where rows are what counts."""
    groups, in_rows = _by_group(request, supply), measures is None
    offered = {group: sum(amount_of(pieces, measures) for pieces in own.values()) for group, own in groups.items()}
    most = quotas.most_without_repeats(offered, request.weights)
    appended_shards = _appended_shards(request, most)
    shares = _shares(request, offered, _total(request, most, appended_shards, in_rows), in_rows)
    if measures is None:
        wanted = _row_quotas(groups, shares)
    else:
        wanted = {
            group: measured.quotas(request, group, list(own.values()), shares.amounts[group], measures)
            for group, own in groups.items()
        }
    chosen, size = [], PlanSize()
    left: Supply = PackedDict()
    for group, strata in groups.items():
        in_turn = request.takes_in_turn(strata.values())
        for (stratum, pieces), quota in zip(strata.items(), wanted[group], strict=True):
            drawn = _first_rows(request, pieces, quota) if in_turn else _draw(request, group, pieces, quota, size)
            laps, left[group, stratum] = drawn
            chosen.append(Stream(group, stratum, laps))
    return Choice(chosen, left, shares.capped, appended_shards)


def amount_of(pieces: Pieces, measures: Measures | None) -> Amount:
    """The measure of these pieces, or else their rows."""
    return streams.rows_of(pieces) if measures is None else measured.total_of(pieces, measures)


def _by_group(request: Request, supply: Supply) -> dict[str, _Strata]:
    """The pieces of each group and stratum, in the order in which they are drawn."""
    ordered = supply
    if request.entities and request.shuffle == "global":
        ordered = PackedDict()
        for group, stratum in supply:
            ordered[group, stratum] = entities.in_random_order(supply[group, stratum], request.salt("entities", group))
    groups: dict[str, _Strata] = {}
    for group, stratum in ordered:
        groups.setdefault(group, _Strata(ordered, group, [])).names.append(stratum)
    return groups


def _appended_shards(request: Request, most: Fraction) -> int:
    """How many whole shards an append can fill, if it may use `most`."""
    if request.shard_rows:
        shards = int(most) // request.shard_rows
    else:
        shards = int(float(most) / request.shard_measure * ROUNDING) if request.shard_measure else 0
    return shards - shards % request.shards.multiple_of


def _total(request: Request, most: Fraction, appended_shards: int, in_rows: bool) -> Amount:
    """What all groups give together. `most` is the largest total that repeats no row."""
    if request.appends:
        return min(most, appended_shards * Fraction(request.shard_rows or request.shard_measure or 0))
    if in_rows:
        return int(most) if request.total_rows is None else request.total_rows
    return most if request.total_measure is None else request.total_measure


def _shares(request: Request, offered: Mapping[str, Amount], total: Amount, in_rows: bool) -> Shares:
    caps: dict[str, Amount] = {}
    for group, epochs in request.max_epochs.items():
        caps[group] = math.floor(epochs * offered[group]) if in_rows else epochs * offered[group]
    if shares := quotas.share_out(total, request.weights or offered, caps):
        return shares
    setting = "total_rows" if in_rows else "total"
    raise InputError(
        f"max_epochs lets the groups give {units.amount(sum(caps.values()))} to '{request.split}', and {setting} asks "
        f"for {units.amount(total)} there. Lower {setting}, or raise a group's max_epochs."
    )


def _row_quotas(groups: dict[str, _Strata], shares: Shares) -> dict[str, list[Quota]]:
    """Round the groups' shares to whole rows, and divide each group's among its strata."""
    amounts = [shares.amounts[group] for group in groups]
    rows = dict(zip(groups, apportion(int(sum(amounts)), amounts), strict=True))
    return {
        group: list(map(Quota, apportion(rows[group], list(map(streams.rows_of, strata.values())))))
        for group, strata in groups.items()
    }


def _first_rows(request: Request, pieces: Pieces, quota: Quota) -> tuple[Laps, Pieces]:
    """Take a quota from the rows that have waited longest. Also gives the pieces that stay unused."""
    if not quota.rows:
        return Laps(), pieces
    first, rest = (entities.head if request.entities else streams.head)(pieces, quota.rows)
    return Laps.once(first), rest


def _draw(request: Request, group: str, pieces: Pieces, quota: Quota, size: PlanSize) -> tuple[Laps, Pieces]:
    """Draw a quota from the pieces, with repeats if they have fewer rows. Also gives the pieces that stay unused."""
    if not quota.rows:
        return Laps(), pieces
    times, more = divmod(quota.rows, streams.rows_of(pieces))
    if times > MAX_LAPS:
        raise InputError(
            f"The group '{group}' would be repeated {times:,} times, and the limit is {MAX_LAPS:,}. "
            "Lower its weight or the total, or give it max_epochs."
        )
    size.add_repeats(group, times, len(pieces), request.entities)
    if not more:
        return Laps.of([pieces], [0] * times), pieces[:0]
    if request.entities:
        extra, rest = entities.sample(pieces, more, request.salt("subset", group))
    else:
        extra, rest = streams.sample(pieces, more) if quota.subset is None else streams.subset(pieces, quota.subset)
    unused = rest[:0] if times else rest
    return streams.repeat(pieces, extra, rest, times, in_order=request.shuffle == "none"), unused
