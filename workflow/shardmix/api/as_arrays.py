"""The result of `load(as_numpy=True)`.

`join` and `stack` read npy files straight into one array, with no copy in between. All other formats are read as a
table, of which `columns_of` and `from_columns` make the array.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from shardmix.columns import types
from shardmix.columns.convert import as_tensors, unstack
from shardmix.columns.widen import ConflictError, widen
from shardmix.errors import InputError, listing
from shardmix.formats.arrays import base, npy, numpy_values
from shardmix.model.sources import Source, Span
from shardmix.storage import files, retries

_BUFFER_BYTES = 512  # enough for most headers; values are read straight into their array
# Arrow has no complex numbers, so the readers give them as structs with these fields.
_COMPLEX: dict[object, DTypeLike] = {
    (("real", pa.float32()), ("imag", pa.float32())): np.complex64,
    (("real", pa.float64()), ("imag", pa.float64())): np.complex128,
}


def header_of(source: Source) -> npy.Header:
    """The header of an npy file, which is a bad file if it lacks the axis to join along."""
    with files.open(source.path, _BUFFER_BYTES) as file:
        header = npy.read_header(file, source.size)
    if not base.is_stacked(source):
        base.axis_of(source, header.shape)
    return header


def lengths(sources: Sequence[Source], headers: Sequence[npy.Header], axis: int) -> list[int]:
    """Each file's length along `axis`. All other axes must agree."""
    first = headers[0].shape
    axis %= len(first)
    others = first[:axis], first[axis + 1 :]
    shapes = [header.shape for header in headers]
    for shape in dict.fromkeys(shapes):
        if len(shape) != len(first) or (shape[:axis], shape[axis + 1 :]) != others:
            raise InputError(
                f"{sources[0].path} has the shape {first} and {sources[shapes.index(shape)].path} has {shape}, "
                f"so they do not join along axis {axis}."
            )
    return [shape[axis] for shape in shapes]


def _common(dtypes: set[np.dtype[Any]]) -> np.dtype[Any]:
    """The dtype that holds the values of all these without loss, in the machine's byte order."""
    try:
        common = np.result_type(*dtypes).newbyteorder("=")
        for scalars in zip(*map(numpy_values.scalar_dtypes, dtypes), strict=True):
            _check_lossless({scalar.newbyteorder("=") for scalar in scalars})
        return common
    except (ConflictError, TypeError, pa.ArrowException):
        raise InputError(
            f"No dtype holds all of {sorted(map(str, dtypes))} without loss. Choose one with dtype=."
        ) from None


def _check_lossless(dtypes: set[np.dtype[Any]]) -> None:
    """Raise for what NumPy would join at a loss: int64 with floats, numbers with text, or durations with dates."""
    kinds = {dtype.kind for dtype in dtypes}
    if len(dtypes) > 1 and kinds & set("iuf"):
        reals = [np.finfo(dtype).dtype if dtype.kind == "c" else dtype for dtype in dtypes]
        widen([pa.field("", pa.from_numpy_dtype(dtype)) for dtype in reals], "strict")
    elif len(kinds) > 1 and kinds != {"S", "U"}:
        raise TypeError


def _assign(target: NDArray[Any], values: NDArray[Any], source: Source) -> None:
    """NumPy would match fields by their places, and let times overflow in a finer unit."""
    if values.dtype.names and set(values.dtype.names) == set(target.dtype.names or ()):
        for name in values.dtype.names:
            _assign(target[name], values[name], source)
        return
    target[...] = values
    is_finer = target.dtype.kind == values.dtype.kind in "mM" and np.can_cast(values.dtype, target.dtype)
    if is_finer and not np.array_equal(target.astype(values.dtype), values, equal_nan=True):
        raise InputError(f"{source.path} has times that {target.dtype} cannot hold. Choose a coarser unit with dtype=.")


def _copy(source: Source, header: npy.Header, axis: int, start: int, target: NDArray[Any]) -> None:
    """Fill `target` with the file's values from position `start` along `axis` on."""
    with files.open(source.path, _BUFFER_BYTES) as file:
        if axis == 0 and not header.fortran and header.dtype == target.dtype and target.size:
            npy.fill(file, header.offset + start * target[:1].nbytes, target)
        else:
            _assign(target, npy.take(file, header, axis, start, start + target.shape[axis]), source)
    if source.remote:
        source.check_unchanged()


def join(
    headers: Sequence[npy.Header],
    share: Mapping[int, Span],
    axis: int,
    dtype: DTypeLike | None,
    notes: list[str],
) -> NDArray[Any]:
    """Read the `share` of these npy files into one array, joined along `axis`.

    `headers` are those of all sources, so that every rank comes to the same dtype if none is given. `share` has its
    spans by the indexes of their headers. Warnings are added to `notes`.
    """
    shape = list(headers[0].shape)
    axis %= len(shape)
    shape[axis] = sum(span.stop - span.start for span in share.values())
    result = np.empty(shape, _common({header.dtype for header in headers}) if dtype is None else dtype)
    filled = 0
    for index, span in share.items():
        source, header, length = span.source, headers[index], span.stop - span.start
        target = result[(slice(None),) * axis + (slice(filled, filled + length),)]
        retries.call(source.path, partial(_copy, source, header, axis, span.start, target))
        notes += npy.surplus_warnings(source, header)
        filled += length
    return result


