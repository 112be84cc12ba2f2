"""Helpers for polars' types, and for the values innermost in lists. The modules that build terms share them."""

from typing import Any

import polars as pl


def is_list(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.List | pl.Array)


def item_type(dtype: Any) -> pl.DataType:
    inner: pl.DataType = dtype.inner
    return inner


def leaf(dtype: pl.DataType) -> pl.DataType:
    """The type within all levels of lists."""
    return leaf(item_type(dtype)) if is_list(dtype) else dtype


def list_like(dtype: pl.DataType, item: pl.DataType) -> pl.DataType:
    """The same kind of list with other items."""
    return pl.Array(item, dtype.size) if isinstance(dtype, pl.Array) else pl.List(item)


def with_leaf(dtype: pl.DataType, inner: pl.DataType) -> pl.DataType:
    return list_like(dtype, with_leaf(item_type(dtype), inner)) if is_list(dtype) else inner


def items(lists: pl.Series) -> pl.Series:
    """The items of all the lists, one after the other."""
    return lists.explode(empty_as_null=False, keep_nulls=False)


def leaves(values: pl.Series) -> pl.Series:
    return leaves(items(values)) if is_list(values.dtype) else values


def has_decimal(dtype: Any) -> bool:
    inner: Any = leaf(dtype)
    return any(has_decimal(field.dtype) for field in inner.fields) if inner == pl.Struct else bool(inner.is_decimal())
