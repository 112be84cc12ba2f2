"""Literals. One with a point is a float, unless it meets a decimal column.

polars takes `0.5` for a decimal. That is right beside a decimal column, and it is harmless where polars turns it into
something else at once, as beside a float or in a comparison. Elsewhere it makes decimal arithmetic, which loses digits.
So such a literal is a float that keeps its decimal at hand, and each step chooses between the two.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

import polars as pl

from shardmix.columns.sql import delegate
from shardmix.columns.sql.dtypes import has_decimal
from shardmix.columns.sql.syntax import ExpressionError
from shardmix.columns.sql.terms import Term, revised

Build = Callable[[Sequence[Term]], Term]


def literal(sql: str) -> Term:
    if re.fullmatch(r"-?\d+(_\d+)+[\d.eE+-]*", sql):
        return revised(literal(sql.replace("_", "")))
    if re.fullmatch(r"-?\d*\.\d*", sql):
        return replace(revised(delegate.constant(f"{sql}e0")), as_decimal=delegate.constant(sql))
    if sql.upper().startswith("INTERVAL"):  # polars may only know its meaning beside a date
        return Term(
            pl.Duration(),
            lambda rows, _: delegate.constant(sql).values(rows),
            None,
            (False,),
            literal=sql,
            constant=True,
        )
    return delegate.constant(sql)


def choose(build: Build, operands: Sequence[Term], *, divides: bool = False, to_decimal: bool = False) -> Term:
    """Build a step from its operands, with either floats or decimals for the literals that have a point."""
    if divides and not any(term.dtype.is_float() and not term.as_decimal for term in operands):
        operands = _for_division(operands)
    if not any(term.as_decimal for term in operands):
        return build(operands)
    decimals = [term.as_decimal or term for term in operands]
    meets_decimal = to_decimal or any(has_decimal(term.dtype) for term in operands)
    try:
        decimal = build(decimals)
    except ExpressionError:
        return build(operands)
    only_literals = all(term.as_decimal.literal for term in operands if term.as_decimal)
    if meets_decimal or (only_literals and not has_decimal(decimal.dtype)):
        return decimal
    floating = build(operands)
    return replace(floating, as_decimal=decimal) if has_decimal(decimal.dtype) else floating


def _for_division(operands: Sequence[Term]) -> Sequence[Term]:
    """A division of literals and integers is one of doubles. polars also takes a very long integer for a decimal."""
    if any(has_decimal(term.dtype) and term.integer is None for term in operands):
        return operands
    return [
        revised(delegate.call("CAST({} AS DOUBLE)", [term], term.nulls))
        if term.dtype.is_decimal() or (term.as_decimal and term.dtype.is_float())
        else term
        for term in operands
    ]
