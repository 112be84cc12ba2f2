"""INT96, the old form of a time in Parquet. It has nanoseconds and any year, and no Arrow type has both."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shardmix.columns import types
from shardmix.columns.convert import unnest

# Spark stores a time beyond the year 287,000 with a negative day and time, which Arrow reads as unsigned.
_ERROR = (2**32 * 86_400_000_000 + 2**64 // 1000) % 2**64
_JULIAN_DAY_ZERO = -2_440_588 * 86_400_000_000
_MOST_MICROSECONDS = (2**63 - 1) // 1000  # of a time that nanoseconds hold
_BATCH_ROWS = 1 << 16


@dataclass(frozen=True)
class Extent:
    """What a column's times need, which decides between nanoseconds and microseconds."""

    has_nanoseconds: bool
    has_far_years: bool  # before 1677 or after 2262


def _counts(array: pa.Array) -> pa.Array:
    """The times of one Parquet column as integers, out of whatever lists and structs hold them."""
    while types.children(array.type):
        array = array.flatten()[0] if pa.types.is_struct(array.type) else unnest(array)[1]
    return array.cast(pa.int64())


def extent(opened: Callable[[str], pq.ParquetFile], leaves: Sequence[int]) -> Extent:
    """Find what the times in the Parquet columns `leaves` need, by reading them in both units.

    `opened` takes a unit, "us" or "ns", and opens the file so that it gives INT96 times in that unit.
    """
    finer = far = False
    with opened("us") as coarse, opened("ns") as fine:
        groups = range(coarse.num_row_groups)
        for leaf in leaves:
            batches = (file.reader.iter_batches(_BATCH_ROWS, groups, [leaf], False) for file in (coarse, fine))
            for pair in zip(*batches, strict=True):
                micros, nanos = (_counts(batch.column(0)) for batch in pair)
                # Far years overflow the product just as they overflow the nanoseconds, so the comparison holds.
                finer = finer or bool(pc.any(pc.not_equal(nanos, pc.multiply(micros, 1000))).as_py())
                far = far or bool(pc.any(pc.greater(pc.abs(micros), _MOST_MICROSECONDS)).as_py())
    return Extent(finer, far)


def mend(table: pa.Table, names: set[str]) -> pa.Table:
    """Correct the times that Arrow misreads (see `_ERROR`) in the INT96 columns with these `names`."""
    for index, field in enumerate(table.schema if names else ()):
        if field.name in names and field.type == pa.timestamp("us"):
            micros = table.column(index).cast(pa.int64())
            mended = pc.if_else(pc.less(micros, _JULIAN_DAY_ZERO), pc.subtract(micros, _ERROR), micros)
            table = table.set_column(index, field, mended.cast(field.type))
    return table
