"""Checking whole expressions against the columns' types, and computing them.

This is the top of the package. It runs the parser and the compiler, and turns their failures into messages for users.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache

import numpy as np
import polars as pl
import pyarrow as pa

from shardmix.columns import types
from shardmix.columns.convert import conform
from shardmix.columns.sql import integers
from shardmix.columns.sql.compiler import Compiler
from shardmix.columns.sql.parser import parse
from shardmix.columns.sql.syntax import ExpressionError, shortened
from shardmix.columns.sql.terms import FAILURES, Revised, Rows, Term, column
from shardmix.errors import InputError, first_line


@contextmanager
def _naming(text: str, place: str) -> Iterator[None]:
    """Turn a failure into a message that names the expression, and its setting or the file that it failed on."""
    try:
        yield
    except ExpressionError as error:
        raise InputError(f"{place}: `{shortened(text)}` {error}") from None
    except FAILURES as error:
        reason = re.sub(r" in column '_\d+'", "", first_line(error))  # The user never wrote an operand's name.
        raise InputError(f"{place}: `{shortened(text)}` fails: {reason}") from None


def columns(text: str, setting: str = "") -> list[str]:
    """The columns that the expression uses. `setting` names it in messages."""
    with _naming(text, setting):
        return list(_columns(text))


@lru_cache(maxsize=1024)
def _columns(text: str) -> tuple[str, ...]:
    return tuple(parse(text).columns())


def _source_column(name: str, dtype: pl.DataType, nulls: tuple[bool, ...] = ()) -> Term:
    return Term(dtype, lambda rows, _: rows.column(name), nulls=nulls, carries=Counter([name]))


def _compiled(text: str, known: Mapping[str, Term], in_condition: bool = False) -> Term:
    return integers.fitted(Compiler(known, in_condition).term(parse(text)), text)


@lru_cache(maxsize=256)
def _for_types(text: str, dtypes: tuple[pl.DataType, ...]) -> Term:
    return _compiled(
        text, {name: _source_column(name, dtype) for name, dtype in zip(_columns(text), dtypes, strict=True)}
    )


def evaluate(text: str, frame: pl.DataFrame, path: str, matter: np.ndarray | None = None) -> pl.Series:
    """The expression's value for each row of the file `path`. Only the rows in the mask `matter` can cause an error."""
    rows = Rows(frame.get_column, len(frame), None if matter is None else lambda: pl.Series(matter))
    with _naming(text, path):
        term = _for_types(text, tuple(frame.get_column(name).dtype for name in _columns(text)))
        return rows.full(term.values(rows))


def meets(text: str, frame: pl.DataFrame, path: str, matter: np.ndarray | None = None) -> np.ndarray:
    """A mask of the rows for which the condition is true, rather than false or null. See `evaluate` for the rest."""
    return evaluate(text, frame, path, matter).fill_null(False).to_numpy()


class Scope:
    """The columns that one group's expressions can use. Checking a derived column adds it to them."""

    def __init__(self, inputs: pa.Schema) -> None:
        try:
            dtypes = pl.DataFrame(conform(inputs.empty_table(), types.in_transit(inputs))).schema
        except FAILURES as error:
            raise InputError(
                f"polars cannot work with the type of one of {inputs.names}: {first_line(error)}"
            ) from None
        self._columns = {field.name: _source_column(field.name, dtypes[field.name], _nulls(field)) for field in inputs}
        # The texts that may give other values than they did in version 0.1.
        self.revised: set[str] = set()

    def _checked(self, text: str, setting: str, in_condition: bool) -> Term:
        with _naming(text, setting):
            term = _compiled(text, self._columns, in_condition)
            term.values(Rows(lambda name: pl.Series(dtype=self._columns[name].dtype), 0))
        return term

    def check_condition(self, text: str, setting: str) -> None:
        term = self._checked(text, setting, in_condition=True)
        if term.dtype != pl.Boolean:
            raise InputError(
                f"{setting}: `{shortened(text)}` gives {term.dtype}, and should be a condition such as x > 0."
            )
        if term.revised is Revised.YES:
            self.revised.add(text)

    def check_number(self, text: str, setting: str) -> None:
        term = self._checked(text, setting, in_condition=False)
        if not term.dtype.is_numeric():
            raise InputError(
                f"{setting}: `{shortened(text)}` gives {term.dtype}, and should give one number for each row, "
                "as array_length(tokens) and octet_length(text) do."
            )

    def derive(self, name: str, text: str) -> pa.Field:
        """Check a derived column, and give its field."""
        term = self._checked(text, f"derive.{name}", in_condition=False)
        self._columns[name] = column(name, term)
        if term.revised:
            self.revised.add(text)
        return _with_nulls(pl.DataFrame(schema={name: term.dtype}).to_arrow().schema[0], term)

    def carried_by(self, name: str) -> Counter[str]:
        """The source columns whose text or lists end up in a derived column, and how often."""
        return self._columns[name].carries


def _nulls(field: pa.Field) -> tuple[bool, ...]:
    kind = types.storage(field.type)
    # A dictionary may hold a null that its field does not declare.
    nullable = field.nullable or pa.types.is_dictionary(kind)
    return (nullable, *(_nulls(kind.value_field) if types.is_list(kind) else ()))


def _with_nulls(field: pa.Field, term: Term) -> pa.Field:
    """The field, declared `not null` at each level of lists where the term can have no null."""
    kind = field.type
    if types.is_list(kind):
        # A null list of fixed size still has its items, and polars makes them null.
        hidden = term.nullable() and pa.types.is_fixed_size_list(kind)
        item = _with_nulls(kind.value_field, replace(term, nulls=() if hidden else term.nulls[1:]))
        kind = types.with_children(kind, [item])
    return pa.field(field.name, kind, term.nullable() or pa.types.is_null(kind))
