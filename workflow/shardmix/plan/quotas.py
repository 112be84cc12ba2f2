"""How many rows each group gives, and into how many shards they go."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from shardmix.plan.allocate import apportion

MAX_SHARDS = 1_000_000
MAX_SHARD_ROWS = 2**32 - 1  # a slot is a number of 32 bits


@dataclass(frozen=True)
class ShardRule:
    """The config's `shards`. At most one of `count`, `rows` and `size` is set."""

    count: int | None = None
    rows: int | None = None
    size: int | None = None
    multiple_of: int = 1

    def shards(self, rows: int, disk_bytes: int) -> int:
        """The number of shards for this many rows, which take about `disk_bytes`."""
        if self.count:
            wanted = self.count
        elif self.rows:
            wanted = -(-rows // self.rows)
        else:
            wanted = min(rows, -(-disk_bytes // (self.size or 512_000_000)))
            wanted = max(wanted, -(-rows // MAX_SHARD_ROWS))
        return -(-max(wanted, 1) // self.multiple_of) * self.multiple_of


def most_without_repeats(supplies: Sequence[int], weights: Sequence[Fraction] | None) -> int:
    """The largest total at which no group has to give more rows than it supplies."""
    if weights is None:
        return sum(supplies)
    return int(min(supply / weight for supply, weight in zip(supplies, weights, strict=True)) * sum(weights))


def quotas(groups: Sequence[Sequence[int]], weights: Sequence[Fraction] | None, total: int) -> list[int]:
    """Share `total` among the groups, and each group's rows among its strata, whose supplies are given."""
    shares = apportion(total, weights or [sum(strata) for strata in groups])
    return [rows for share, strata in zip(shares, groups, strict=True) for rows in apportion(share, strata)]