def check_one_shape(sources: Sequence[Source], headers: Sequence[npy.Header]) -> None:
    """Refuse files that cannot be stacked."""
    first = headers[0].shape
    if others := [
        f"{sources[index].path} has {each.shape}" for index, each in enumerate(headers) if each.shape != first
    ]:
        raise InputError(f"stack=True needs arrays of one shape. {sources[0].path} has {first}, but:{listing(others)}")


def _check_axis(axis: int, dimensions: int) -> None:
    if not -dimensions <= axis < dimensions:
        raise InputError(f"axis is {axis}, but the array has {dimensions} dimension(s).")


def _copy_whole(source: Source, header: npy.Header, target: NDArray[Any]) -> None:
    with files.open(source.path, _BUFFER_BYTES) as file:
        if target.flags.c_contiguous and not header.fortran and header.dtype == target.dtype and target.nbytes:
            npy.fill(file, header.offset, target)
        else:
            _assign(target, npy.whole(file, header), source)
    if source.remote:
        source.check_unchanged()


def stack(
    headers: Sequence[npy.Header],
    share: Mapping[int, Span],
    axis: int,
    dtype: DTypeLike | None,
    notes: list[str],
) -> NDArray[Any]:
    """Do what `join` does, but make each file one sample along the new axis `axis`, as `np.stack` does."""
    shape = list(headers[0].shape)
    _check_axis(axis, len(shape) + 1)
    shape.insert(axis % (len(shape) + 1), len(share))
    result = np.empty(shape, _common({header.dtype for header in headers}) if dtype is None else dtype)
    samples = np.moveaxis(result, axis, 0)
    for place, (index, span) in enumerate(share.items()):
        source, header = span.source, headers[index]
        retries.call(source.path, partial(_copy_whole, source, header, samples[place, ...]))
        notes += npy.surplus_warnings(source, header)
    return result


def _array(name: str, column: pa.ChunkedArray) -> NDArray[Any]:
    """A column as an array, with a further axis for each level of lists. The lists must have equal lengths."""
    values, shape = unstack(column.combine_chunks())
    if kind := _COMPLEX.get(tuple((part.name, part.type) for part in types.children(values.type))):
        numbers = np.empty(len(values), kind)
        numbers.real, numbers.imag = (part.to_numpy(zero_copy_only=False) for part in values.flatten())
        return numbers.reshape(shape)
    if types.children(values.type):
        raise InputError(
            f"'{name}' is {column.type}, which has no fixed shape. Leave it out with columns=, or omit as_numpy."
        )
    if pa.types.is_integer(values.type) and values.null_count:
        try:
            values = values.cast(pa.float64())  # nulls become NaN, and the cast fails where it would round
        except pa.ArrowInvalid:
            raise InputError(
                f"'{name}' has both nulls and integers too large for a float, and no array holds both. "
                "Leave it out with columns=, or omit as_numpy."
            ) from None
    result: NDArray[Any] = values.to_numpy(zero_copy_only=False, writable=True).reshape(shape)
    return result


def columns_of(table: pa.Table, schema: pa.Schema) -> dict[str, NDArray[Any]]:
    """An array for each column. `schema` has the sources' own types, of which the table has only the storage."""
    columns = {name: _array(name, table[name]) for name in table.column_names}
    for field in schema:
        if isinstance(field.type, pa.FixedShapeTensorType):
            columns[field.name] = as_tensors(columns[field.name], field.type)
    return columns


def fields_of(array: NDArray[Any], axis: int) -> dict[str, NDArray[Any]]:
    """The columns of what `join` or `stack` gave, under the names that a frame has for them."""
    rows = np.moveaxis(array, axis, 0)
    return {name: rows[name] for name in rows.dtype.names} if rows.dtype.names else {"data": rows}


def from_columns(columns: Mapping[str, NDArray[Any]], axis: int, dtype: DTypeLike | None) -> NDArray[Any]:
    """Make one array of these columns.

    A single column keeps its shape. Scalar columns become a matrix if they have one type or a `dtype` is given. Any
    others become an array of records.
    """
    found = list(columns.values())
    if len(found) == 1:
        _check_axis(axis, found[0].ndim)
        return np.moveaxis(found[0], 0, axis).astype(found[0].dtype if dtype is None else dtype, copy=False)
    if all(array.ndim == 1 for array in found) and (dtype is not None or len({array.dtype for array in found}) == 1):
        return np.stack(found, axis=1, dtype=dtype, casting="unsafe")
    return records(converted(columns, dtype))


def converted(columns: Mapping[str, NDArray[Any]], dtype: DTypeLike | None) -> dict[str, NDArray[Any]]:
    return {name: array if dtype is None else array.astype(dtype, copy=False) for name, array in columns.items()}


def records(columns: Mapping[str, NDArray[Any]], align: bool = False) -> NDArray[Any]:
    """An array with a field for each column. `align` pads the records, without which torch cannot view a field."""
    fields = [(name, array.dtype, array.shape[1:]) for name, array in columns.items()]
    result = np.zeros(len(next(iter(columns.values()))), np.dtype(fields, align=align))
    for name, array in columns.items():
        result[name] = array
    return result
