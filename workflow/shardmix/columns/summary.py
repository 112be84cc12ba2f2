"""The statistics of a column as they are stored. `statistics` computes them, and needs NumPy for that."""

from dataclasses import dataclass
from typing import NamedTuple

Counts = dict[str, int]  # how often each value occurs, by the value as JSON writes it


class ColumnSummary(NamedTuple):
    """The fields of `Moments`. JSON has no infinity, so a sum that overflowed is None."""

    finite: int
    nulls: int
    nans: int
    infinities: int
    min: int | float | None
    max: int | float | None
    mean: float | None
    squares: float | None


@dataclass(frozen=True)
class Details:
    """What is known of a shard's columns besides the summaries of all their values.

    Whether a list belongs to a collection is known only once all shards agree on it. So a shard has the statistics
    of such a list both with its padding and without.
    """

    counts: dict[str, Counts]
    masks: dict[str, str]  # for each list that has the lengths of a `valid` column in every row, that column
    valid_summaries: dict[str, ColumnSummary]
    valid_counts: dict[str, Counts]
