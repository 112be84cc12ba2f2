"""Applying a step to each item of a list, and picking items by index.

The modules that build terms use this where an operand is a list.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import polars as pl
import pyarrow as pa

from shardmix.columns.sql import delegate, integers
from shardmix.columns.sql.dtypes import is_list, item_type, items, leaf, list_like, with_leaf
from shardmix.columns.sql.literals import Build
from shardmix.columns.sql.syntax import ExpressionError
from shardmix.columns.sql.terms import Rows, Term, any_revised, applied, column, revised


@dataclass(frozen=True)
class _Shape:
    """How items are divided among rows."""

    lengths: pl.Series  # null where the list is null

    @classmethod
    def of(cls, lists: pl.Series) -> "_Shape":
        return cls(lists.arr.len() if isinstance(lists.dtype, pl.Array) else lists.list.len())

    @cached_property
    def offsets(self) -> np.ndarray:
        return np.append(0, np.cumsum(self.lengths.fill_null(0).to_numpy(), dtype=np.int64))

    @cached_property
    def owners(self) -> pl.Series:
        """The row of each item."""
        return pl.Series(np.repeat(np.arange(len(self.lengths), dtype=np.uint32), np.diff(self.offsets)))

    @property
    def count(self) -> int:
        return int(self.offsets[-1])

    def lists(self, values: pl.Series) -> pl.Series:
        """Put items back into their rows."""
        dtype = values.dtype
        if leaf(dtype) == pl.Int128:  # Arrow has no such integers.
            values = values.cast(with_leaf(dtype, pl.Decimal(integers.DIGITS, 0)))
        missing = self.lengths.is_null().to_arrow() if self.lengths.has_nulls() else None
        array = pa.LargeListArray.from_arrays(self.offsets, values.rechunk().to_arrow(), mask=missing)
        return pl.Series(array).cast(pl.List(dtype))


def item_of(lists: Term, name: str) -> Term:
    """The items of a list, as a column of this name."""
    return column(name, replace(lists, dtype=item_type(lists.dtype), nulls=lists.nulls[1:]))


def for_each_item(build: Build, operands: Sequence[Term]) -> Term:
    """Build a step, which applies to each item if an operand is a list. A number counts for all items of its row."""
    lists = [term for term in operands if is_list(term.dtype)]
    if not lists:
        return build(operands)
    given = {f"_{place}": term for place, term in enumerate(operands) if is_list(term.dtype) or not term.constant}
    inner = list(operands)
    for name, term in given.items():
        scalar = replace(column(name, term), literal=term.literal)
        inner[int(name[1:])] = item_of(term, name) if is_list(term.dtype) else scalar
    body = for_each_item(build, inner)
    dtype = next((list_like(t.dtype, body.dtype) for t in lists if t.dtype == pl.Array), pl.List(body.dtype))
    names = list(given)

    def kernel(arguments: list[pl.Series]) -> pl.Series:
        count = next((len(values) for values in arguments if len(values) != 1), 1)
        columns = dict(zip(names, map(Rows.without_columns(count).full, arguments), strict=True))
        shape, columns = _common_shape(columns)
        flat = {name: items(v) if is_list(v.dtype) else v.gather(shape.owners) for name, v in columns.items()}
        rows = Rows(flat.__getitem__, shape.count)
        return delegate.as_type(shape.lists(rows.full(body.values(rows))), dtype)

    term = applied(kernel, list(given.values()), dtype, (any(term.nullable() for term in lists), *body.nulls))
    return revised(term, any_revised([body, *operands]))


def _common_shape(columns: dict[str, pl.Series]) -> tuple[_Shape, dict[str, pl.Series]]:
    """The shape that all the lists have, and the columns with all lists null in the rows where one is."""
    first, *others = (_Shape.of(values).lengths for values in columns.values() if is_list(values.dtype))
    for lengths in others:
        if (differ := first != lengths).any():
            one, other = first.filter(differ)[0], lengths.filter(differ)[0]
            raise ExpressionError(
                f"combines lists of different lengths, {one} and {other}. "
                "Leave such rows out with CASE WHEN array_length(a) = array_length(b) THEN … END."
            )
        first = first + (lengths - lengths)  # null where either is
    if others and first.has_nulls():
        places = pl.int_range(len(first), eager=True).set(first.is_null(), None)
        columns = {name: values.gather(places) for name, values in columns.items()}
    return _Shape(first), columns


def with_lambda(lists: Term, parameter: str, body: Term, *, filters: bool) -> Term:
    """The lists with each item replaced by `body`, or else with only the items for which it is true."""

    def step(rows: Rows, values: pl.Series) -> pl.Series:
        values = rows.full(values)
        shape, flat, matter = _Shape.of(values), items(values), rows.matter
        look_up: Callable[[str], pl.Series] = cache(
            lambda name: flat if name == parameter else rows.column(name).gather(shape.owners)
        )
        inner = Rows(look_up, shape.count, (lambda: matter().gather(shape.owners)) if matter else None)
        results = inner.full(body.values(inner))
        if not filters:
            return shape.lists(results)
        kept = results.cast(pl.Boolean).fill_null(False)
        return _Shape(shape.lists(kept).list.sum()).lists(flat.filter(kept))

    dtype = pl.List(item_type(lists.dtype) if filters else body.dtype)
    nulls = lists.nulls if filters else (lists.nullable(), *body.nulls)
    return Term(dtype, step, lists, nulls, any_revised([lists, body]), lists.carries | body.carries)


def jagged(lists: Term) -> Term:
    """A list of fixed size as one of any size, which is all that most functions take."""
    if lists.dtype != pl.Array:
        return lists
    return applied(lambda arguments: arguments[0].arr.to_list(), [lists], pl.List(item_type(lists.dtype)), lists.nulls)


def checked_index(lists: Term, index: Term) -> Term:
    """The index, which fails where it is 0 although the list has items."""
    advice = "SQL counts from 1, so the first item is l[1] and the last l[-1]."
    if index.constant:
        if index.value == 0:
            raise ExpressionError(f"asks for item 0 of a list. {advice}")
        return index
    if not index.dtype.is_numeric() or not is_list(lists.dtype):
        return index

    def kernel(arguments: list[pl.Series]) -> pl.Series:
        places, values = arguments
        if ((places == 0) & (values.list.len() > 0)).any():
            raise ExpressionError(
                f"asks for item 0 of a list. {advice} "
                "Write l[i + 1] if i counts from 0, or l[NULLIF(i, 0)] to get null."
            )
        return places

    return revised(applied(kernel, [index, lists], index.dtype, index.nulls))
