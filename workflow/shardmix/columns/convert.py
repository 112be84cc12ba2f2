"""Changing an array's type without changing a value.

`conform` brings the rows of any source to the unified schema, and to the schema of a shard before they are written.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from shardmix.columns import types
from shardmix.columns.types import FieldPath
from shardmix.plan.keyed import Ints

Dictionaries = Mapping[FieldPath, list[str] | list[bytes]]  # the categories that every shard lists


def nulls(kind: pa.DataType, count: int, masked: bool = True) -> pa.Array:
    """Return `count` nulls of a type or, if not `masked`, as many blank values such as 0.

    Children that are not nullable hold blanks, since Parquet's writer rejects nulls there even below a null.
    """
    mask = pa.array(np.full(count, masked))
    if is_.is_struct(kind):
        inner = [nulls(child.type, count, child.nullable) for child in kind]
        return pa.StructArray.from_arrays(inner, fields=list(kind), mask=mask)
    if is_.is_fixed_size_list(kind):
        values = nulls(kind.value_type, count * kind.list_size, kind.value_field.nullable)
        return pa.FixedSizeListArray.from_arrays(values, type=kind, mask=mask)
    array = pa.nulls(count, kind)
    if masked or is_.is_null(kind):
        return array
    buffers = [None, *array.buffers()[1 : kind.num_buffers]]
    return pa.Array.from_buffers(kind, count, buffers, children=[array.values] if kind.num_fields else None)


def unnest(array: pa.Array) -> tuple[Ints, pa.Array]:
    """Return the offsets and the values of any kind of list or map. Row i is `values[offsets[i]:offsets[i + 1]]`."""
    if is_.is_fixed_size_list(array.type):
        size = array.type.list_size
        return np.arange(len(array) + 1) * size, array.values.slice(array.offset * size, len(array) * size)
    if not len(array):
        return np.zeros(1, np.int64), array.values[:0]
    if is_.is_list_view(array.type) or is_.is_large_list_view(array.type):
        return np.append(0, array.value_lengths().fill_null(0).to_numpy().cumsum()), array.flatten()
    offsets = array.offsets.to_numpy()
    return offsets - offsets[0], array.values[offsets[0] : offsets[-1]]


def unstack(array: pa.Array) -> tuple[pa.Array, list[int]]:
    """Return the values within nested lists of fixed size, and the shape that they have as a tensor."""
    shape = [len(array)]
    while is_.is_fixed_size_list(array.type) and not array.null_count:
        shape.append(array.type.list_size)
        array = array.flatten()
    return array, shape


def as_tensors(flat: np.ndarray, kind: pa.FixedShapeTensorType) -> np.ndarray:
    """Return the rows of `flat` in the shape, and with the order of axes, that their tensor type gives them."""
    axes = kind.permutation or range(len(kind.shape))
    return flat.reshape(len(flat), *kind.shape).transpose(0, *(axis + 1 for axis in axes))


def dictionaries(array: pa.Array, path: FieldPath) -> Iterator[tuple[FieldPath, pa.Array]]:
    """Yield the path and the values of each dictionary within the array at `path`, at any depth."""
    kind = array.type
    if is_.is_dictionary(kind):
        yield path, array.dictionary
    elif is_.is_run_end_encoded(kind):
        yield from dictionaries(array.values, path)
    elif kind.num_fields and not is_.is_union(kind):
        inner = array if is_.is_struct(kind) else unnest(array)[1]
        for index in range(len(types.children(kind))):
            child = inner if types.is_list(kind) else inner.field(index)
            yield from dictionaries(child, (*path, types.step(kind, index)))


def convert(
    array: pa.Array, kind: pa.DataType, dictionaries: Dictionaries | None = None, path: FieldPath = ()
) -> pa.Array:
    """Return the array's values as the type `kind`.

    `path` is where the array lies in its table. A dictionary type gets the categories that `dictionaries` lists for its
    path, or else the values that occur.
    """
    if array.type == kind:
        return array
    if types.is_extension(array.type):
        return convert(array.storage, kind, dictionaries, path)
    if types.is_extension(kind):
        return pa.ExtensionArray.from_storage(kind, convert(array, kind.storage_type, dictionaries, path))
    if is_.is_run_end_encoded(array.type):
        runs = np.searchsorted(array.run_ends.to_numpy(), array.offset + np.arange(len(array)), "right")
        return convert(array.values.take(runs), kind, dictionaries, path)
    if is_.is_dictionary(array.type):
        return convert(array.dictionary, kind, dictionaries, path).take(array.indices)
    if is_.is_dictionary(kind):
        listed = (dictionaries or {}).get(path)
        return _encode(array.cast(kind.value_type), kind, listed)
    if is_.is_null(array.type):
        return nulls(kind, len(array))
    if not kind.num_fields:
        return array.cast(kind)
    return _convert_nested(array, kind, dictionaries, path)


def _encode(array: pa.Array, kind: pa.DataType, listed: list[str] | list[bytes] | None) -> pa.Array:
    """Return the array as a dictionary of the `listed` categories, or of its own values if none are listed."""
    values = pc.unique(array).drop_null() if listed is None else pa.array(listed, kind.value_type)
    indices = pc.index_in(array, values)
    if indices.null_count != array.null_count:
        raise pa.ArrowInvalid("a value is not among the categories that its file declares")
    return pa.DictionaryArray.from_arrays(indices.cast(kind.index_type), values, ordered=kind.ordered)


def _convert_nested(array: pa.Array, kind: pa.DataType, dictionaries: Dictionaries | None, path: FieldPath) -> pa.Array:
    """Convert a struct, list or map child by child. A struct's member that the array lacks becomes null."""

    def child(values: pa.Array, index: int) -> pa.Array:
        return convert(values, types.children(kind)[index].type, dictionaries, (*path, types.step(kind, index)))

    mask = array.is_null() if array.null_count else None
    if is_.is_struct(kind):
        names = {field.name for field in array.type}
        inner = [array.field(field.name) if field.name in names else pa.nulls(len(array)) for field in kind]
        converted = [child(values, index) for index, values in enumerate(inner)]
        return pa.StructArray.from_arrays(converted, fields=list(kind), mask=mask)
    if is_.is_fixed_size_list(kind):
        return pa.FixedSizeListArray.from_arrays(child(unnest(array)[1], 0), type=kind, mask=mask)
    offsets, values = unnest(array)
    if mask is not None and is_.is_fixed_size_list(array.type):
        offsets, values = np.append(0, array.value_lengths().fill_null(0).to_numpy().cumsum()), array.flatten()
    if is_.is_map(kind):
        return _lists_of(kind, offsets, [child(values.field(0), 0), child(values.field(1), 1)], mask)
    return _lists_of(kind, offsets, [child(values, 0)], mask)


