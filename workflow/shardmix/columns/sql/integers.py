"""Integer arithmetic that never wraps.

A step is computed in its own type if the values at hand cannot leave it, and otherwise in 128 bits. Only the value of a
whole expression has to fit its type.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import polars as pl

from shardmix.columns.sql import delegate, ranges
from shardmix.columns.sql.dtypes import leaf, with_leaf
from shardmix.columns.sql.ranges import Range
from shardmix.columns.sql.syntax import ExpressionError, shortened
from shardmix.columns.sql.terms import Rows, Term, any_null, any_revised, applied, revised

DIGITS = 38  # as many as 128 bits always hold


@dataclass(frozen=True)
class Operation:
    compute: Callable[..., pl.Series]  # for Series of one type, integer or float
    reach: Callable[..., Range]  # the range of the result, from the ranges of the operands


def _corners(function: Callable[[int, int], int]) -> Callable[[Range, Range], Range]:
    def reach(left: Range, right: Range) -> Range:
        results = [function(a, b) for a in (left.low, left.high) for b in (right.low, right.high)]
        return Range(min(results), max(results))

    return reach


def _power_reach(base: Range, exponent: Range) -> Range:
    most = max(1, base.magnitude) ** min(max(0, exponent.high), 128)  # A higher power is out of reach all the same.
    return Range(-most if base.low < 0 else 0, most)


def _power(base: pl.Series, exponent: pl.Series) -> pl.Series:
    if (exponent < 0).any():
        raise ExpressionError("raises an integer to a negative power. Write pow(CAST(a AS DOUBLE), b).")
    return pl.select(pl.lit(base).pow(pl.lit(exponent))).to_series()


OPERATIONS = {
    "+": Operation(operator.add, _corners(operator.add)),
    "-": Operation(operator.sub, _corners(operator.sub)),
    "*": Operation(operator.mul, _corners(operator.mul)),
    "abs": Operation(abs, lambda values: Range(0, values.magnitude)),
    "pow": Operation(_power, _power_reach),
    "power": Operation(_power, _power_reach),
}


def exact(operation: Operation, usual: Term, operands: Sequence[Term]) -> Term:
    """Build an operation on integers that cannot wrap. It replaces `usual`, polars' own term for it."""
    dtype, room = usual.dtype, ranges.of_type(usual.dtype)

    def kernel(arguments: list[pl.Series]) -> pl.Series:
        seen = [ranges.of_values(values) for values in arguments]
        reach = operation.reach(*seen)
        if all(map(room.holds, [reach, *seen])):
            return operation.compute(*(values.cast(dtype) for values in arguments))
        if reach.magnitude >= 10**DIGITS:
            refuse_too_large(operation.compute(*(values.cast(pl.Float64) for values in arguments)))
        return delegate.as_type(operation.compute(*(values.cast(pl.Int128) for values in arguments)), dtype)

    if usual.constant:
        one_row = Rows.without_columns(1)
        value = kernel([operand.values(one_row) for operand in operands])
        if value.to_list() == usual.values(one_row).to_list():
            return usual
        return revised(delegate.constant(f"CAST('{value[0]}' AS {_name_for(value)})"))
    possible = [ranges.of_type(o.dtype) if o.value is None else Range(o.value, o.value) for o in operands]
    term = replace(applied(kernel, operands, dtype, any_null(operands)), literal=usual.literal)
    return revised(term, not room.holds(operation.reach(*possible)))


def _name_for(values: pl.Series) -> str:
    return "BIGINT" if ranges.misfit(values, pl.Int64()) is None else "HUGEINT"


def refuse_too_large(estimates: pl.Series) -> None:
    if (estimates.abs() >= 10.0**DIGITS * (1 - 1e-12)).any():
        raise ExpressionError(
            f"reaches an integer of more than {DIGITS} digits. "
            "To compute in floats, write CAST(a AS DOUBLE) for the first operand."
        )


def reduced(form: str, usual: Term, operands: Sequence[Term]) -> Term:
    """Build a sum over the integers in lists that cannot wrap. It replaces `usual`, polars' own term for it."""
    dtype = usual.dtype
    expression = pl.sql_expr(form.format(*(f"_{place}" for place in range(len(operands)))))

    def compute(arguments: list[pl.Series], kind: pl.DataType) -> pl.Series:
        shape = next((values.dtype for values in arguments if isinstance(values.dtype, pl.Array)), arguments[0].dtype)
        columns = [pl.lit(values.cast(with_leaf(shape, kind))) for values in arguments]
        frame = pl.select(column.alias(f"_{place}") for place, column in enumerate(columns))
        return frame.select(expression).to_series()

    def kernel(arguments: list[pl.Series]) -> pl.Series:
        most = max(1, len(arguments[0].explode()))
        for values in arguments:
            most *= max(1, ranges.of_values(values).magnitude)
        if most >= 10**DIGITS:
            refuse_too_large(compute(arguments, pl.Float64()))
        return delegate.as_type(compute(arguments, pl.Int64() if most < 2**63 else pl.Int128()), dtype)

    widens = len(operands) == 1 and leaf(operands[0].dtype) != dtype  # polars sums small integers in 64 bits
    return revised(applied(kernel, operands, dtype, usual.nulls), any_revised(operands) or not widens)


def fitted(term: Term, text: str) -> Term:
    """Make the term of a whole expression fail where its integers do not fit its type.

    No file can hold integers of 128 bits, so those must fit 64.
    """
    dtype = with_leaf(term.dtype, pl.Int64()) if leaf(term.dtype) == pl.Int128 else term.dtype
    if not leaf(dtype).is_integer():
        return term

    def kernel(arguments: list[pl.Series]) -> pl.Series:
        values = arguments[0]
        if values.dtype != dtype and (misfit := ranges.misfit(values, dtype)) is not None:
            wider = "BIGINT" if _name_for(values) == "BIGINT" else "DOUBLE"
            raise ExpressionError(
                f"gives {misfit:,}, which its type {leaf(dtype)} cannot hold. Write CAST({shortened(text)} AS {wider})."
            )
        return values.cast(dtype)

    return applied(kernel, [term], dtype, term.nulls)
