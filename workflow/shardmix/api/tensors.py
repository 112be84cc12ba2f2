"""Turning a table's columns into arrays that can become tensors. `shardmix.torch` does this for every batch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmix.columns import types
from shardmix.columns.convert import as_tensors, unstack
from shardmix.errors import InputError


def _is_dense(kind: pa.DataType) -> bool:
    """Whether every row of this type is a number, a boolean, or a block of them with a fixed shape."""
    kind = types.storage(kind)
    if pa.types.is_fixed_size_list(kind):
        return _is_dense(kind.value_type)
    return bool(types.is_number(kind) or kind == pa.bool_())


def _dense(name: str, array: pa.Array) -> NDArray[Any]:
    """Return the values of a dense column, with its rows on the first axis. They may share its memory."""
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


@dataclass(frozen=True)
class _Padding:
    """Where the values of lists go in a block with one row for each list. Longer lists are cut."""

    mask: NDArray[np.bool_]  # has the shape of the block, and is true where there is a value
    kept: NDArray[np.bool_] | None  # which of the lists' values fit, or None if all do

    @classmethod
    def of(cls, lengths: NDArray[np.integer[Any]], width: int) -> "_Padding":
        mask = np.arange(width) < lengths[:, None]
        if lengths.max() <= width:
            return cls(mask, None)
        list_starts = np.repeat(lengths.cumsum() - lengths, lengths)
        return cls(mask, np.arange(lengths.sum()) - list_starts < width)

    def pad(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return the block for the `values` of all lists, with zeros after the end of each list."""
        padded = np.zeros((*self.mask.shape, *values.shape[1:]), values.dtype)
        padded[self.mask] = values if self.kept is None else values[self.kept]
        return padded


@dataclass(frozen=True)
class _Wrapping:
    """The same where each list is repeated until its row is full, as weaver's `pad_mode: wrap` does."""

    mask: NDArray[np.bool_]
    sources: NDArray[np.intp]  # for each place in the block, that of its value among the lists' values
    empty: NDArray[np.bool_]  # the rows that have nothing to repeat, and get zeros

    @classmethod
    def of(cls, lengths: NDArray[np.integer[Any]], width: int) -> "_Wrapping":
        starts = (lengths.cumsum() - lengths) * (lengths > 0)
        sources = starts[:, None] + np.arange(width) % lengths.clip(1)[:, None]
        return cls(np.arange(width) < lengths[:, None], sources, lengths == 0)

    def pad(self, values: NDArray[Any]) -> NDArray[Any]:
        if not len(values):
            return np.zeros((*self.mask.shape, *values.shape[1:]), values.dtype)
        padded = values.take(self.sources, axis=0)
        padded[self.empty] = 0
        return padded


def batch_of(table: pa.Table, pad_to: int | Mapping[str, int] | None, wraps: bool = False) -> dict[str, Any]:
    """Return each column as a NumPy array, or as a Python list if it cannot be a tensor.

    A jagged column is padded with zeros or cut to `pad_to`, which is one width or a width for each column. Without one
    it is padded to its longest list. If it `wraps`, a list's own values take the place of the zeros. `NAME_mask` says
    which of its values are real.
    """
    batch: dict[str, Any] = {}
    paddings: dict[tuple[bytes, int], _Padding | _Wrapping] = {}  # columns whose lists have the same lengths share one
    for name, column in zip(table.column_names, table.columns, strict=True):
        array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        if _is_dense(array.type):
            batch[name] = _dense(name, array).copy()
        elif types.is_jagged(array.type) and _is_dense(array.type.value_type):
            if f"{name}_mask" in table.column_names:
                raise InputError(
                    f"The column '{name}_mask' has the name that the mask of '{name}' gets. Leave one of them out with "
                    "columns=, or rename it in the config."
                )
            lengths = np.diff(array.offsets.to_numpy())
            width = (pad_to.get(name) if isinstance(pad_to, Mapping) else pad_to) or int(lengths.max())
            if (key := (lengths.tobytes(), width)) not in paddings:
                paddings[key] = (_Wrapping if wraps else _Padding).of(lengths, width)
            batch[name] = paddings[key].pad(_dense(name, array.flatten()))
            batch[f"{name}_mask"] = paddings[key].mask
        else:
            batch[name] = array.to_pylist()
    return batch
