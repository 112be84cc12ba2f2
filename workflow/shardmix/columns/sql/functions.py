"""Compiling arithmetic and function calls into terms, for `compiler`.

Its tables say which functions apply to each item of a list, and which give no null of their own.
"""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from shardmix.columns.sql import delegate, integers, lists, literals
from shardmix.columns.sql.conditions import may_be_nan
from shardmix.columns.sql.dtypes import has_decimal, is_list, leaf
from shardmix.columns.sql.syntax import ExpressionError, Kind, Node
from shardmix.columns.sql.terms import Rows, Term, any_null, applied, column, revised

_DIVISIONS = {"/", "//", "%", "div", "mod"}
# These are missing from polars SQL.
_FROM_NUMPY = {
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
    "hypot": np.hypot,
    "isnan": np.isnan,
}
_ANGLES = ("sin", "cos", "tan", "cot", "asin", "acos", "atan", "atan2")
_MATHS = {
    *("+", "-", "*", "abs", "sign", "ceil", "ceiling", "floor", "round", "trunc", "truncate", "greatest", "least"),
    *("sqrt", "cbrt", "pow", "power", "exp", "ln", "log", "log2", "log10", "log1p"),
    *("erf", "erfc", "degrees", "radians"),
    *_ANGLES,
    *(f"{name}d" for name in _ANGLES),
    *_DIVISIONS,
    *_FROM_NUMPY,
}
_ON_BITS = {"&", "|", "XOR", "bit_and", "bit_or", "bit_xor", "bitand", "bitor", "bitxor", "xor", "bit_not", "bit_count"}
# Besides those above, these give a null only for a null.
_TOTAL = {
    *_ON_BITS,
    *("NOT", "||", "LIKE", "ILIKE", "~~", "~~*", "!~~", "!~~*", "^@"),
    *("lower", "upper", "initcap", "reverse", "trim", "ltrim", "rtrim", "replace"),
    *("length", "char_length", "character_length", "octet_length", "bit_length", "starts_with", "ends_with"),
    *("left", "right", "substr", "substring", "strpos", "position", "concat", "concat_ws", "normalize"),
    *("array_length", "cardinality", "array_sum"),
}
_SAME_ITEMS = {"array_reverse", "array_unique"}
_PART_OF_A_DAY = re.compile(r"\(?INTERVAL.*(\d\W*(h|min|s|ms|us|ns|milli|micro|nano)|\d:\d)", re.IGNORECASE)
_SHORT_TEXT = 32  # characters, up to which a piece of a text is not sized by the whole


def apply(node: Node, operands: Sequence[Term]) -> Term:
    name = node.name
    if name in ("cast", "try_cast", "safe_cast") and len(operands) == 1:
        return _cast(node, operands[0])
    if name in _MATHS and operands:
        return _maths(node, operands)
    if name.startswith("array_") or name == "cardinality":
        return literals.choose(partial(_on_lists, node), operands)
    return literals.choose(partial(_plain, node), operands)


def _plain(node: Node, operands: Sequence[Term]) -> Term:
    """A step that polars computes as it is."""
    name = node.name
    if node.kind is Kind.FUNCTION:
        delegate.refuse_across_rows(node.form, operands)
    if name in _ON_BITS and any(term.dtype == pl.String for term in operands):
        raise ExpressionError(f"does not fit the columns' types: {name} takes integers or conditions, and no text.")
    nulls = any_null(operands)[:1] if name in _TOTAL else ()
    if name in ("IS", "<=>"):
        nulls = (False,)
    term = delegate.call(node.form, operands, operands[0].nulls if name in _SAME_ITEMS and operands else nulls)
    if name in ("||", "concat", "concat_ws"):
        return replace(term, carries=sum((operand.carries for operand in operands), Counter[str]()))
    lengths = [operand.integer for operand in operands[2 if name.startswith("substr") else 1 :]]
    if name in ("left", "right", "substr", "substring") and lengths and lengths[0] in range(_SHORT_TEXT + 1):
        return replace(term, carries=Counter())
    return revised(term, name == "nullif" and all(map(may_be_nan, operands)))


def _maths(node: Node, operands: Sequence[Term]) -> Term:
    name = node.name
    on_lists = [is_list(term.dtype) for term in operands]
    if name in ("greatest", "least") and all(on_lists):
        return _plain(node, operands)  # compares whole lists
    build = partial(lists.for_each_item, partial(_on_numbers, node))
    if name in ("//", "div") and any(on_lists):
        build = partial(_quotients, node)
    elif name in ("+", "-", "*", "/") and sum(on_lists) == 1:
        build = partial(_list_with_number, node)
    # polars rounded the quotients of lists down, and those of numbers towards zero.
    term = literals.choose(build, operands, divides=name == "/")
    return revised(term, any(on_lists) and name in _DIVISIONS - {"/"})


def _list_with_number(node: Node, operands: Sequence[Term]) -> Term:
    """Arithmetic between a list and a number. polars does that faster by itself, and on floats it does it right."""
    term = lists.for_each_item(partial(_on_numbers, node), operands)
    if all(_is_plain_float(operand) for operand in operands) and leaf(term.dtype).is_float():
        with suppress(ExpressionError):  # It takes no literal with a point.
            return revised(delegate.call(node.form, operands, term.nulls), term.revised)
    return term


