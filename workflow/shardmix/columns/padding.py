"""The padding of a collection: the entries of lists such as `tracks_d0` at which `tracks_valid` is not true."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from shardmix.columns import types

_MASK = re.compile(r"(.*[_./])?valid", re.DOTALL)


def innermost(kind: pa.DataType) -> tuple[int, pa.DataType]:
    """How many lists lie within one another in this type, and the type of their entries."""
    depth, kind = 0, types.storage(kind)
    while types.is_list(kind):
        depth, kind = depth + 1, kind.value_type
    return depth, kind


def masks(schema: pa.Schema) -> dict[str, str]:
    """For each list that seems by its name to be in a collection, that collection's list of booleans called `valid`.

    Of several, it is the one that shares the longest prefix with it. A plain `valid` has the empty prefix.
    """
    depths, prefixes = {}, {}
    for field in schema:
        depths[field.name], kind = innermost(field.type)
        if depths[field.name] and pa.types.is_boolean(kind) and (match := _MASK.fullmatch(field.name)):
            prefixes[field.name] = match[1] or ""
    found = {}
    for name, depth in depths.items():
        fitting = [mask for mask, prefix in prefixes.items() if name.startswith(prefix) and depth >= depths[mask]]
        if fitting and name not in prefixes:
            found[name] = max(fitting, key=len)
    return found


def without_padding(values: pa.Array, valid: pa.Array) -> list[pa.Array] | None:
    """Arrays that together have all of `values` but the padding, or None if some row has other lengths in `valid`.

    A row in which `valid` is null has no padding, as when its file lacks that column.
    """
    parts = []
    while types.is_list(valid.type):
        if values.null_count or valid.null_count:
            has_both = pc.and_(values.is_valid(), valid.is_valid())
            parts.append(values.filter(pc.invert(has_both)))
            values, valid = values.filter(has_both), valid.filter(has_both)
        if pc.any(pc.not_equal(pc.list_value_length(values), pc.list_value_length(valid))).as_py():
            return None
        values, valid = values.flatten(), valid.flatten()
    return [*parts, values.filter(valid)]
