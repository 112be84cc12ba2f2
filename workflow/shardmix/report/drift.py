"""Whether the shards of a split differ more than random samples would. The warnings and the plots both use this."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shardmix.columns.statistics import Moments
from shardmix.model.layout import PROVENANCE
from shardmix.model.manifest import ColumnEntry
from shardmix.report.collected import ShardMoments
from shardmix.report.stats import merged

# Far beyond chance: many sigmas, and so large an effect that heavy tails cannot explain it.
_SIGMAS, _RATIO = 6, 4


@dataclass(frozen=True)
class Drift:
    """How much the mean of one column varies between the shards of a split."""

    scores: list[float]  # each shard's mean, in standard errors from the split's
    ratio: float  # the variance of the shards' means over what chance would give
    sigmas: float  # how unlikely that ratio is by chance, in standard deviations of a normal distribution

    @property
    def beyond_chance(self) -> bool:
        return self.sigmas > _SIGMAS and self.ratio > _RATIO


Drifts = dict[str, dict[str, Drift]]  # by split and column, with the strongest of a split first


def measure(schema: Sequence[ColumnEntry], moments: ShardMoments) -> Drifts:
    """The drift of every scalar column that varies, other than those of `provenance`."""
    scalar = {column.name for column in schema if "list" not in column.type} - set(PROVENANCE)
    drifts = {}
    for split, columns in moments.items():
        found = {name: drift for name, shards in columns.items() if name in scalar and (drift := _drift_of(shards))}
        drifts[split] = {name: found[name] for name in sorted(found, key=lambda name: -found[name].ratio)}
    return drifts


def _drift_of(shards: Sequence[Moments]) -> Drift | None:
    """Gives None for a constant column, or where fewer than two shards have values."""
    total = merged(shards)
    freedom = sum(moments.count > 0 for moments in shards) - 1
    if freedom < 1 or total.min == total.max or not 0 < total.squares < np.inf:
        return None
    variance = total.squares / (total.count - 1)
    scores = np.array([(moments.mean - total.mean) * np.sqrt(moments.count / variance) for moments in shards])
    ratio = float(scores @ scores) / freedom
    spread = 2 / (9 * freedom)  # Wilson and Hilferty: the cube root of a chi-square is close to normal
    return Drift(scores.tolist(), ratio, sigmas=(ratio ** (1 / 3) - 1 + spread) / spread**0.5)
