"""awkward's operations on lists as SQL.

The `Value` for a list is the SQL of one item, which calls that item `ITEM`, together with the list that it comes from.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from shardmix.cli.weaver import logic
from shardmix.cli.weaver.values import (
    BOOL,
    INT64,
    Binding,
    Dtype,
    UntranslatableError,
    Value,
    as_type,
    cast_sql,
    constant,
    for_ufunc,
    like_numpy,
    of_type,
)

ITEM = "_item"  # No expression of weaver's can name a branch that starts with `_`.
_MAX_ITEMS = 2**31
_BETWEEN_LISTS = {
    "add": "({} + {})",
    "subtract": "({} - {})",
    "multiply": "({} * {})",
    "divide": "({} / {})",
    "hypot": "hypot({}, {})",
}


def list_of(sql: str, dtype: Dtype) -> Value:
    return replace(of_type(ITEM, dtype), items_of=sql)


def for_each_item(name: str, operation: Callable[..., Value], operands: Sequence[Value]) -> Value:
    """Apply NumPy's function `name` to numbers, or to the items of lists. A number counts for all items of its row."""
    lists = {value.items_of for value in operands} - {None}
    if not lists:
        return operation(*operands)
    if name == "where" and operands[0].items_of is None:
        raise UntranslatableError("it chooses between whole lists")
    if len(lists) > 1:
        return _between_lists(name, operands)
    return replace(operation(*operands), items_of=lists.pop(), number=None)


def _between_lists(name: str, operands: Sequence[Value]) -> Value:
    """A lambda sees the items of only one list, so this is limited to what SQL does with whole lists."""
    if name in ("bitwise_and", "bitwise_or") and all(value.dtype == BOOL for value in operands):
        flags = [_whole_list(as_type(value, INT64), value) for value in operands]
        counts = list_of(f"({(' * ' if name == 'bitwise_and' else ' + ').join(flags)})", INT64)
        return replace(logic.truth(counts), items_of=counts.items_of)
    if name in _BETWEEN_LISTS and (items := for_ufunc(getattr(np, name), *operands))[0].is_float:
        return list_of(_BETWEEN_LISTS[name].format(*map(_whole_list, items, operands)), items[0].dtype)
    raise UntranslatableError("SQL combines two lists only by + - * / and hypot of floats, and by & and | of masks")


def _whole_list(item: Value, origin: Value) -> str:
    """The list that has `item` for each item of `origin`."""
    lists = _source(origin)
    return lists if item.sql == ITEM else f"list_transform({lists}, lambda {ITEM}: {item.sql})"


def _source(value: Value) -> str:
    if value.items_of is None:
        raise UntranslatableError("it takes a value that has one number for each row for a list")
    return value.items_of


def _filtered(mask: Value) -> str:
    return f"list_filter({_source(mask)}, lambda {ITEM}: {logic.truth(mask).sql})"


def masked(items: Value, mask: Value) -> Value:
    """`items[mask]`."""
    if mask.dtype != BOOL or _source(mask) != _source(items):
        raise UntranslatableError("SQL cannot index one list by another")
    return replace(items, items_of=_filtered(mask))


def item_at(items: Value, index: int) -> Value:
    """`items[:, index]`."""
    return of_type(f"{_whole_list(like_numpy(items), items)}[{index + (index >= 0)}]", items.dtype)


def length(items: Value) -> Value:
    return Value(f"array_length({_source(items)})", INT64, high=_MAX_ITEMS)


def count_nonzero(items: Value) -> Value:
    return length(list_of(_filtered(items), items.dtype))


def any_item(items: Value) -> Value:
    return logic.compare(">", count_nonzero(items), constant(0))


def all_items(items: Value) -> Value:
    return logic.compare("=", count_nonzero(items), length(items))


def total(items: Value) -> Value:
    if items.dtype == BOOL:
        return count_nonzero(items)
    if items.is_float:
        raise UntranslatableError("a sum of floats depends on the order in which they are added")
    item, dtype = like_numpy(items), np.dtype(f"{items.dtype.kind}8")
    sql = f"array_sum({_whole_list(Value(cast_sql(item.sql, dtype), dtype), items)})"
    return Value(sql, dtype, Binding.ATOM, min(0, item.low) * _MAX_ITEMS, max(0, item.high) * _MAX_ITEMS)
