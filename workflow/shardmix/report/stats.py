"""`stats.json`: the statistics of each split's numeric columns, merged from those that the jobs took of each shard."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from shardmix.columns.statistics import Moments
from shardmix.model.manifest import FORMAT_VERSION

ShardMoments = dict[str, dict[str, list[Moments]]]  # by split and column, with one entry for each shard


@dataclass(frozen=True)
class ColumnStats:
    """`count` and the last four fields describe the finite values. Those four are None where there are none."""

    count: int
    nulls: int
    nans: int
    infinities: int
    min: int | float | None
    max: int | float | None
    mean: float | None  # this and `std` are also None if a sum overflowed
    std: float | None  # of the population


@dataclass(frozen=True)
class Stats:
    """The stored format, whose fields are public."""

    format_version: int
    splits: dict[str, dict[str, ColumnStats]]  # by split and column


def summarise(moments: ShardMoments) -> Stats:
    splits = {
        split: {name: _column_stats(merged(shards)) for name, shards in columns.items()}
        for split, columns in moments.items()
    }
    return Stats(FORMAT_VERSION, splits)


def merged(shards: Sequence[Moments]) -> Moments:
    """The moments of all the shards' values together."""
    total = Moments()
    for moments in shards:
        total.merge(moments)
    return total


def _column_stats(total: Moments) -> ColumnStats:
    def if_known(value: float) -> float | None:
        return value if total.count and math.isfinite(value) else None

    return ColumnStats(
        count=total.count,
        nulls=total.nulls,
        nans=total.nans,
        infinities=total.infinities,
        min=total.min,
        max=total.max,
        mean=if_known(total.mean),
        std=if_known(math.sqrt(total.squares / max(1, total.count))),
    )