def _is_plain_float(term: Term) -> bool:
    """Tell whether the term holds floats of a fixed type, or is a constant number."""
    return term.dtype.is_numeric() if term.constant else leaf(term.dtype).is_float() and not term.literal


def _quotients(node: Node, operands: Sequence[Term]) -> Term:
    """Whole quotients of a list's items. They have the type of the items, where those of numbers are Int64."""
    term = lists.for_each_item(partial(_on_numbers, node), operands)
    dtype = lists.for_each_item(partial(delegate.call, "{} % {}"), operands).dtype
    return applied(lambda arguments: delegate.as_type(arguments[0], dtype), [term], dtype, term.nulls)


def _on_numbers(node: Node, operands: Sequence[Term]) -> Term:
    name = node.name
    if name in _FROM_NUMPY:
        return _from_numpy(name, operands)
    if name in ("pow", "power") and (operands[-1].integer or 0) < 0 and operands[0].dtype.is_integer():
        operands = [delegate.call("CAST({} AS DOUBLE)", operands[:1], operands[0].nulls), *operands[1:]]
    term = delegate.call(node.form, operands, any_null(operands))
    if term.dtype == pl.Date and any(_PART_OF_A_DAY.match(operand.literal or "") for operand in operands):
        raise ExpressionError("adds a part of a day to a date, which would drop it. Write CAST(d AS TIMESTAMP) first.")
    if not all(operand.dtype.is_numeric() or operand.dtype == pl.Boolean for operand in operands):
        return term if term.dtype == pl.String else replace(term, nulls=())  # dates and times
    if term.dtype.is_integer() and name in integers.OPERATIONS:
        return integers.exact(integers.OPERATIONS[name], term, operands)
    if name in _DIVISIONS and not term.dtype.is_float() and not operands[-1].value:
        return replace(term, nulls=())  # Without a float there is no infinity, so a division by 0 gives null.
    return term


def _from_numpy(name: str, operands: Sequence[Term]) -> Term:
    function = _FROM_NUMPY[name]
    if len(operands) != function.nin or not all(term.dtype.is_numeric() for term in operands):
        raise ExpressionError(
            f"does not fit the columns' types: {name} takes {('one number', 'two')[function.nin - 1]}."
        )
    single = {term.dtype for term in operands if not term.literal} == {pl.Float32()}
    working = pl.Float32() if single else pl.Float64()

    def kernel(arguments: list[pl.Series]) -> pl.Series:
        with np.errstate(all="ignore"):
            result = pl.Series(function(*(values.cast(working).to_numpy() for values in arguments)))
        for values in arguments:
            if values.has_nulls():
                result = result.set(Rows.without_columns(len(result)).full(values.is_null()), None)
        return result

    return applied(kernel, operands, pl.Boolean() if name == "isnan" else working, any_null(operands))


def _on_lists(node: Node, operands: Sequence[Term]) -> Term:
    name = node.name
    products = name in ("array_dot_product", "array_inner_product")
    if operands and not products:
        operands = [lists.jagged(operands[0]), *operands[1:]]
    if name == "array_get" and len(operands) == 2 and not _counts_from_the_end(node.operands[1]):
        operands = [operands[0], lists.checked_index(*operands)]
    if name == "array_contains" and len(operands) == 2:
        operands = [operands[0], _like_items(*operands)]
    term = _plain(node, operands)
    sums = (products or name == "array_sum") and not term.constant
    if sums and term.dtype.is_integer() and leaf(operands[0].dtype).is_integer():
        return integers.reduced(node.form, term, operands)
    return term


def _like_items(items: Term, value: Term) -> Term:
    """Cast a constant to the type of the floats that it is looked for among, since no float32 equals float64 0.1."""
    if not leaf(items.dtype).is_float() or value.value is None:
        return value
    is_single = leaf(items.dtype) == pl.Float32
    return revised(delegate.call(f"CAST({{}} AS {'REAL' if is_single else 'DOUBLE'})", [value], value.nulls), is_single)


def _counts_from_the_end(index: Node) -> bool:
    """Tell whether an index uses a list's length, as `array_length(l) - 1` does.

    Such an index is 0 for a list that is too short, and then rightly gives null.
    """
    return any(node.kind is Kind.FUNCTION and node.name in ("array_length", "cardinality") for node, _ in index.walk())


def _cast(node: Node, operand: Term) -> Term:
    target = delegate.result_type(node.form, [column("", delegate.constant("NULL"))])

    def build(operands: Sequence[Term]) -> Term:
        source = leaf(operands[0].dtype)
        plain = source.is_numeric() or source == pl.Boolean or (source == pl.String and leaf(target).is_numeric())
        total = node.name == "cast" and (source == leaf(target) or (plain and not leaf(target).is_temporal()))
        return delegate.call(node.form, operands, operands[0].nulls if total else ())

    each = is_list(operand.dtype) and target.is_numeric()
    return literals.choose(
        partial(lists.for_each_item, build) if each else build, [operand], to_decimal=has_decimal(target)
    )
