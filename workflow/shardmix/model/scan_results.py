"""What a scan leaves in the cache for each of its units: a small record, and some arrays beside it."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from shardmix.storage import records

# The array "labels" has one for each row: 0 if no split uses the row, and else 1 + its place in `ScanResult.labels`.
LABEL = np.dtype("<u2")
# The array "measures" has each row's `measure`, or 0 if no split uses the row.
MEASURE = np.dtype("<f8")
# The array "runs" has the runs of rows with one `keep_together` key, each with the key's hash and its first row.
RUN = np.dtype([("entity", "<u8"), ("row", "<i8"), ("rows", "<i8"), ("split", "<i2")])
# The array "keys" has the hash of each `split_key` in each of its splits, with a row that has it.
KEY = np.dtype([("key", "<u8"), ("row", "<i8"), ("split", "<i2")])
# The array "histogram" has the filled cells of `reweight`, with the fields of `Cell`.
CELL = np.dtype([("split", "<i4"), ("class_number", "<i4"), ("bin", "<i8"), ("rows", "<i8")])
# Under `method: weaver`, the array "weaver_sums" has the histograms of `train`. A cell is a place in the flat table.
CELL_SUM = np.dtype([("cell", "<i8"), ("sum", "<f8")])
# With a `base_weight`, the array "base_weights" has how many rows of `train` have each value of it in each cell.
BASE_WEIGHT = np.dtype([("cell", "<i4"), ("base", "<f8"), ("rows", "<u4")])

# The numbers that stand in where a row has no split, no class or no bin.
NO_SPLIT = -1
NO_CLASS = -1
NO_VALUE = -1  # a binned column is null or NaN
OUTSIDE_BINS = -2
NO_CELL = -1  # no class or no bin


class LabelCount(NamedTuple):
    """What a label means, and how many rows have it."""

    split: int
    stratum: str
    rows: int
    copies: int = 1  # Under `upsample`, each of these rows is written this many times.


@lru_cache(maxsize=1 << 16)
def _shared(count: LabelCount) -> LabelCount:
    """One object for all equal counts. Many files with many strata have millions of counts, and few distinct ones."""
    return count


class Cell(NamedTuple):
    """The rows of one split that fall into one class and bin of `reweight`. A negative class or bin means none."""

    split: int
    class_number: int
    bin: int
    rows: int


@dataclass(frozen=True)
class ScanResult:
    """The counts of one scanned unit. A passed check of keys or overlaps is stored as an empty result."""

    labels: list[LabelCount] = field(default_factory=list)
    flow: dict[str, int] = field(default_factory=dict)  # the rows that are left after each step of the selection
    cells: list[Cell] = field(default_factory=list, metadata=records.OPTIONAL)  # where format 1 first had the histogram
    measures: list[float] = field(default_factory=list, metadata=records.OPTIONAL)  # the total of each of the labels

    def __post_init__(self) -> None:
        self.labels[:] = map(_shared, self.labels)
