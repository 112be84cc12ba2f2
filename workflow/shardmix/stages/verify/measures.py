"""Checking the measures and epochs that a manifest states, against those of the sources' rows.

A shard need not hold the columns that the measure is computed from. So each of its rows takes the measure of the source
row that it matches. Where several match and their measures differ, the check knows only a least and a most.
"""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from shardmix import units
from shardmix.config.model import Config
from shardmix.model.manifest import Manifest
from shardmix.plan.keyed import Ints
from shardmix.stages.verify.findings import Findings, HashFindings, MeasureBounds, RowFindings
from shardmix.stages.verify.matching import Matches
from shardmix.stages.verify.sorted_files import shard_of
from shardmix.stages.verify.work import Allowance

_ANY_GROUP = -1  # for rows whose values occur in several groups
_ROUNDING = 1e-9  # Sums of floats depend on the order of their terms.


class ShardMeasures:
    """Adds up the bounds for each shard and group, over the shares of one job."""

    def __init__(self) -> None:
        self._least: dict[tuple[int, int], float] = defaultdict(float)
        self._most: dict[tuple[int, int], float] = defaultdict(float)

    def add(self, matches: Matches, groups: Ints) -> None:
        """`groups` has the group of each record that is a source's."""
        measures, stored = matches.records["measure"], matches.stored
        least = np.minimum.reduceat(np.where(stored, np.inf, measures), matches.starts)
        most = np.maximum.reduceat(np.where(stored, 0, measures), matches.starts)
        found = stored & (matches.source >= 0)[matches.match]
        match = matches.match[found]
        own = np.where(matches.traced(groups)[found], groups[matches.source[match]], _ANY_GROUP)
        width = int(groups.max()) + 2
        shards = shard_of(matches.records["origin"][found]).astype(np.int64)
        pairs, index = np.unique(shards * width + own + 1, return_inverse=True)
        sums = (np.bincount(index, bound[match]).tolist() for bound in (least, most))
        for pair, low, high in zip(pairs.tolist(), *sums, strict=True):
            key = pair // width, pair % width - 1
            self._least[key] += low
            self._most[key] += high

    def bounds(self) -> list[MeasureBounds]:
        return [MeasureBounds(*key, least, self._most[key]) for key, least in self._least.items()]


def wrong_supplies(findings: Findings, allowances: list[Allowance], manifest: Manifest) -> Iterator[str]:
    """Groups whose rows for a split have another measure than the manifest says."""
    hashed = findings.load(HashFindings)
    for number, allowance in enumerate(allowances):
        seen = math.fsum(found.available_measure[number] for found in hashed)
        stated = manifest.splits[allowance.split].groups[allowance.group].available_measure or 0
        if not math.isclose(seen, stated, rel_tol=_ROUNDING):
            yield (
                f"'{allowance.group}' has a measure of {units.amount(seen)} for '{allowance.split}', "
                f"and the manifest says {units.amount(stated)}"
            )


def wrong_shards(findings: Findings, groups: list[str], manifest: Manifest) -> Iterator[str]:
    """Shards in which a group has another measure than the manifest says."""
    shards = manifest.shards
    least, most = np.zeros((2, len(shards), len(groups) + 1))  # The last column is for _ANY_GROUP.
    for found in findings.load(RowFindings):
        for bounds in found.measures:
            least[bounds.shard, bounds.group] += bounds.least
            most[bounds.shard, bounds.group] += bounds.most
    for shard, lows, highs in zip(shards, least, most, strict=True):
        stated = shard.measure or dict.fromkeys(groups, 0.0)
        claims = [("all groups", math.fsum(stated.values()), lows.sum(), highs.sum())]
        for index, group in enumerate(groups):
            claims.append((f"'{group}'", stated[group], lows[index], highs[index] + highs[_ANY_GROUP]))
        for subject, amount, low, high in claims:
            if not low * (1 - _ROUNDING) <= amount <= high * (1 + _ROUNDING):
                seen = " to ".join(dict.fromkeys(map(units.amount, (low, high))))
                yield (
                    f"{shard.path} has a measure of {seen} for {subject}, and the manifest says {units.amount(amount)}"
                )
                break


def passed_caps(config: Config, allowances: list[Allowance]) -> Iterator[str]:
    """Groups of which a row is written more often than `max_epochs` allows."""
    for allowance in allowances:
        cap = config.groups[allowance.group].max_epochs
        if cap and allowance.most > math.ceil(cap):
            yield f"max_epochs: rows of '{allowance.group}' are in '{allowance.split}' {allowance.most:,} times"
