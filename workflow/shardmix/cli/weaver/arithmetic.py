"""NumPy's arithmetic and functions of numbers as SQL. Each function takes and gives `Value`s."""

import math
import operator
import re
from dataclasses import replace

import numpy as np

from shardmix.cli.weaver import logic
from shardmix.cli.weaver.values import (
    BOOL,
    FLOAT32,
    FLOAT64,
    Binding,
    UntranslatableError,
    Value,
    as_type,
    cast_sql,
    constant,
    for_ufunc,
    integer_sql,
    like_numpy,
    of_type,
    typed_sql,
)

# NumPy's functions of floats with their names in SQL. For the first table the two give the same bits.
EXACT = {
    **{name: name for name in ("sqrt", "hypot", "sinh", "cosh", "tanh")},
    "arcsinh": "asinh",
    "arccosh": "acosh",
    "arctanh": "atanh",
}
# The last bits of these depend on the processor, even within NumPy.
ROUNDED = {
    **{name: name for name in ("log2", "log10", "log1p", "exp", "sin", "cos", "tan")},
    "log": "ln",
    "power": "pow",
    "arcsin": "asin",
    "arccos": "acos",
    "arctan": "atan",
    "arctan2": "atan2",
}
_ROUNDED_CALL = re.compile(rf"\b({'|'.join(ROUNDED.values())})\(")
_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_LARGEST = 10**38  # Our integers are exact below this.
_MAX_POWER = 8


def rounded_functions(sql: str) -> list[str]:
    """The functions in some SQL whose last bits may differ from NumPy's."""
    return sorted(set(_ROUNDED_CALL.findall(sql)))


def _infix(left: Value, sign: str, right: Value) -> Value:
    binding = Binding.SUM if sign in ("+", "-") else Binding.PRODUCT
    return of_type(f"{left.within(binding)} {sign} {right.within(binding + 1)}", left.dtype, binding)


def _disguised(number: Value, beside: Value) -> Value:
    """A constant in a form that polars takes for a column."""
    return Value(f"coalesce({typed_sql(number)}, {beside.sql})", number.dtype)


def _exactly(left: Value, sign: str, right: Value) -> Value:
    """A sum, difference or product of integers, which has not wrapped yet."""
    corners = [_OPERATORS[sign](a, b) for a in (left.low, left.high) for b in (right.low, right.high)]
    return replace(_infix(left, sign, right), low=min(corners), high=max(corners))


def combine(sign: str, left: Value, right: Value) -> Value:
    """`+`, `-` or `*`. Integers wrap to the same result at the end as at every step, so they wait while they can."""
    left, right = for_ufunc({"+": np.add, "-": np.subtract, "*": np.multiply}[sign], left, right)
    if left.dtype == BOOL:
        return (logic.any_of if sign == "+" else logic.all_of)([left, right])
    if left.is_float:
        # polars takes a short cut for a constant 0, which can give the other of the two zeros.
        if sign != "*" and left.number == 0:
            left = _disguised(left, right)
        elif sign != "*" and right.number == 0:
            right = _disguised(right, left)
        return _infix(left, sign, right)
    for result in (_exactly(left, sign, right), _exactly(like_numpy(left), sign, like_numpy(right))):
        if max(-result.low, result.high) + 2**64 < _LARGEST:
            return result
    raise UntranslatableError("a product in it may have more than 38 digits")


def divide(left: Value, right: Value) -> Value:
    left, right = for_ufunc(np.true_divide, left, right)
    if right.is_constant and abs(math.frexp(right.number)[0]) != 0.5:
        right = _disguised(right, left)  # polars would multiply by the inverse, which rounds twice.
    return _infix(left, "/", right)


def remainder(left: Value, right: Value) -> Value:
    """`%`, which has the sign of the right side."""
    left, right = map(like_numpy, for_ufunc(np.remainder, left, right))
    rest = _infix(left, "%", right)
    if left.is_float:
        _require_positive_constant(right)
        return logic.case(logic.compare("<", rest, constant(0)), _infix(rest, "+", right), absolute(rest))
    if left.low < 0 or right.low < 0:
        rest = _infix(_infix(rest, "+", right), "%", right)
    return replace(_zero_for_zero(rest, right), low=min(0, right.low + 1), high=max(0, right.high - 1))


