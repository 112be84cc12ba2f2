"""Converting NumPy values to Arrow arrays with no value changed, which `pyarrow.array` alone does not promise."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

_ARROW_UNITS = ("s", "ms", "us", "ns")
# For each kind of time, the coarser units that one of Arrow's holds exactly.
_FINER_UNIT = {
    "M": {"Y": "D", "M": "D", "W": "D", "D": "D", "h": "s", "m": "s"},
    "m": {"W": "s", "D": "s", "h": "s", "m": "s"},
}


def to_arrow(values: NDArray[Any]) -> pa.Array:
    """Native values, with all axes after the first as lists of fixed size.

    Raises TypeError for a dtype that Parquet cannot store, and ValueError for such a value.
    """
    array = _flat_to_arrow(np.ascontiguousarray(values).reshape(-1))
    for axis in range(values.ndim - 1, 0, -1):
        item, size = field_of("item", array), values.shape[axis]
        if size:
            array = pa.FixedSizeListArray.from_arrays(array, type=pa.list_(item, size))
        else:  # Arrow crashes on lists with a fixed size of 0
            offsets = np.zeros(np.prod(values.shape[:axis]) + 1, np.int32)
            array = pa.ListArray.from_arrays(offsets, array, type=pa.list_(item))
    return array


def field_of(name: str, array: pa.Array) -> pa.Field:
    """The field for an array that `to_arrow` gave. It is nullable only for times, whose NaT becomes null."""
    return pa.field(name, array.type, nullable=pa.types.is_temporal(array.type))


def scalar_dtypes(dtype: np.dtype[Any]) -> Iterator[np.dtype[Any]]:
    """The dtypes of the single values within fields and subarrays."""
    if dtype.base.names is None:
        yield dtype.base
    for name in dtype.base.names or ():
        yield from scalar_dtypes(dtype.base[name])


def is_altered_by_pyarrow(dtype: np.dtype[Any]) -> bool:
    """Whether `pyarrow.array` may change values of this dtype.

    It ends a string at its first NUL, and ignores the 10 in `datetime64[10ms]`.
    """
    return any(
        np.datetime_data(scalar)[1] != 1 if scalar.kind in "Mm" else scalar.kind in "SU"
        for scalar in scalar_dtypes(dtype)
    )


def _flat_to_arrow(flat: NDArray[Any]) -> pa.Array:
    if flat.dtype.names:
        return _struct({name: flat[name] for name in flat.dtype.names})
    if flat.dtype.kind == "c":
        return _struct({"real": flat.real, "imag": flat.imag})
    if flat.dtype.kind == "O":
        return _ragged(flat)
    if flat.dtype.kind == "V" and flat.itemsize:
        return pa.Array.from_buffers(pa.binary(flat.itemsize), len(flat), [None, pa.py_buffer(flat.tobytes())])
    native = flat.astype(flat.dtype.newbyteorder("="), copy=False)
    if flat.dtype.kind in "SU":
        return _strings(native)
    if flat.dtype.kind in "Mm":
        return _times(native)
    try:
        return pa.array(native)
    except pa.ArrowNotImplementedError:
        raise TypeError(str(flat.dtype)) from None


def _struct(parts: dict[str, NDArray[Any]]) -> pa.Array:
    members = {name: to_arrow(part) for name, part in parts.items()}
    fields = [field_of(name, member) for name, member in members.items()]
    return pa.StructArray.from_arrays(list(members.values()), fields=fields)


def _ragged(flat: NDArray[Any]) -> pa.Array:
    """Convert strings or arrays of varying length. h5py gives them as objects, and notes their type in the dtype."""
    element: Any = dict(flat.dtype.metadata or {}).get("vlen")
    if element is None:
        raise TypeError("references to objects")
    if element is str or element is bytes:
        return pa.array(flat, pa.string() if element is str else pa.binary())
    if not all(scalar.isnative for scalar in scalar_dtypes(element)):
        raise TypeError("big-endian arrays of varying length, whose bytes h5py swaps")
    offsets = np.cumsum([0, *map(len, flat)], dtype=np.int32)
    values = np.concatenate(list(flat)) if offsets[-1] else np.empty(0, element)
    return pa.ListArray.from_arrays(offsets, to_arrow(values.astype(element.base)))


def _strings(flat: NDArray[Any]) -> pa.Array:
    """Convert strings of fixed width. As in NumPy, only the NULs at the end of a value are padding."""
    is_text = flat.dtype.kind == "U"
    characters = np.count_nonzero(flat.view(np.uint32 if is_text else np.uint8))
    has_inner_nul = characters != np.strings.str_len(flat).sum()
    return pa.array(flat.tolist() if has_inner_nul else flat, pa.string() if is_text else pa.binary())


def _times(flat: NDArray[Any]) -> pa.Array:
    """Convert times or durations to a unit of Arrow's that holds them exactly."""
    stored_unit = np.datetime_data(flat.dtype)[0]
    unit = stored_unit if stored_unit in _ARROW_UNITS else _FINER_UNIT[flat.dtype.kind].get(stored_unit)
    if unit is None:
        raise TypeError(str(flat.dtype))
    converted = flat.astype(f"{flat.dtype.kind}8[{unit}]", copy=False)
    overflowed = converted is not flat and not np.array_equal(converted.astype(flat.dtype), flat, equal_nan=True)
    days = converted[~np.isnat(converted)].view(np.int64) if unit == "D" else np.empty(0, np.int64)
    if overflowed or not np.array_equal(days, days.astype(np.int32)):
        raise ValueError(f"a {flat.dtype} lies beyond the times that Parquet can store")
    return pa.array(converted)
