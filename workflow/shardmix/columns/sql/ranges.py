"""The least and the greatest value of integers. `integers` tells from such ranges whether a step can overflow."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import polars as pl

from shardmix.columns.sql.dtypes import leaf, leaves


@dataclass(frozen=True)
class Range:
    low: int
    high: int

    def holds(self, other: "Range") -> bool:
        return self.low <= other.low and other.high <= self.high

    @property
    def magnitude(self) -> int:
        return max(-self.low, self.high)


@cache
def of_type(dtype: Any) -> Range:
    if not dtype.is_integer():
        return Range(0, 1)  # booleans, and nulls
    bounds = pl.select(low=dtype.min(), high=dtype.max())
    return Range(bounds["low"][0], bounds["high"][0])


def of_values(values: pl.Series) -> Range:
    numbers: Any = leaves(values)
    return Range(int(numbers.min() or 0), int(numbers.max() or 0))


def misfit(values: pl.Series, dtype: pl.DataType) -> int | None:
    """A value that the type cannot hold, if there is one."""
    seen, room = of_values(values), of_type(leaf(dtype))
    if room.holds(seen):
        return None
    return seen.high if seen.high > room.high else seen.low
