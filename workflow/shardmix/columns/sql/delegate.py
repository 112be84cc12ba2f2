"""Handing one step of an expression to polars, which decides its type and computes it.

A step is SQL such as `substr(_0, 1, 3)`. Constants are written out, and other operands are columns named by place.
"""

import io
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import polars as pl

from shardmix.columns.sql import ranges
from shardmix.columns.sql.dtypes import is_list, items, leaf, with_leaf
from shardmix.columns.sql.syntax import ACROSS_ROWS, ExpressionError
from shardmix.columns.sql.terms import FAILURES, Term, any_revised, applied, revised
from shardmix.errors import first_line

FLAG = "_flag"  # a boolean column, for SQL that stands in for a CASE
_MOST_BRACKETS = 30  # polars' parser refuses deep nesting
_ACROSS_ROWS = {"Agg", "Over", "Window", "Len", "Explode", "Rolling", "Sort", "SortBy", "SubPlan", "Selector"}


def call(form: str, operands: Sequence[Term], nulls: tuple[bool, ...] = ()) -> Term:
    """The term for `form`, with the operands in the places of its {}."""
    sketch = _filled(form, [operand.literal for operand in operands])
    literal = f"({sketch})" if all(operand.literal for operand in operands) else None
    if literal and re.sub("'[^']*'", "", literal).count("(") > _MOST_BRACKETS:
        literal = None
    if literal and all(operand.constant for operand in operands):
        term = constant(sketch if sketch[0] == "[" else literal)
        return _in_digits(replace(term, revised=any_revised(operands)))
    dtype = result_type(form, operands)
    expression = _parsed(_filled(form, [operand.literal if operand.constant else None for operand in operands]))
    # Constants are part of the SQL. If there is nothing else, the first one only serves to start the computation.
    given = {f"_{place}": term for place, term in enumerate(operands) if not term.constant} or {"_0": operands[0]}
    kinds = [(name, term.dtype, bool(term.literal)) for name, term in given.items()]

    def kernel(arguments: list[pl.Series]) -> pl.Series:
        columns = []
        for (name, kind, adapts), values in zip(kinds, arguments, strict=True):
            if dtype.is_float() and kind.is_numeric() and (adapts or values.dtype != kind):
                values = values.cast(dtype)
            elif dtype == pl.Int64 and kind == pl.UInt64:  # as in `u % -2`, where polars would fail on a large value
                values = as_type(values, dtype)
            columns.append(values.alias(name))
        return as_type(pl.DataFrame(columns).select_seq(expression).to_series(), dtype)

    term = applied(kernel, list(given.values()), dtype, nulls)
    return replace(term, revised=any_revised(operands), literal=literal or _stand_in(form, operands, dtype))


def _in_digits(term: Term) -> Term:
    """Replace a constant integer that has no type of its own by its digits. Other terms are returned as they are.

    polars would force a constant such as `-abs(1)` into any type that it meets.
    """
    if term.dtype not in (pl.Int32, pl.Int64) or term.nullable() or not _adapts("{}", [term]):
        return term
    digits = constant(str(term.value))
    if digits.dtype != term.dtype:
        return term
    beside_byte = f"{{}} + CAST({FLAG} AS UINT1)"
    was_forced = result_type(beside_byte, [term]) != result_type(beside_byte, [digits])
    return revised(digits, term.revised or was_forced)


def _adapts(form: str, operands: Sequence[Term]) -> bool:
    """Tell whether polars lets this step adopt the type of what it meets, as a literal does."""
    return result_type(f"({form}) * CAST({FLAG} AS REAL)", operands) == pl.Float32


def _stand_in(form: str, operands: Sequence[Term], dtype: pl.DataType) -> str | None:
    """Give SQL that polars types as it does this step, if the step adapts like a literal, and else None.

    `ln` of an integer is such a step.
    """
    if dtype not in (pl.Int32, pl.Float64) or (operands[0].dtype == dtype and not operands[0].literal):
        return None
    if not _adapts(form, operands):
        return None
    return f"(CASE WHEN {FLAG} THEN 1 ELSE {'1e0' if dtype.is_float() else '1'} END)"


