"""Compiling CASE and COALESCE into terms, for `compiler`.

A branch can only fail on the rows that choose it.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from shardmix.columns.sql import delegate
from shardmix.columns.sql.conditions import require_boolean
from shardmix.columns.sql.dtypes import leaf, with_leaf
from shardmix.columns.sql.terms import Revised, Rows, Term, any_null, any_revised, carried, revised


def case(conditions: Sequence[Term], results: Sequence[Term]) -> Term:
    """Build the term that gives the first result whose condition is true. The last result has no condition."""
    for condition in conditions:
        require_boolean(condition, "after WHEN")
    kinds = _of_each_kind(results)
    form = "CASE " + f"WHEN {delegate.FLAG} THEN {{}} " * (len(kinds) - 1) + "ELSE {} END"
    term = _first_of(conditions, results, form, kinds)
    nulls = (any(result.nullable() for result in results), *_item_nulls(results))
    return revised(replace(term, nulls=nulls), any(test.revised is Revised.YES for test in conditions))


def coalesce(results: Sequence[Term]) -> Term:
    kinds = _of_each_kind(results)
    term = _first_of([], results, f"coalesce({', '.join(['{}'] * len(kinds))})", kinds)
    return replace(term, nulls=(all(result.nullable() for result in results), *_item_nulls(results)))


def _item_nulls(results: Sequence[Term]) -> tuple[bool, ...]:
    return any_null([result for result in results if result.dtype != pl.Null])[1:]


def _of_each_kind(results: Sequence[Term]) -> list[Term]:
    """Pick two or more results that have the same common type as all, so that polars need not look at thousands."""
    kinds: dict[object, Term] = {}
    for term in results:
        whole = term.integer
        size = None if whole is None else (whole < 0, (~whole if whole < 0 else whole).bit_length())
        kinds.setdefault((term.dtype, bool(term.literal), size), term)
    return [*kinds.values()] * (2 if len(kinds) == 1 else 1)


def _first_of(conditions: Sequence[Term], results: Sequence[Term], form: str, kinds: Sequence[Term]) -> Term:
    """Each row takes the first result whose condition is true or, without conditions, the first that is not null."""
    dtype = delegate.result_type(form, kinds)

    def step(rows: Rows, _: None) -> pl.Series:
        waiting = pl.repeat(True, rows.count, eager=True)
        pieces, places = [], []
        for number, result in enumerate(results):
            taken = waiting
            if number < len(conditions):
                met = conditions[number].values(rows.where(waiting.clone))
                taken = waiting & rows.full(met.cast(pl.Boolean).fill_null(False))
            values = result.values(rows.where(taken.clone))
            if not conditions and number < len(results) - 1:
                taken = waiting & rows.full(values.is_not_null())
            places.append(taken.arg_true())
            values = replace(rows, count=len(places[-1])).full(values) if result.constant else values.filter(taken)
            pieces.append(delegate.as_type(values, dtype))
            waiting = waiting & ~taken
        if leaf(dtype).is_integer() and any(piece.dtype != dtype for piece in pieces):
            pieces = [piece.cast(with_leaf(dtype, pl.Int128())) for piece in pieces]
        order = np.empty(rows.count, np.uint32)
        order[pl.concat(places).to_numpy()] = np.arange(rows.count, dtype=np.uint32)
        return pl.concat(pieces, rechunk=True).gather(order)

    literals = [term.literal for term in kinds]
    literal = f"({form.format(*literals)})" if all(literals) and sum(map(len, map(str, literals))) < 1000 else None
    return Term(dtype, step, revised=any_revised(results), carries=carried(dtype, results), literal=literal)
