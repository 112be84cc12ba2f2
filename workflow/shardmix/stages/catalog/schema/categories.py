"""The categories of dictionary columns over all sources, and indices that are wide enough for them.

`layout` applies this to the unified fields. Where the categories are listed, all shards share one dictionary.
"""

from collections.abc import Collection, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any

import pyarrow as pa
from pyarrow import types as is_

from shardmix.columns import types
from shardmix.columns.types import FieldPath
from shardmix.stages.catalog.schema.source_columns import SourceColumns

Categories = dict[FieldPath, list[Any]]
Orders = dict[tuple[Any, ...], str]  # each order that files give to some categories, and a file that has it


def merged_categories(columns: SourceColumns) -> Categories:
    """Return the union of the files' categories for each path. A path is absent if a file has too many to list."""
    merged: dict[FieldPath, dict[Any, None]] = {}
    unlisted = set()
    for source in columns.sources:
        for path, values in source.footer.categories.items():
            merged.setdefault(path, {}).update(dict.fromkeys(values or ()))
            if values is None:
                unlisted.add(path)
    found = {path: list(values) for path, values in merged.items() if path not in unlisted}
    for path, union in found.items():
        if union and (orders := _orders(columns, path)):
            found[path] = _in_order(union, orders) or union
    return found


def fit_categories(field: pa.Field, categories: Categories, listed: Categories, path: FieldPath) -> pa.Field:
    """Return the field at `path` with dictionary indices that are wide enough for all files' `categories`.

    The categories of each dictionary that is ordered or has narrow indices are added to `listed`.
    """
    kind = field.type
    if types.needs_categories(kind):
        values, index = categories.get(path), kind.index_type
        if values is not None:
            listed[path] = values
        needed = 2**31 if values is None else len(values)
        if needed > 2 ** (index.bit_width - is_.is_signed_integer(index)):
            index = pa.int16() if needed <= 2**15 else pa.int32()
        return field.with_type(pa.dictionary(index, kind.value_type, kind.ordered))
    if types.is_extension(kind):
        return field
    inner = [
        fit_categories(child, categories, listed, (*path, types.step(kind, index)))
        for index, child in enumerate(types.children(kind))
    ]
    return field.with_type(types.with_children(kind, inner))


def contradicting_orders(columns: SourceColumns, output: Sequence[pa.Field]) -> Iterator[str]:
    """Yield a clause for each ordered dictionary of the output whose categories the files order in opposite ways."""
    for field in output:
        for path, kind in types.leaves(field.type, (field.name,)):
            orders = _orders(columns, path) if is_ordered(kind) else {}
            union = list(dict.fromkeys(value for order in orders for value in order))
            if len(orders) > 1 and not _in_order(union, orders):
                spelled = [f"{list(order[:6])} in {file}" for order, file in list(orders.items())[:4]]
                yield f"'{field.name}' has its categories in the order {' but '.join(spelled)}"


def is_ordered(kind: pa.DataType) -> bool:
    return bool(is_.is_dictionary(kind) and kind.ordered)


def _orders(columns: SourceColumns, path: FieldPath) -> Orders:
    """Return the orders of the categories at `path`, from the files in which they are ordered."""
    orders: Orders = {}
    for variant in columns.having(path[0]):
        leaves = dict(types.leaves(variant.fields[path[0]].type, path[:1]))
        if path in leaves and is_ordered(leaves[path]):
            for source in variant.sources:
                orders.setdefault(tuple(source.footer.categories.get(path) or ()), source.path)
    return orders


def _in_order(union: list[Any], orders: Collection[tuple[Any, ...]]) -> list[Any] | None:
    """Return the categories in an order that agrees with every file's, or None if the files contradict each other."""
    places = {value: place for place, value in enumerate(union)}
    pairs = [pair for order in orders for pair in pairwise(order)]
    if all(places[low] < places[high] for low, high in pairs):
        return union
    sorter = TopologicalSorter(dict.fromkeys(union, ()))
    for low, high in pairs:
        sorter.add(high, low)
    try:
        return list(sorter.static_order())
    except CycleError:
        return None
