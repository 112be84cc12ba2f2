"""The statistics of a column as they are stored. `statistics` computes them, and needs NumPy for that."""

from typing import NamedTuple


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
