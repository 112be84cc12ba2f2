"""What a part of a Python expression becomes: SQL, with the type that NumPy would give its values.

NumPy and our SQL differ in three ways, and a `Value` keeps track of each. NumPy's integers wrap, a comparison with a
NaN is false there, and a Python number takes the type of the array that it meets.
"""

import math
import re
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np

Dtype = np.dtype[Any]
BOOL, INT64, FLOAT32, FLOAT64 = (np.dtype(name) for name in ("bool", "int64", "float32", "float64"))
_MAX_SQL = 20_000  # characters; variables that build on each other can double it at every step
_SQL_TYPES = {"float32": "REAL", "float64": "DOUBLE"} | {
    f"{sign}int{bits}": f"{sign.upper()}{name}"
    for bits, name in {8: "TINYINT", 16: "SMALLINT", 32: "INTEGER", 64: "BIGINT"}.items()
    for sign in ("", "u")
}
_KEYWORDS = re.compile(
    r"ALL|AND|ANY|ARRAY|AS|BETWEEN|CASE|DISTINCT|ELSE|END|FALSE|FOR|FROM|I?LIKE|IN|INTERVAL|IS|LAMBDA|LOCALTIME\w*|NOT|"
    r"NULL|OR|REGEXP|RLIKE|SELECT|SOME|THEN|TRUE|WHEN|XOR|CURRENT_\w+",
    re.IGNORECASE,
)


class UntranslatableError(Exception):
    """SQL cannot say exactly what an expression means. The message says why, as a clause that follows "since"."""


class InvalidExpressionError(Exception):
    """weaver itself would fail on an expression. The message says why, and what to write instead."""


class Binding(IntEnum):
    """How tightly the outermost operator of some SQL binds."""

    OR = 0
    AND = 1
    COMPARISON = 2
    BITS = 3
    SUM = 4
    PRODUCT = 5
    ATOM = 6


@dataclass(frozen=True)
class Value:
    sql: str
    dtype: Dtype
    binding: Binding = Binding.ATOM
    # The least and the greatest result of an integer's SQL. Where they lie outside the type, it has yet to wrap.
    low: int = 0
    high: int = 1
    wrapped: str | None = None  # SQL that gives the wrapped integer, where that is plainer than the general formula
    null_for_false: bool = False  # as a comparison with a NaN gives
    number: Any = None  # the value of a constant, as a Python number or a NumPy scalar
    items_of: str | None = None  # the SQL of a list, if `sql` is the value for each of its items
    terms: tuple["Value", ...] = ()  # the conditions of which this is the AND

    def __post_init__(self) -> None:
        if len(self.sql) + len(self.items_of or "") > _MAX_SQL:
            raise UntranslatableError(f"its SQL would have more than {_MAX_SQL:,} characters")

    @property
    def is_constant(self) -> bool:
        return self.number is not None

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def is_integer(self) -> bool:
        return self.dtype.kind in "iu"

    @property
    def operand_type(self) -> Any:
        """What NumPy chooses a result's type by. A Python number has only a kind, and no width."""
        return type(self.number) if type(self.number) in (int, float) else self.dtype

    def within(self, binding: int) -> str:
        """The SQL, in brackets unless it binds at least this tightly."""
        return self.sql if self.binding >= binding else f"({self.sql})"


def quoted(name: str) -> str:
    """A column's name as SQL."""
    is_plain = name.isascii() and name.isidentifier() and not _KEYWORDS.fullmatch(name)
    return name if is_plain else '"' + name.replace('"', '""') + '"'


def limits(dtype: Dtype) -> tuple[int, int]:
    return (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)) if dtype.kind in "iu" else (0, 1)


def of_type(sql: str, dtype: Dtype, binding: Binding = Binding.ATOM) -> Value:
    """SQL that may give any value of this type."""
    return Value(sql, dtype, binding, *limits(dtype))


def constant(number: Any) -> Value:
    """A Python number, or a NumPy scalar. It gets its SQL from `as_type`."""
    if type(number) is int and not -(2**63) <= number < 2**64:
        raise UntranslatableError("it has an integer of more than 64 bits")
    return Value("", np.asarray(number).dtype, number=number)


