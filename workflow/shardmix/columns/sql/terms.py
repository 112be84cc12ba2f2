"""Terms, which are what `compiler` makes of an expression and of each of its parts.

A term holds what is known of its values before any row is read, and how to compute them.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any

import polars as pl

from shardmix.columns.sql.syntax import ExpressionError

FAILURES = (pl.exceptions.PolarsError, pl.exceptions.PanicException)
Kernel = Callable[[list[pl.Series]], pl.Series]


class Revised(IntEnum):
    """How values may differ from those of version 0.1, which left everything to polars. Cache keys depend on it."""

    NO = 0
    FALSE_TO_NULL = 1  # which makes no difference to the rows that a condition selects
    YES = 2


@dataclass(frozen=True)
class Rows:
    """The rows that a term is computed for. All are computed, but only those that `matter` can cause an error."""

    column: Callable[[str], pl.Series]
    count: int
    matter: Callable[[], pl.Series] | None = None  # gives a mask; None stands for all rows

    @classmethod
    def without_columns(cls, count: int) -> "Rows":
        """Rows for which only constants can be computed."""
        return cls(pl.Series, count)

    def where(self, mask: Callable[[], pl.Series]) -> "Rows":
        """The same rows, of which only those in the mask still matter."""
        outer = self.matter
        return replace(self, matter=lambda: (self.full(mask()) & outer()) if outer else self.full(mask()))

    def full(self, values: pl.Series) -> pl.Series:
        """A value for each row. A constant has only one."""
        return values if len(values) == self.count else values.new_from_index(0, self.count)

    def attempt(self, kernel: Kernel, arguments: list[pl.Series]) -> pl.Series:
        """Apply the kernel. If it fails, try again on the rows that matter, and give null for the others."""
        try:
            return self.full(kernel(arguments))
        except (*FAILURES, ExpressionError):
            if self.matter is None or (mask := self.matter()).all():
                raise
        values = kernel([self.full(argument).filter(mask) for argument in arguments])
        values = replace(self, count=int(mask.sum())).full(values)
        places = mask.cum_sum().cast(pl.Int64) - 1
        return values.gather(places.set(~mask, None))


@dataclass(frozen=True, eq=False, repr=False)
class Term:
    """A compiled part of an expression.

    `dtype` is the type that polars gives it. Integers that do not fit that type are computed as Int128.
    """

    dtype: pl.DataType
    step: Callable[[Rows, Any], pl.Series]  # is given the values of `first`
    first: "Term | None" = None
    # Whether a null can arise in the value, in the items of its list, in their items, and so on.
    nulls: tuple[bool, ...] = ()
    revised: Revised = Revised.NO
    # The columns whose text or lists end up in the value, and how often.
    carries: Counter[str] = field(default_factory=Counter)
    # polars lets a literal take the type of what it meets. So a term whose values all come from literals keeps SQL
    # that acts as it does. If the term is constant, that SQL also gives its value.
    literal: str | None = None
    constant: bool = False
    # The same term with decimals in place of floats, if it is a float only because a literal has a point.
    as_decimal: "Term | None" = None

    def values(self, rows: Rows) -> pl.Series:
        # `a + b + c + …` is as deep as it is long, so the first operands are followed in a loop.
        chain = [self]
        while chain[-1].first:
            chain.append(chain[-1].first)
        values: Any = None
        for term in reversed(chain):
            values = term.step(rows, values)
        assert isinstance(values, pl.Series)
        return values

    def nullable(self, level: int = 0) -> bool:
        """Whether a null can arise this many lists deep."""
        return level >= len(self.nulls) or self.nulls[level]

    @property
    def value(self) -> Any:
        """Its value if it is a constant number, and else None."""
        return self.values(Rows.without_columns(1))[0] if self.constant and self.dtype.is_numeric() else None

    @property
    def integer(self) -> int | None:
        """Its value, if it is a whole number in digits."""
        return int(self.literal) if self.constant and self.literal and self.literal.lstrip("-").isdigit() else None


def column(name: str, like: Term) -> Term:
    """A column whose values are like those of a term."""
    return Term(like.dtype, lambda rows, _: rows.column(name), None, like.nulls, any_revised([like]), like.carries)


def applied(kernel: Kernel, operands: Sequence[Term], dtype: pl.DataType, nulls: tuple[bool, ...] = ()) -> Term:
    """The term that a kernel computes from the operands' values."""
    first, *others = operands

    def step(rows: Rows, values: pl.Series) -> pl.Series:
        return rows.attempt(kernel, [values, *(other.values(rows) for other in others)])

    return Term(dtype, step, first, nulls, any_revised(operands), carried(dtype, operands))


def any_revised(terms: Sequence[Term]) -> Revised:
    return Revised.YES if any(term.revised for term in terms) else Revised.NO


def revised(term: Term, when: object = True) -> Term:
    return replace(term, revised=Revised.YES) if when else term


def any_null(terms: Sequence[Term]) -> tuple[bool, ...]:
    """The `nulls` of a value that can only have a null where one of the terms has."""
    return tuple(any(level) for level in zip(*(term.nulls for term in terms), strict=False))


def carried(dtype: pl.DataType, terms: Sequence[Term]) -> Counter[str]:
    columns: Counter[str] = Counter()
    if dtype.is_nested() or dtype in (pl.String, pl.Binary):
        for term in terms:
            columns |= term.carries
    return columns
