"""What `rename` and `cast` should make of a source's rows, worked out apart from the code that a run uses.

Arrow casts the values without any check, or Python does where text or decimals are involved. Python's exact numbers
then say whether each value is still the same.
"""

import math
import re
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types as is_

from shardmix.columns import types
from shardmix.columns.convert import convert
from shardmix.config.values import arrow_type
from shardmix.errors import BadFileError
from shardmix.model.sources import Source

_NO_PLAIN_NUMBER = re.compile(r"^\+|^-?0\d|[\s_]")  # Python would read these as numbers.
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


def as_configured(table: pa.Table, source: Source, wanted: list[str]) -> pa.Table:
    """The `wanted` columns of a table that has the names and values of the file, as the config says they should be."""
    for index, stored in enumerate(table.column_names):
        name, column = source.rename.get(stored, stored), table.column(index)
        if name in source.cast and name in wanted:
            schema = source.stored.footer.schema
            kind = types.roomy(schema.field(stored), loose=True).type if stored in schema.names else column.type
            try:
                column = expected(convert(column.combine_chunks(), kind), arrow_type(source.cast[name]))
            except (ValueError, ArithmeticError):
                raise BadFileError(f"the cast to {source.cast[name]} changes a value of '{name}'") from None
        table = table.set_column(index, name, column)
    return table


def expected(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """The array with its innermost values as `kind`. Raises a ValueError or an ArithmeticError if one would change."""
    if types.is_list(array.type):
        ends = np.cumsum(array.value_lengths().fill_null(0).to_numpy(), dtype=np.int64)
        values = expected(array.flatten(), kind)
        lists = pa.LargeListArray.from_arrays(np.append(0, ends), values, mask=array.is_null())
        return lists.cast(pa.list_(values.type, array.type.list_size)) if is_.is_fixed_size_list(array.type) else lists
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    old = array.type
    if is_.is_floating(old) and is_.is_floating(kind):
        result = array.cast(kind, safe=False)
        same = np.array_equal(*(np.isinf(each.to_numpy(False)) for each in (array, result)))
    elif types.is_number(old) and types.is_number(kind):
        result = array.cast(pa.float64() if is_.is_floating(old) else old).cast(kind, safe=False)
        same = np.array_equal(*(each.drop_null().to_numpy().astype(object) for each in (array, result)))
    elif is_.is_temporal(old) and is_.is_temporal(kind):
        result = array.cast(kind, safe=False)
        same = _nanoseconds(array) == _nanoseconds(result)
    elif _is_quantity(old) and types.is_text(kind):
        return pa.array(_texts(array), kind)
    elif _is_quantity(kind):
        return _quantities(array, kind)
    else:
        return array.cast(kind)
    if not same:
        raise ValueError
    return result


def _is_quantity(kind: pa.DataType) -> bool:
    return bool(types.is_number(kind) or is_.is_decimal(kind) or is_.is_boolean(kind))


def _nanoseconds(array: pa.Array) -> list[int]:
    kind = array.type
    step = 86_400 * 10**9 if is_.is_date32(kind) else _NANOSECONDS[getattr(kind, "unit", "ms")]
    return [count * step for count in array.drop_null().view(f"int{kind.bit_width}").to_pylist()]


def _texts(array: pa.Array) -> list[str | None]:
    """Each value as text. Arrow's spelling stands, but whole floats and decimals are written out."""

    def spelled(value: Any, text: str | None) -> str | None:
        if isinstance(value, float) and value.is_integer() and abs(value) < 2**63:
            return str(int(value))
        return f"{value:f}" if isinstance(value, Decimal) else text

    return list(map(spelled, array.to_pylist(), array.cast(pa.large_string()).to_pylist()))


def _quantities(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Make numbers or booleans of text, booleans or decimals, or booleans or decimals of numbers."""
    is_text = types.is_text(array.type)
    words = {"true": "1", "false": "0"} if is_.is_boolean(kind) or not is_text else {}
    texts = [text and words.get(text.lower(), text) for text in _texts(array)]
    present = [text for text in texts if text is not None]
    if any(map(_NO_PLAIN_NUMBER.search, present)):
        raise ValueError
    if is_.is_floating(kind):
        result = pa.array(texts, pa.large_string()).cast(kind)
        for text, value, back in zip(present, result.drop_null().to_pylist(), _texts(result.drop_null()), strict=True):
            exact = Decimal(text)
            if text.lstrip("-").isdigit() and exact != value:
                raise ValueError
            if (math.isinf(value) and exact.is_finite()) or (not is_text and Decimal(str(back)) != exact):
                raise ValueError
        return result
    numbers = [None if text is None else Decimal(text) for text in texts]
    build = bool if is_.is_boolean(kind) else int if is_.is_integer(kind) else Decimal
    result = pa.array([None if number is None else build(number) for number in numbers], kind)
    if result.to_pylist() != numbers:
        raise ValueError
    return result
