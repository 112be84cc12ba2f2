"""What the jobs of `dedupe` are told, and what they leave in the cache."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from shardmix.model.jobs import Shared, Work
from shardmix.model.layout import Layout
from shardmix.model.scan_rules import ScanUnit
from shardmix.storage import disk
from shardmix.units import count

RUN_ROWS = 1 << 19  # the rows that a run covers. It is a multiple of 8, so that its bits end with a byte.
RUN_BYTES = 200 * RUN_ROWS  # the memory that a job needs to hash and sort one run

# The array "hashes" of a unit has the first row of each value in each run. A run is sorted by `high`.
HASHED_ROW = np.dtype([("high", "<u8"), ("low", "<u8"), ("row", "<i8")])
# The arrays "candidates" and "kept" of a unit have one bit for each of its rows, as `np.packbits` gives them.
BITS = np.dtype("u1")
# The array "copies" of a partition has rising positions. A position counts through the rows of all units.
POSITION = np.dtype("<i8")


@dataclass(frozen=True)
class UnitHashes:
    """The hashes of a unit's selected rows.

    Its "candidates" are the rows that meet the conditions, without those whose value came earlier in their own run.
    """

    runs: list[int]  # their lengths in the array "hashes"
    nulls: int  # selected rows in which all the named columns are null
    flow: dict[str, int]  # the rows that are left after each condition


@dataclass(frozen=True)
class PartitionCopies:
    """The rows in one interval of the hashes whose value came in an earlier run."""

    copies: int


@dataclass(frozen=True)
class Verdict:
    """The rows that `dedupe` keeps of one unit: its candidates, without the copies."""

    digest: str  # of the array "kept"
    copies: int
    # These two are copied from the unit's `UnitHashes`.
    nulls: int
    flow: dict[str, int]


class Contender(NamedTuple):
    """A unit, by the keys of its results in the cache."""

    hashes_key: str
    verdict_key: str  # It stands for this unit and for all that come before it.
    rows: int


@dataclass(eq=False)
class Ranking(Shared):
    """All units, in the order in which their rows win."""

    units: list[Contender]


@dataclass(frozen=True)
class Partitions:
    """The hashes, cut into equal intervals that each fit in memory."""

    ranking: Ranking
    count: int
    units_done: int  # how many units at the start of the ranking already have their verdicts

    def key(self, number: int) -> str:
        return disk.digest(self.ranking.units[-1].verdict_key, self.units_done, number, self.count)


@dataclass
class DedupeWork(Work):
    """Take up to three steps, each of which needs all results of the one before it."""

    rule = "dedupe"
    layout: Layout
    to_hash: list[ScanUnit]
    partitions: Partitions | None = None
    to_match: range = range(0)  # numbers of partitions
    to_judge: range = range(0)  # places in the ranking
    # The judged units are scanned here if their scans read no column, since that is not worth a stage of its own.
    to_scan: list[ScanUnit] = field(default_factory=list)

    def describe(self) -> str:
        steps = {
            f"hash {count(sum(unit.stop - unit.start for unit in self.to_hash), 'row')}": self.to_hash,
            f"find the copies in {count(len(self.to_match), 'partition')}": self.to_match,
            "mark the rows that stay": self.to_judge,
        }
        return ", ".join(step for step, items in steps.items() if items)
