"""Whether the shards of a split differ more than random samples would."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shardmix.columns.statistics import Moments

# Far beyond chance: many sigmas, and so large an effect that heavy tails cannot explain it.
_SIGMAS, _RATIO = 6, 4


@dataclass(frozen=True)
class Drift:
    scores: list[float]  # each shard's mean, in standard errors from the split's
    ratio: float  # the variance of the shards' means over what chance would give
    sigmas: float

    @property
    def beyond_chance(self) -> bool:
        return self.sigmas > _SIGMAS and self.ratio > _RATIO


def merged(shards: Sequence[Moments]) -> Moments:
    total = Moments()
    for moments in shards:
        total.merge(moments)
    return total


def drift(shards: Sequence[Moments]) -> Drift | None:
    """None for a constant column, or where fewer than two shards have values."""
    total = merged(shards)
    freedom = sum(moments.count > 0 for moments in shards) - 1
    if freedom < 1 or total.min == total.max or not 0 < total.squares < np.inf:
        return None
    variance = total.squares / (total.count - 1)
    scores = np.array([(moments.mean - total.mean) * np.sqrt(moments.count / variance) for moments in shards])
    ratio = float(scores @ scores) / freedom
    spread = 2 / (9 * freedom)  # Wilson and Hilferty: the cube root of a chi-square is close to normal
    return Drift(scores.tolist(), ratio, (ratio ** (1 / 3) - 1 + spread) / spread**0.5)
