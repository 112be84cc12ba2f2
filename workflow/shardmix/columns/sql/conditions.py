"""Compiling comparisons and logic into terms, for `compiler`.

A comparison with a NaN is unknown, as one with a null is.
"""

import math
import operator
import re
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from shardmix.columns.sql import delegate, ranges
from shardmix.columns.sql.dtypes import leaf
from shardmix.columns.sql.syntax import ExpressionError, Node
from shardmix.columns.sql.terms import Revised, Rows, Term, any_null, any_revised, applied, revised

_DECIMAL = re.compile(r"\.\d*(?![\deE])|\d{19}")  # a literal that polars takes for a decimal


def _is_nan(term: Term) -> bool:
    return term.dtype.is_float() and math.isnan(term.value or 0)


def may_be_nan(term: Term) -> bool:
    return _is_nan(term) if term.constant else term.dtype.is_float()


def _nan_as_null(term: Term) -> Term:
    def kernel(arguments: list[pl.Series]) -> pl.Series:
        return arguments[0].fill_nan(None) if arguments[0].is_nan().any() else arguments[0]

    return applied(kernel, [term], term.dtype, (True,)) if may_be_nan(term) else term


def compare(node: Node, operands: Sequence[Term], *, in_condition: bool) -> Term:
    """A comparison, BETWEEN, IN, or the test of a branch in `CASE x WHEN`."""
    _refuse_boolean_beside_number(operands)
    if node.name in ("=", "<>", "WHEN") and any(map(_is_nan, operands)):
        # To ask for equality with a NaN by name can only be meant as a test for one.
        return revised(delegate.call(node.form, operands, any_null(operands)[:1]), in_condition)
    # In these, polars gives literals the type of the float that they meet.
    adapts = node.name not in ("BETWEEN", "WHEN") and not all(term.literal for term in operands)
    floats = [term.dtype for term in operands if term.dtype.is_float() and not term.literal]
    guarded = [_nan_as_null(_adapted(term, floats[0]) if adapts and floats else term) for term in operands]
    nested = any(term.dtype.is_nested() for term in operands)
    term = delegate.call(node.form, guarded, (nested or any(term.nullable() for term in guarded),))
    return replace(term, revised=max(term.revised, _nan_revision(node, operands, in_condition)))


def _adapted(term: Term, dtype: pl.DataType) -> Term:
    if term.constant or not term.literal or not term.dtype.is_numeric():
        return term
    return applied(lambda arguments: arguments[0].cast(dtype), [term], dtype, term.nulls)


def _nan_revision(node: Node, operands: Sequence[Term], in_condition: bool) -> Revised:
    """Tell whether NaNs make this comparison give other values than in version 0.1.

    That version let polars treat NaN as the greatest number. It guarded a `where` against this, unless a literal had a
    point.
    """
    name = node.name
    unsure = [may_be_nan(term) for term in operands]
    pointed = any(map(_DECIMAL.search, [node.form, *(term.literal or "" for term in operands)]))
    if not any(unsure) or (in_condition and name != "ANY" and (name == "BETWEEN" or not pointed)):
        return Revised.NO
    was_false = {"<": not unsure[-1], "<=": not unsure[-1], ">": not unsure[0], ">=": not unsure[0], "<>": False}
    if was_false.get(name, not any(unsure[1:])) and not any(leaf(term.dtype) != term.dtype for term in operands):
        return Revised.FALSE_TO_NULL
    return Revised.YES


def _refuse_boolean_beside_number(operands: Sequence[Term]) -> None:
    """A boolean counts as 0 or 1, so to compare it with any other constant is a mistake."""
    if any(term.dtype == pl.Boolean for term in operands):
        for term in operands:
            if term.value not in (None, 0, 1):
                raise ExpressionError(
                    f"compares a condition, which is true or false, with {term.value}. "
                    "Join conditions with AND or OR, as in x > 100 AND x < 150."
                )


def refuse_unclear_chain(node: Node, right: Term) -> None:
    """`x > 0 = flag` compares two booleans, but `a = b = c` and `x > 0 = 1` read differently in SQL and in Python."""
    if node.operands[0].is_bare("=", "<>", "<", "<=", ">", ">=", "CHAIN") and right.dtype != pl.Boolean:
        raise ExpressionError(
            "has two comparisons in a row. Join them with AND, as in a = b AND b = c, "
            "or put the first in brackets to compare its result."
        )


def require_boolean(term: Term, place: str) -> None:
    if term.dtype not in (pl.Boolean, pl.Null):
        raise ExpressionError(f"has {term.dtype} {place}, where there should be a condition such as x > 0.")


def join(name: str, left: Term, right: Term) -> Term:
    """AND, OR, & or |. The right side can only fail on the rows that the left side leaves open."""
    both = name in ("AND", "&")
    if left.dtype.is_integer() and right.dtype.is_integer():
        return _join_flags(name, left, right)
    for term in (left, right):
        require_boolean(term, f"beside {name}")
    combine = operator.and_ if both else operator.or_

    def step(rows: Rows, values: pl.Series) -> pl.Series:
        values = rows.full(values.cast(pl.Boolean))
        undecided = rows.where(lambda: values.ne_missing(not both))
        result: pl.Series = combine(values, rows.full(right.values(undecided).cast(pl.Boolean)))
        return result

    return Term(pl.Boolean(), step, left, any_null([left, right]), max(left.revised, right.revised))


def _join_flags(name: str, left: Term, right: Term) -> Term:
    """Build AND or OR of integers, and refuse any but 0 and 1, since polars joins them bit by bit."""

    def kernel(arguments: list[pl.Series]) -> pl.Series:
        if not ranges.Range(0, 1).holds(ranges.of_values(arguments[0])):
            raise ExpressionError(
                f"has a number other than 0 and 1 beside {name}. Write a <> 0 {name} b <> 0, or use & and | for bits."
            )
        return arguments[0]

    flags = [
        term if term.integer in (0, 1) else applied(kernel, [term], term.dtype, term.nulls) for term in (left, right)
    ]
    return revised(delegate.call(f"{{}} {name} {{}}", flags, any_null(flags)))


def any_of(tests: Sequence[Term]) -> Term:
    term = tests[0]
    for test in tests[1:]:
        term = join("OR", term, test)
    return revised(term, any_revised(tests))
