"""Statistics of numeric columns that can be gathered piece by piece and merged stably.

Jobs gather them while they write shards, and store them as `ColumnSummary`. Those of many shards are merged later.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmix.columns import padding, types
from shardmix.columns.summary import ColumnSummary, Counts, Details
from shardmix.columns.value_counts import MOST_LABEL_VALUES, MOST_VALUES, ValueCounts, within_budget

_BLOCK = 1 << 16  # values at a time, which keeps their float64 copy small


@dataclass
class Moments:
    """The running statistics of one column. `min`, `max`, `mean` and `squares` describe only its finite values."""

    count: int = 0  # of finite values
    nulls: int = 0
    nans: int = 0
    infinities: int = 0
    min: float | None = None
    max: float | None = None
    mean: float = 0.0
    squares: float = 0.0  # the sum of squared distances from the mean

    def merge(self, other: "Moments") -> None:
        """Include the values that `other` describes. The update is pairwise, so that no large sums cancel."""
        self.nulls += other.nulls
        self.nans += other.nans
        self.infinities += other.infinities
        if other.min is None or other.max is None:
            return
        total, gap = self.count + other.count, other.mean - self.mean
        self.squares += other.squares + (gap * gap * (self.count * other.count / total) if self.count else 0)
        self.mean += gap * (other.count / total)
        self.count = total
        self.min = other.min if self.min is None else min(self.min, other.min)
        self.max = other.max if self.max is None else max(self.max, other.max)

    def add(self, values: NDArray[Any]) -> None:
        """Include an array of numbers, which may have NaNs and infinities."""
        for start in range(0, len(values), _BLOCK):
            block = values[start : start + _BLOCK]
            low, high = block.min(), block.max()
            if not (np.isfinite(low) and np.isfinite(high)):
                self.nans += int(np.isnan(block).sum())
                self.infinities += int(np.isinf(block).sum())
                self.add(block[np.isfinite(block)])
                continue
            with np.errstate(over="ignore", invalid="ignore"):
                wide = block.astype(np.float64)
                mean = float(wide.mean())
                wide -= mean
                squares = float(wide @ wide)
                self.merge(Moments(count=len(block), min=low.item(), max=high.item(), mean=mean, squares=squares))

    def summary(self) -> ColumnSummary:
        """Give the form that is stored. A mean or a sum that has overflowed becomes None, which JSON can hold."""
        mean, squares = (value if np.isfinite(value) else None for value in (self.mean, self.squares))
        return ColumnSummary(self.count, self.nulls, self.nans, self.infinities, self.min, self.max, mean, squares)

    @classmethod
    def of(cls, stored: ColumnSummary) -> "Moments":
        mean, squares = (float("nan") if value is None else value for value in (stored.mean, stored.squares))
        return cls(stored.finite, stored.nulls, stored.nans, stored.infinities, stored.min, stored.max, mean, squares)


class _Values:
    """What is gathered of some values of one column: their moments, their counts, or both."""

    def __init__(self, has_moments: bool, most_values: int) -> None:
        self.moments = Moments() if has_moments else None
        self.counts = ValueCounts(most_values) if most_values else None

    def add(self, array: pa.Array) -> None:
        """Lists are flattened, and the nulls of every level are counted."""
        nulls = array.null_count
        while types.is_list(array.type):
            array = array.flatten()
            nulls += array.null_count
        array = array.drop_null() if array.null_count else array
        if self.moments:
            self.moments.nulls += nulls
            self.moments.add(array.to_numpy())
        if self.counts:
            self.counts.add(array)


class Statistics:
    """The moments of a schema's numeric columns, and the counts of its integer and boolean ones that have few values.

    With `lists`, lists of those count too. `labels` are counted in any case. With `only_details`, the summaries of all
    values are not taken, which spares reading most columns.
    """

    def __init__(
        self, schema: pa.Schema, lists: bool, labels: Collection[str] = (), only_details: bool = False
    ) -> None:
        self._labels = labels
        self._all: dict[str, _Values] = {}
        self._valid: dict[str, _Values] = {}
        self._masks: dict[str, str] = {}
        masks = padding.masks(schema)
        for field in schema:
            name, (depth, kind) = field.name, padding.innermost(field.type)
            is_wanted = lists or not depth
            has_moments = is_wanted and types.is_number(kind)
            most_values = MOST_LABEL_VALUES if name in labels else MOST_VALUES * is_wanted
            most_values *= pa.types.is_integer(kind) or pa.types.is_boolean(kind)
            if most_values or (has_moments and not only_details):
                self._all[name] = _Values(has_moments and not only_details, most_values)
            if name in masks and (most_values or has_moments):
                self._valid[name], self._masks[name] = _Values(has_moments, most_values), masks[name]

    def add(self, column: Callable[[str], pa.Array]) -> None:
        """Include some rows. `column` gives their values by a column's name, and is asked for one at a time."""
        valid = {mask: column(mask) for mask in set(self._masks.values())}
        for name in self._all | self._valid:
            array = column(name)
            if name in self._all:
                self._all[name].add(array)
            if name in self._valid:
                parts = padding.without_padding(array, valid[self._masks[name]])
                if parts is None:
                    del self._valid[name], self._masks[name]
                for part in parts or ():
                    self._valid[name].add(part)

    def summaries(self) -> dict[str, ColumnSummary]:
        return _summaries(self._all)

    def details(self) -> Details:
        return Details(self._counts(self._all), self._masks, _summaries(self._valid), self._counts(self._valid))

    def _counts(self, columns: dict[str, _Values]) -> dict[str, Counts]:
        found = {name: values.counts.stored() for name, values in columns.items() if values.counts}
        return within_budget({name: counts for name, counts in found.items() if counts is not None}, self._labels)


def _summaries(columns: dict[str, _Values]) -> dict[str, ColumnSummary]:
    return {name: values.moments.summary() for name, values in columns.items() if values.moments}
