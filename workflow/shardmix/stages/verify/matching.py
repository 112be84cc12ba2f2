"""Rows of the sources and the shards that have the same kept values, side by side."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmix.plan.keyed import Ints
from shardmix.stages.verify.sorted_files import Mask, Records, changes, in_shard


@dataclass(frozen=True)
class Matches:
    """A match is all the records with one hash. Nothing tells which of its sources' rows a shard's row is."""

    records: Records  # sorted by hash
    starts: Ints  # the first record of each match
    match: Ints  # of each record
    stored: Mask  # the records that are a shard's
    source: Ints  # for each match, one of its records that is a source's, or -1

    @classmethod
    def of(cls, records: Records) -> "Matches":
        records = records[records["hash"].argsort()]
        first, stored = changes(records["hash"]), in_shard(records)
        starts = np.flatnonzero(first)
        source = np.maximum.reduceat(np.where(stored, -1, np.arange(len(records))), starts)
        return cls(records, starts, first.cumsum() - 1, stored, source)

    def total(self, values: NDArray[Any]) -> Ints:
        """For each match, the sum of a value of its records."""
        return np.add.reduceat(values, self.starts, dtype=np.int64)

    def traced(self, values: NDArray[Any]) -> Mask:
        """For each record, whether its match has rows of the sources, and these all agree on a value."""
        differs = ~self.stored & (values != values[self.source][self.match])
        agreed: Mask = (self.source >= 0) & ~np.logical_or.reduceat(differs, self.starts)
        return agreed[self.match]