def result_type(form: str, operands: Sequence[Term]) -> pl.DataType:
    schema = tuple((f"_{place}", term.dtype) for place, term in enumerate(operands) if not term.literal)
    return _result_type(_filled(form, [operand.literal for operand in operands]), schema)


@lru_cache(maxsize=4096)
def _result_type(sql: str, schema: tuple[tuple[str, pl.DataType], ...]) -> pl.DataType:
    try:
        empty = pl.DataFrame(schema=dict(schema) | {FLAG: pl.Boolean()})
        return empty.with_columns_seq(_parsed(sql).alias(FLAG))[FLAG].dtype
    except FAILURES as error:
        lists = any(is_list(dtype) for _, dtype in schema)
        advice = " To work on each item of a list, write list_transform(l, lambda v: …) or list_filter." * lists
        raise ExpressionError(f"does not fit the columns' types: {first_line(error)}.{advice}") from None


@lru_cache(maxsize=4096)
def constant(sql: str) -> Term:
    try:
        value = pl.select(_parsed(sql)).to_series()
    except FAILURES as error:
        raise ExpressionError(f"cannot be worked out: {first_line(error)}") from None
    if len(value) != 1:
        raise ExpressionError(ACROSS_ROWS)
    nulls = [value.has_nulls()]
    inner = value
    while is_list(inner.dtype):
        inner = items(inner)
        nulls.append(inner.has_nulls())
    return Term(value.dtype, lambda rows, _: value, nulls=tuple(nulls), literal=sql, constant=True)


def as_type(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    """The values in the type of their term, or as Int128 if they are integers that do not fit it."""
    if values.dtype == dtype:
        return values
    if leaf(dtype).is_integer() and leaf(values.dtype).is_integer() and ranges.misfit(values, dtype) is not None:
        return values.cast(with_leaf(dtype, pl.Int128()))
    return values.cast(dtype)


def _filled(form: str, literals: Sequence[str | None]) -> str:
    return form.format(*(literal or f"_{place}" for place, literal in enumerate(literals)))


def _parsed(sql: str) -> pl.Expr:
    try:
        return pl.sql_expr(sql)
    except FAILURES as error:
        raise ExpressionError(f"is not a valid SQL expression: {first_line(error)}") from None


def refuse_across_rows(form: str, operands: Sequence[Term]) -> None:
    """Refuse a function whose value for one row depends on other rows."""
    if _looks_across_rows(_filled(form, [operand.literal if operand.constant else None for operand in operands])):
        raise ExpressionError(ACROSS_ROWS)


@lru_cache(maxsize=4096)
def _looks_across_rows(sql: str) -> bool:
    for node in _nodes(json.loads(_parsed(sql).meta.serialize(format="json"))):
        if _ACROSS_ROWS & node.keys():
            return True
        if "Function" in node and node["Function"]["input"] and not _is_row_wise(node["Function"]):
            return True
    return False


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    """Every node of polars' own tree, apart from literals and what is evaluated within one row's list."""
    if tree == "Len":
        yield {"Len": None}
    elif isinstance(tree, list):
        for item in tree:
            yield from _nodes(item)
    elif isinstance(tree, dict):
        yield tree
        for key, value in tree.items():
            if key not in ("evaluation", "Literal", "Column", "function"):
                yield from _nodes(value)


def _is_row_wise(function: dict[str, Any]) -> bool:
    """Ask polars about the function on its own, with plain columns as its arguments."""
    alone = {"Function": function | {"input": [{"Column": "x"}] * len(function["input"])}}
    try:
        return pl.Expr.deserialize(io.StringIO(json.dumps(alone)), format="json").meta.is_row_separable()
    except FAILURES:
        return True  # polars asks for types only where they select among row-wise operations
