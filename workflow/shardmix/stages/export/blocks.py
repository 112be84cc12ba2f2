"""Turning batches of a shard's rows into the records of one dataset, and counting what those hold."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmix.columns import types
from shardmix.columns.statistics import Moments
from shardmix.errors import InputError
from shardmix.model.exports import VALID, DatasetCounts, ExportDataset, ExportField
from shardmix.plan.keyed import Ints

Mask = NDArray[np.bool_]

_PADDING = {"f": np.nan, "i": -1, "u": 0, "b": False}  # by NumPy's kind of type
_LOWEST_ENTRY_LABEL = -2  # salt's loss passes over the entries of a collection whose label is -1 or -2.


def record_type(dataset: ExportDataset) -> np.dtype[Any]:
    fields = [(field.name, np.dtype(field.type).newbyteorder("<")) for field in dataset.fields]
    return np.dtype([*fields, (VALID, np.bool_)] if dataset.length else fields)


def row_bytes(dataset: ExportDataset) -> int:
    return record_type(dataset).itemsize * (dataset.length or 1)


class _Values(NamedTuple):
    """A field's values in a batch, with the lists of all rows end to end."""

    flat: pa.Array
    lengths: Ints  # of each row's list, or 1 where it has a single value
    null_lists: int


def _values(batch: pa.RecordBatch, field: ExportField) -> _Values:
    array, members = batch[field.column], iter(field.members)
    lengths, null_lists = np.ones(len(batch), np.int64), 0
    while True:
        if types.is_extension(array.type):
            array = array.storage
        elif pa.types.is_struct(array.type):
            array = pc.struct_field(array, [array.type.get_field_index(next(members))])
        elif types.is_list(array.type):
            lengths, null_lists = pc.list_value_length(array).fill_null(0).to_numpy(), array.null_count
            array = array.flatten()
        else:
            return _Values(array, lengths, null_lists)


class Blocks:
    """Makes the blocks of one dataset in one file, and adds up their `counts`."""

    def __init__(self, dataset: ExportDataset) -> None:
        self._dataset, self._length = dataset, dataset.length or 1
        record = record_type(dataset)
        self._padding = np.array(tuple(_PADDING[record[name].kind] for name in record.names or ()), record)
        self._entries = self._cut = 0
        self._moments = {field.name: Moments() for field in dataset.fields if not field.classes}
        self._classes = {field.name: np.zeros(len(field.classes), int) for field in dataset.fields if field.classes}
        self._nulls: Counter[str] = Counter()

    def counts(self) -> DatasetCounts:
        statistics = {name: moments.summary() for name, moments in self._moments.items()}
        classes = {name: counts.tolist() for name, counts in self._classes.items()}
        return DatasetCounts(self._entries, self._cut, statistics, classes, dict(+self._nulls))

    def of(self, batch: pa.RecordBatch) -> NDArray[np.void]:
        """The records of these rows, in the dataset's shape."""
        dataset = self._dataset
        values = {field.name: _values(batch, field) for field in dataset.stored_fields}
        lengths = self._common_lengths(values)
        # `kept` chooses among the values that lie end to end, and `filled` the records that those go into.
        kept = _first_of_each(lengths, self._length)
        is_full = lengths.min() >= self._length
        filled = slice(None) if is_full else (np.arange(self._length) < lengths[:, None]).ravel()
        all_valid = self._valid(values[VALID].flat) if dataset.valid else np.ones(lengths.sum(), np.bool_)
        valid = all_valid[kept]
        self._entries += int(valid.sum())
        self._cut += int(all_valid.sum() - valid.sum())

        block = np.empty(len(batch) * self._length, self._padding.dtype)
        if not is_full:
            block.view(f"V{block.itemsize}")[:] = self._padding.view(f"V{block.itemsize}")  # faster than by field
        if dataset.length:
            block[VALID][filled] = valid
        for field in dataset.fields:
            numbers = self._without_nulls(field, values[field.name], kept, valid)
            self._count(field, numbers, valid)
            block[field.name][filled] = numbers
        return block.reshape(len(batch), dataset.length) if dataset.length else block

    def _refusal(self, problem: str) -> InputError:
        return InputError(f"export.hdf5.datasets.{self._dataset.name}: {problem}")

    def _common_lengths(self, values: dict[str, _Values]) -> Ints:
        first, *others = self._dataset.stored_fields
        lengths = values[first.name].lengths
        for field in others:
            if not np.array_equal(values[field.name].lengths, lengths):
                is_foreign = field.name == VALID and field not in self._dataset.fields
                drop = f" If a derived list has no padding, drop '{field.origin}' with exclude_columns." * is_foreign
                raise self._refusal(
                    f"'{first.origin}' and '{field.origin}' have lists of different lengths in one row. Give each "
                    f"collection a dataset of its own, or leave such rows out with where.{drop}"
                )
        return lengths

    def _valid(self, flat: pa.Array) -> Mask:
        if flat.null_count:
            raise self._refusal(f"its '{VALID}' has nulls. Leave those rows out with where.")
        valid: Mask = flat.to_numpy(zero_copy_only=False)
        return valid

    def _without_nulls(self, field: ExportField, values: _Values, kept: Mask | slice, valid: Mask) -> NDArray[Any]:
        """The values to write, with padding for nulls. A null in a valid entry is refused unless it can become NaN."""
        flat, is_float = values.flat, pa.types.is_floating(values.flat.type)
        self._nulls[field.name] += values.null_lists
        if flat.null_count:
            nulls = int((flat.is_null().to_numpy(zero_copy_only=False)[kept] & valid).sum())
            if nulls and not is_float:
                raise self._refusal(
                    f"'{field.origin}' has nulls, which HDF5 cannot hold as {field.type}. Leave those rows out with "
                    "where, or export a derived column that has a value there, as coalesce gives."
                )
            self._nulls[field.name] += nulls
            if not is_float:
                flat = flat.fill_null(_PADDING[np.dtype(flat.type.to_pandas_dtype()).kind])
        numbers: NDArray[Any] = flat.to_numpy(zero_copy_only=False)[kept]
        return numbers

    def _count(self, field: ExportField, numbers: NDArray[Any], valid: Mask) -> None:
        counted = numbers[valid]
        if not field.classes:
            # NumPy is slow with float16, and booleans are counted as 0 and 1.
            self._moments[field.name].add(counted.astype(np.float32) if counted.itemsize <= 2 else counted)
            return
        lowest, classes = _LOWEST_ENTRY_LABEL if self._dataset.length else 0, len(field.classes)
        wrong = (valid & ((numbers < lowest) | (numbers >= classes))) | (numbers.astype(np.int32) != numbers)
        if wrong.any():
            raise InputError(
                f"export.hdf5.labels: '{field.origin}' has the value {numbers[wrong][0]}, and its names stand for 0 "
                f"to {classes - 1}. Name every class, derive a label that counts from 0, or leave those rows out "
                "with where."
            )
        self._classes[field.name] += np.bincount(counted[counted >= 0].astype(int), minlength=classes)


def _first_of_each(lengths: Ints, most: int) -> Mask | slice:
    """Chooses the first `most` entries of each of the lists, which lie end to end."""
    if lengths.max() <= most:
        return slice(None)
    taken = np.minimum(lengths, most)
    return np.repeat(np.tile([True, False], len(lengths)), np.column_stack([taken, lengths - taken]).ravel())
