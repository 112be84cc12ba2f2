"""HDF5 datasets, read by range with h5py."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmix.errors import require
from shardmix.formats import arrays
from shardmix.model import Source


def _array(source: Source, dataset: Any) -> arrays.Array:
    axis = arrays.axis_of(source, dataset.shape)

    def rows(start: int, stop: int) -> NDArray[Any]:
        values: NDArray[Any] = dataset[(slice(None),) * axis + (slice(start, stop),)]
        return np.moveaxis(values.astype(dataset.dtype) if dataset.dtype.kind == "O" else values, axis, 0)

    return arrays.Array(dataset.shape, dataset.dtype, rows, dataset.id.get_storage_size())


@contextmanager
def _opened(source: Source) -> Iterator[dict[str, arrays.Array]]:
    h5py = require("h5py", "hdf5")
    with h5py.File(source.path, "r", locking=False) as file:
        names: list[str] = []
        file.visititems(
            lambda name, item: names.append(name) if isinstance(item, h5py.Dataset) and item.shape else None
        )
        names = arrays.chosen(source, names)
        short = [name.rpartition("/")[2] for name in names]
        labels = short if len(set(short)) == len(short) else [name.replace("/", "_") for name in names]
        yield {label: _array(source, file[name]) for label, name in zip(labels, names, strict=True)}


describe = partial(arrays.describe, _opened)
read = partial(arrays.read, _opened)
