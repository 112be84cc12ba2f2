"""NumPy's comparisons, logic and choices as SQL. Each function takes and gives `Value`s."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shardmix.cli.weaver.values import (
    BOOL,
    FLOAT64,
    Binding,
    UntranslatableError,
    Value,
    as_type,
    constant,
    for_ufunc,
    like_numpy,
    limits,
    of_type,
    typed_sql,
)


def compare(sign: str, left: Value, right: Value) -> Value:
    """`sign` is that of SQL."""
    if left.dtype == BOOL and type(right.number) in (int, bool) and right.number in (0, 1) and sign in ("=", "<>"):
        return left if (sign == "=") == bool(right.number) else negation(left)
    left, right = for_ufunc(np.equal, left, right)
    if left.dtype == BOOL and sign not in ("=", "<>"):
        left, right = (as_type(value, np.dtype("int8")) for value in (left, right))
    if not (sign in ("=", "<>") and _is_unaffected_by_wrapping(left, right)):
        left = like_numpy(left)
    right = like_numpy(right)
    if left.is_float and any(value.is_constant and np.isnan(value.number) for value in (left, right)):
        raise UntranslatableError("it compares with NaN, to which nothing is equal")
    if left.is_float and sign == "<>":
        return negation(compare("=", left, right))
    sql = f"{left.within(Binding.SUM)} {sign} {right.within(Binding.SUM)}"
    return Value(sql, BOOL, Binding.COMPARISON, null_for_false=left.is_float)


def _is_unaffected_by_wrapping(value: Value, other: Value) -> bool:
    """Whether `other` is a constant that an integer cannot reach by wrapping."""
    if not (value.is_integer and other.is_constant):
        return False
    low, high = limits(value.dtype)
    return other.low - (high - low + 1) < value.low and value.high < other.low + (high - low + 1)


def truth(value: Value) -> Value:
    """Whether a value is not 0. A NaN is true."""
    if value.is_constant or value.dtype == BOOL:
        return as_type(value, BOOL)
    return compare("<>", value, constant(0))


def negation(condition: Value) -> Value:
    inner = condition.within(Binding.ATOM)
    if condition.null_for_false:
        return Value(f"{inner} IS NOT TRUE", BOOL, Binding.COMPARISON)
    return Value(f"NOT {inner}", BOOL, Binding.COMPARISON)


def terms_of(condition: Value) -> tuple[Value, ...]:
    """The conditions that must all be met for this one to be."""
    return condition.terms or (condition,)


def all_of(conditions: Sequence[Value]) -> Value:
    terms = tuple(term for condition in conditions for term in terms_of(condition))
    if len(terms) == 1:
        return terms[0]
    sql = " AND ".join(term.within(Binding.AND) for term in terms)
    return Value(sql, BOOL, Binding.AND, null_for_false=any(term.null_for_false for term in terms), terms=terms)


def any_of(conditions: Sequence[Value]) -> Value:
    # An AND needs no brackets here, but is easier to read with them.
    sql = " OR ".join(f"({each.sql})" if each.binding == Binding.AND else each.sql for each in conditions)
    return Value(sql, BOOL, Binding.OR, null_for_false=any(each.null_for_false for each in conditions))


def bitwise(function: np.ufunc, left: Value, right: Value) -> Value:
    """`&`, `|` or `^`. They are logic only where both sides are conditions."""
    left, right = for_ufunc(function, left, right)
    sign = {"bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "XOR"}[function.__name__]
    if left.dtype == BOOL:
        return compare("<>", left, right) if sign == "XOR" else (all_of if sign == "&" else any_of)([left, right])
    left, right = like_numpy(left), like_numpy(right)
    result = of_type(f"{left.within(Binding.ATOM)} {sign} {right.within(Binding.ATOM)}", left.dtype, Binding.BITS)
    masks = [value.high for value in (left, right) if value.low >= 0]
    return replace(result, low=0, high=min(masks)) if sign == "&" and masks else result


def case(condition: Value, chosen: Value, other: Value) -> Value:
    """One of two values that have the same type. An integer that has yet to wrap may do so afterwards."""
    return Value(
        f"CASE WHEN {condition.sql} THEN {typed_sql(chosen)} ELSE {typed_sql(other)} END",
        chosen.dtype,
        low=min(chosen.low, other.low),
        high=max(chosen.high, other.high),
        null_for_false=chosen.null_for_false or other.null_for_false,
    )


def where(condition: Value, chosen: Value, other: Value) -> Value:
    """`ak.where`. Unlike NumPy's, it takes a Python number for one of 64 bits."""
    dtype = np.result_type(chosen.dtype, other.dtype)
    return case(truth(condition), as_type(chosen, dtype), as_type(other, dtype))


def is_nan(value: Value) -> Value:
    return Value(f"isnan({(value if value.is_float else as_type(value, FLOAT64)).sql})", BOOL)


def extreme(sign: str, left: Value, right: Value) -> Value:
    """`np.maximum` for `>`, and `np.minimum` for `<`. Unlike SQL's `greatest`, they give NaN if either side is one."""
    left, right = map(like_numpy, for_ufunc(np.maximum, left, right))
    wins = compare(sign, left, right)
    return case(any_of([wins, is_nan(left)]) if left.is_float and not left.is_constant else wins, left, right)
