"""How much each group gives, and into how many shards that goes."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

Amount = int | Fraction  # of rows, or of the config's `measure`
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


def most_without_repeats(supplies: Mapping[str, Amount], weights: Mapping[str, Fraction] | None) -> Fraction:
    """The largest total at which no group has to give more than it supplies."""
    if weights is None:
        return Fraction(sum(supplies.values()))
    return min(supplies[group] / weight for group, weight in weights.items()) * sum(weights.values())


@dataclass(frozen=True)
class Shares:
    """What each group gives to a total, exactly."""

    amounts: dict[str, Fraction]
    capped: frozenset[str]  # the groups that would give more without `max_epochs`


def share_out(total: Amount, weights: Mapping[str, Amount], caps: Mapping[str, Amount]) -> Shares | None:
    """Share `total` by weight. A group that would pass its cap gives just that, and the others fill in for it.

    There are no shares if the caps leave no way to reach the total.
    """
    capped: dict[str, Fraction] = {}
    while True:
        rest = Fraction(total - sum(capped.values()))
        weight = sum(weights[group] for group in weights if group not in capped)
        if rest and not weight:
            return None
        amounts = {group: capped.get(group, rest * weights[group] / (weight or 1)) for group in weights}
        over = {group: Fraction(cap) for group, cap in caps.items() if amounts[group] > cap}
        if not over:
            return Shares(amounts, frozenset(capped))
        capped |= over
