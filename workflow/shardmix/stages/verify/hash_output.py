"""Where a job of `hashing` puts what it finds: hashes into sorted files, and all else into its findings."""

from dataclasses import dataclass

import numpy as np

from shardmix.plan import keyed
from shardmix.plan.keyed import Hashes, Ints
from shardmix.plan.measured import Floats
from shardmix.stages.verify import sorted_files
from shardmix.stages.verify.findings import HashFindings
from shardmix.stages.verify.sorted_files import EXACTLY_ONCE, Mask, Writer
from shardmix.stages.verify.work import HashWork


@dataclass(frozen=True)
class HashedRows:
    """Some rows of one file. Each array has an entry for each row."""

    origin: int
    numbers: Ints
    hashes: Hashes
    labels: Hashes  # zeros for a shard's rows, and where there are no entities or strata
    measures: Floats  # likewise, and where there is no measure

    def only(self, chosen: Mask | slice) -> "HashedRows":
        return HashedRows(
            self.origin, self.numbers[chosen], self.hashes[chosen], self.labels[chosen], self.measures[chosen]
        )


class HashOutput:
    """The sorted files and the findings of one job."""

    def __init__(self, work: HashWork) -> None:
        self._dtype = sorted_files.row_type(bool(work.labels), work.measured)
        self._work = work
        self._rows = Writer(work.folder)
        self.keys = Writer(work.folder)
        self.entities = Writer(work.folder)
        self.values = Writer(work.folder)
        self.problems: list[str] = []
        self.damaged_shards: list[int] = []
        self.available = [0] * len(work.allowances)
        self.available_measure = [0.0] * len(work.allowances)
        self.available_in_bins = np.zeros(len(work.bins.rows) if work.bins else 0, np.int64)

    def add(self, rows: HashedRows, salt: int, allowance: int | Ints = EXACTLY_ONCE) -> None:
        hashes = keyed.hashed(rows.hashes, salt)
        added = sorted_files.make(
            self._dtype, len(hashes), hash=hashes, row=rows.numbers, origin=rows.origin, allowance=allowance
        )
        if self._work.labels:
            added["label"] = rows.labels
        if self._work.measured:
            added["measure"] = rows.measures
        self._rows.add(added)

    def finish(self) -> HashFindings:
        return HashFindings(
            problems=self.problems,
            damaged_shards=self.damaged_shards,
            available=self.available,
            available_measure=self.available_measure,
            row_files=self._rows.close(),
            key_files=self.keys.close(),
            entity_files=self.entities.close(),
            value_files=self.values.close(),
            available_in_bins=self.available_in_bins.tolist(),
        )