def _literal(number: Any, dtype: Dtype) -> Value:
    if dtype == BOOL:
        return Value("TRUE" if number else "FALSE", BOOL, number=np.bool_(number))
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            rounded = dtype.type(number)
        return Value(_float_sql(rounded), dtype, number=rounded)
    whole, (low, high) = int(number), limits(dtype)
    if not low <= whole <= high:
        raise UntranslatableError(f"{whole} does not fit {dtype}, the type that it meets")
    return Value(integer_sql(whole), dtype, low=whole, high=whole, number=dtype.type(whole))


def integer_sql(number: int) -> str:
    """polars takes a number of 19 digits or more for a decimal, so that is given as text."""
    return str(number) if abs(number) < 10**18 else f"CAST('{number}' AS HUGEINT)"


def _float_sql(number: Any) -> str:
    """A literal that has exactly this value beside a float of the same width."""
    if not math.isfinite(number) or (number == 0 and np.signbit(number)):
        return f"CAST('{float(number)}' AS {_SQL_TYPES[number.dtype.name]})"
    if number == int(number) and abs(number) <= 2**24:
        return str(int(number))
    if len(short := str(number)) <= 8 and "e" not in short:
        return short
    # With an exponent it is read as a double at once, and not by way of a decimal.
    return repr(float(number)) if "e" in repr(float(number)) else f"{float(number)!r}e0"


def as_type(value: Value, dtype: Dtype) -> Value:
    """The value as NumPy converts it for an operation on `dtype`, which is never a narrower kind."""
    if dtype != BOOL and dtype.name not in _SQL_TYPES:
        raise UntranslatableError(f"NumPy computes it in {dtype}")
    if value.is_constant:
        return _literal(value.number, dtype)
    if value.dtype == dtype:
        return value
    value = like_numpy(value)
    if value.is_integer and dtype.kind in "iu":
        return replace(value, dtype=dtype)  # Our integers are exact, whatever their width.
    return Value(cast_sql(value.sql, dtype), dtype, low=value.low, high=value.high)


def cast_sql(sql: str, dtype: Dtype) -> str:
    return f"CAST({sql} AS {_SQL_TYPES[dtype.name]})"


def typed_sql(value: Value) -> str:
    """SQL for a function or a CASE, where a literal would not take the width of the float beside it."""
    needs_cast = value.is_constant and value.is_float and not value.sql.startswith("CAST")
    return cast_sql(value.sql, value.dtype) if needs_cast else value.sql


def like_numpy(value: Value) -> Value:
    """The value with SQL that gives just what NumPy does: false in place of null, and integers that have wrapped."""
    if value.null_for_false:
        return Value(f"coalesce({value.sql}, FALSE)", BOOL)
    low, high = limits(value.dtype)
    if not value.is_integer or low <= value.low <= value.high <= high:
        return value
    if value.wrapped:
        return of_type(value.wrapped, value.dtype)
    size, half = integer_sql(high - low + 1), integer_sql(-low)
    shifted = f"({value.within(Binding.SUM)} + {half})" if low else value.within(Binding.ATOM)
    wrapped = f"({shifted} & {high - low})" if value.dtype.itemsize < 8 else f"({shifted} % {size} + {size}) % {size}"
    return of_type(f"{wrapped} - {half}" if low else wrapped, value.dtype, Binding.SUM)


def for_ufunc(function: np.ufunc, *operands: Value) -> list[Value]:
    """The operands in the types in which NumPy applies the function."""
    try:
        dtypes = function.resolve_dtypes((*(value.operand_type for value in operands), None))
    except TypeError:
        kinds = " and ".join(str(value.dtype) for value in operands)
        advice = " Put each comparison in brackets, as in (a > 1) & (b < 2)." * function.__name__.startswith("bitwise")
        raise InvalidExpressionError(f"NumPy has no {function.__name__} for {kinds}.{advice}") from None
    return [as_type(value, dtype) for value, dtype in zip(operands, dtypes[:-1], strict=True)]
