"""From a table's columns to arrays that can become tensors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmix.columns import types
from shardmix.columns.convert import as_tensors, unstack
from shardmix.errors import InputError


def _is_dense(kind: pa.DataType) -> bool:
    kind = types.storage(kind)
    return (
        _is_dense(kind.value_type) if pa.types.is_fixed_size_list(kind) else types.is_number(kind) or kind == pa.bool_()
    )


def _dense(name: str, array: pa.Array) -> NDArray[Any]:
    if isinstance(array.type, pa.FixedShapeTensorType):
        return as_tensors(_dense(name, array.storage), array.type)
    if types.is_extension(array.type):
        return _dense(name, array.storage).reshape(len(array), -1)
    array, shape = unstack(array)
    if array.null_count and not pa.types.is_floating(array.type):
        raise InputError(
            f"'{name}' has nulls, which a tensor cannot hold. Fill them with derive, or leave it out with columns=."
        )
    result: NDArray[Any] = array.to_numpy(zero_copy_only=False).reshape(shape)
    return result


def batch_of(table: pa.Table, pad_to: int | Mapping[str, int] | None) -> dict[str, Any]:
    """Jagged columns are padded with zeros and get a `_mask`. What cannot be a tensor stays a Python list."""
    batch: dict[str, Any] = {}
    masks: dict[tuple[bytes, int], tuple[NDArray[np.bool_], NDArray[np.intp], NDArray[np.bool_] | None]] = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        if _is_dense(array.type):
            batch[name] = _dense(name, array).copy()
        elif types.is_jagged(array.type) and _is_dense(array.type.value_type):
            lengths = np.diff(array.offsets.to_numpy())
            width = (pad_to.get(name) if isinstance(pad_to, Mapping) else pad_to) or int(lengths.max())
            if (key := (lengths.tobytes(), width)) not in masks:  # the columns of one collection share all this
                mask = np.arange(width) < lengths[:, None]
                kept = np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths) < width
                masks[key] = mask, np.flatnonzero(mask), None if kept.all() else kept
            mask, places, cut = masks[key]
            values = _dense(name, array.flatten())
            padded = np.zeros((mask.size, *values.shape[1:]), values.dtype)
            padded[places] = values if cut is None else values[cut]
            batch[name], batch[f"{name}_mask"] = padded.reshape(*mask.shape, *values.shape[1:]), mask
        else:
            batch[name] = array.to_pylist()
    return batch
