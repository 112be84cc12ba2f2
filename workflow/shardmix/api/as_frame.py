"""The table that `load` has read, as a polars frame. polars lacks a few of Arrow's types."""

import re
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import DTypeLike
from pyarrow import types as is_

from shardmix.columns import types
from shardmix.errors import InputError

_MOST_DIGITS = 38
_OFFSET_WITH_MINUTES = re.compile(r"[+-]\d\d:?(?!00)\d\d")


def _for_polars(field: pa.Field, numbers: pa.DataType | None) -> pa.Field:
    """The field in types that polars has. `numbers`, if given, is the type for all integers and floats."""
    kind = field.type
    if numbers is not None and types.is_number(kind):
        return field.with_type(numbers)
    if is_.is_decimal256(kind) and kind.precision <= _MOST_DIGITS:
        return field.with_type(pa.decimal128(kind.precision, kind.scale))
    if is_.is_timestamp(kind) and _OFFSET_WITH_MINUTES.fullmatch(kind.tz or ""):
        return field.with_type(pa.timestamp(kind.unit, "UTC"))  # the same instants
    return field.with_type(types.with_children(kind, [_for_polars(child, numbers) for child in types.children(kind)]))


def _arrow_type(dtype: np.dtype[Any]) -> pa.DataType:
    try:
        return pa.from_numpy_dtype(dtype)
    except pa.ArrowException:
        what = "complex numbers" if dtype.kind == "c" else f"numbers as {dtype}"
        raise InputError(f"A frame cannot hold {what}. Add as_numpy=True, or choose another dtype.") from None


def from_table(table: pa.Table, dtype: DTypeLike | None) -> pl.DataFrame:
    numbers = None if dtype is None else _arrow_type(np.dtype(dtype))
    schema = pa.schema([_for_polars(field, numbers) for field in table.schema])
    if schema != table.schema:
        table = table.cast(schema, safe=False)
    # Decimals of more digits than polars holds stay exact as Python's objects.
    wide = [field.name for field in schema if any(is_.is_decimal256(kind) for _, kind in types.leaves(field.type))]
    objects = {name: pl.Series(name, table[name].to_pylist(), pl.Object) for name in wide}
    for name in wide:
        table = table.set_column(schema.get_field_index(name), name, pa.nulls(len(table)))
    frame = pl.DataFrame(table)
    frame.columns = schema.names  # polars gives a name of its own to a column that has none
    for name, series in objects.items():
        frame.replace_column(schema.get_field_index(name), series)
    return frame