def floor_divide(left: Value, right: Value) -> Value:
    """`//`, which rounds down."""
    left, right = map(like_numpy, for_ufunc(np.floor_divide, left, right))
    if left.is_float:
        return _floor_divide_floats(left, right)
    multiple = left if left.low >= 0 and right.low >= 0 else _infix(left, "-", remainder(left, right))
    divisors = [each for each in (right.low, -1, 1, right.high) if each and right.low <= each <= right.high]
    reach = [0, *(end // divisor for end in (left.low, left.high) for divisor in divisors)]
    if not -(2**63) <= min(reach) <= max(reach) < 2**63:
        raise UntranslatableError("a quotient in it may not fit SQL's 64 bits")
    return replace(_zero_for_zero(_infix(multiple, "//", right), right), low=min(reach), high=max(reach))


def _zero_for_zero(result: Value, divisor: Value) -> Value:
    """An integer divided by 0 is 0 in NumPy, and null in SQL."""
    return of_type(f"coalesce({result.sql}, 0)", result.dtype) if divisor.low <= 0 <= divisor.high else result


def _floor_divide_floats(left: Value, right: Value) -> Value:
    """NumPy divides the exact multiple, and takes the nearest whole number. `floor(a / b)` can be 1 more."""
    _require_positive_constant(right)
    rest, zero = _infix(left, "%", right), constant(0)
    quotient = combine("-", divide(_infix(left, "-", rest), right), logic.compare("<", rest, zero))
    below = whole("floor", quotient)
    nearest = combine("+", below, logic.compare(">", _infix(quotient, "-", below), constant(0.5)))
    return logic.case(logic.compare("=", left, zero), left, nearest)


def _require_positive_constant(divisor: Value) -> None:
    if not (divisor.is_constant and 0 < divisor.number < math.inf):
        raise UntranslatableError("% and // of floats are translated only for a divisor that is a positive constant")


def power(base: Value, exponent: Value) -> Value:
    base, exponent = for_ufunc(np.power, base, exponent)
    if not exponent.is_constant or (base.is_integer and not 1 <= exponent.number <= _MAX_POWER):
        raise UntranslatableError(f"an exponent must be a constant, and for integers one from 1 to {_MAX_POWER}")
    if base.is_float and exponent.number == 0.5:
        return function("sqrt", base)
    if base.is_float and exponent.number != 2:
        return function("power", base, exponent)
    result = base
    for _ in range(int(exponent.number) - 1):
        result = combine("*", result, base)
    return result


def negative(value: Value) -> Value:
    [value] = for_ufunc(np.negative, value)
    return combine("*", constant(-1), value) if value.is_float else combine("-", constant(0), value)


def invert(value: Value) -> Value:
    [value] = for_ufunc(np.invert, value)
    if value.dtype == BOOL:
        return logic.negation(value)
    return combine("-", constant(~value.dtype.type(0)), value)


def absolute(value: Value) -> Value:
    if value.dtype == BOOL:
        return value
    value = like_numpy(value)
    sql, least = f"abs({value.sql})", integer_sql(value.low)
    wrapped = f"if({value.within(Binding.SUM)} = {least}, {least}, {sql})"  # Only the type's least integer wraps.
    return Value(sql, value.dtype, low=0, high=max(-value.low, value.high), wrapped=wrapped)


def whole(name: str, value: Value) -> Value:
    """`floor` or `ceil`, which leave an integer as it is."""
    return Value(f"{name}({value.sql})", value.dtype) if value.is_float else value


def function(name: str, *operands: Value) -> Value:
    """A function of `EXACT` or `ROUNDED`."""
    values = for_ufunc(getattr(np, name), *operands)
    dtype = values[0].dtype
    if name in EXACT:
        return Value(f"{EXACT[name]}({', '.join(map(typed_sql, values))})", dtype)
    # In doubles, a float32 result is the nearest one to the true value.
    sql = f"{ROUNDED[name]}({', '.join(typed_sql(as_type(value, FLOAT64)) for value in values)})"
    return Value(cast_sql(sql, FLOAT32) if dtype == FLOAT32 else sql, dtype)
