"""Statistics of numeric columns that can be gathered piece by piece and merged stably.

Jobs gather them while they write shards, and store them as `ColumnSummary`. Those of many shards are merged later.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmix.columns import types
from shardmix.columns.summary import ColumnSummary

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


class Statistics:
    """The moments of a schema's numeric columns, by their index. With `lists`, lists of numbers count too."""

    def __init__(self, schema: pa.Schema, lists: bool) -> None:
        self.columns: dict[int, Moments] = {}
        for index, field in enumerate(schema):
            kind = types.storage(field.type)
            while lists and types.is_list(kind):
                kind = kind.value_type
            if types.is_number(kind):
                self.columns[index] = Moments()

    def add(self, index: int, array: pa.Array) -> None:
        """Include values of the column `index`. Lists are flattened, and the nulls of every level are counted."""
        moments = self.columns[index]
        while types.is_list(array.type):
            moments.nulls += array.null_count
            array = array.flatten()
        moments.nulls += array.null_count
        moments.add((array.drop_null() if array.null_count else array).to_numpy())
