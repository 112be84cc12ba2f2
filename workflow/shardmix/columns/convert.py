"""Changing an array's type without changing a value."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from shardmix.columns import types
from shardmix.columns.types import FieldPath
from shardmix.plan.keyed import Ints

Dictionaries = Mapping[FieldPath, list[str] | list[bytes]]


def nulls(kind: pa.DataType, count: int, masked: bool = True) -> pa.Array:
    """Nulls, under which required children hold blanks, since Parquet's writer rejects nulls there."""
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
    """The offsets from 0 and the values of any kind of list or map."""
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
    """The values within lists of fixed size, and the shape that they have as a tensor."""
    shape = [len(array)]
    while is_.is_fixed_size_list(array.type) and not array.null_count:
        shape.append(array.type.list_size)
        array = array.flatten()
    return array, shape


def as_tensors(flat: np.ndarray, kind: pa.FixedShapeTensorType) -> np.ndarray:
    """Rows of stored values in the shape, and with the order of axes, that their tensor type gives them."""
    axes = kind.permutation or range(len(kind.shape))
    return flat.reshape(len(flat), *kind.shape).transpose(0, *(axis + 1 for axis in axes))


def dictionaries(array: pa.Array, path: FieldPath) -> Iterator[tuple[FieldPath, pa.Array]]:
    """The dictionaries within an array, at any depth."""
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
    """Convert to `kind`. A dictionary gets the values listed for its path, or else the ones that occur."""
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
    values = pc.unique(array).drop_null() if listed is None else pa.array(listed, kind.value_type)
    indices = pc.index_in(array, values)
    if indices.null_count != array.null_count:
        raise pa.ArrowInvalid("a value is not among the categories that its file declares")
    return pa.DictionaryArray.from_arrays(indices.cast(kind.index_type), values, ordered=kind.ordered)


def _convert_nested(array: pa.Array, kind: pa.DataType, dictionaries: Dictionaries | None, path: FieldPath) -> pa.Array:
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
    large = is_.is_large_list(kind) or is_.is_large_list_view(kind)
    marks = pa.array(offsets).cast(pa.int64() if large else pa.int32())
    if is_.is_map(kind):
        keys, items = child(values.field(0), 0), child(values.field(1), 1)
        return pa.MapArray.from_arrays(marks, keys, items, type=kind, mask=mask)
    if types.is_jagged(kind):
        return (pa.LargeListArray if large else pa.ListArray).from_arrays(marks, child(values, 0), type=kind, mask=mask)
    view = pa.LargeListViewArray if large else pa.ListViewArray
    return view.from_arrays(marks[:-1], pc.subtract(marks[1:], marks[:-1]), child(values, 0), type=kind, mask=mask)


def conform(table: pa.Table, schema: pa.Schema, dictionaries: Dictionaries | None = None) -> pa.Table:
    """The schema's columns, found by name and converted. One that is absent is null."""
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