def _lists_of(kind: pa.DataType, offsets: Ints, children: list[pa.Array], mask: pa.Array | None) -> pa.Array:
    """Assemble a list, list view or map from `children`: the elements, or the keys and items. `mask` marks nulls."""
    large = is_.is_large_list(kind) or is_.is_large_list_view(kind)
    bounds = pa.array(offsets).cast(pa.int64() if large else pa.int32())
    if is_.is_map(kind):
        return pa.MapArray.from_arrays(bounds, *children, type=kind, mask=mask)
    if types.is_jagged(kind):
        return (pa.LargeListArray if large else pa.ListArray).from_arrays(bounds, *children, type=kind, mask=mask)
    view = pa.LargeListViewArray if large else pa.ListViewArray
    return view.from_arrays(bounds[:-1], pc.subtract(bounds[1:], bounds[:-1]), *children, type=kind, mask=mask)


def conform(table: pa.Table, schema: pa.Schema, dictionaries: Dictionaries | None = None) -> pa.Table:
    """Return the table with the schema's columns, found by name and converted. One that it lacks is null."""
    if table.schema.equals(schema, check_metadata=True):
        return table
    present, columns = set(table.column_names), []
    for field in schema:
        column = table[field.name] if field.name in present else pa.chunked_array([pa.nulls(len(table))])
        if column.type != field.type:
            chunks = [convert(chunk, field.type, dictionaries, (field.name,)) for chunk in column.chunks]
            column = pa.chunked_array(chunks, field.type)
        columns.append(column)
    return pa.Table.from_arrays(columns, schema=schema)
