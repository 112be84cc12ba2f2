"""What the formats that hold NumPy arrays have in common."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmix.errors import BadFileError, InputError, first_line
from shardmix.formats import CHUNK_BYTES, Room
from shardmix.model import Footer, Source


@dataclass
class Array:
    """An array in a file. `take` reads [start, stop) along the axis that is joined, and puts that axis first."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    take: Callable[[int, int], NDArray[Any]]
    stored: int  # bytes on disk
    seekable: bool = True


Opener = Callable[[Source], AbstractContextManager[Mapping[str, Array]]]  # all that a format must supply


def axis_of(source: Source, shape: tuple[int, ...]) -> int:
    axis = int(source.options.get("axis", 0))
    if not -len(shape) <= axis < len(shape):
        raise BadFileError(f"holds an array of shape {shape}, which has no axis {axis}")
    return axis % len(shape)


def to_arrow(values: NDArray[Any]) -> pa.Array:
    """Native values, with all axes after the first as lists of fixed size."""
    flat = np.ascontiguousarray(values).reshape(-1)
    declared: Any = dict(flat.dtype.metadata or {}).get("vlen")  # h5py's mark for strings and ragged arrays
    if flat.dtype.names or flat.dtype.kind == "c":
        parts = {name: flat[name] for name in flat.dtype.names or ()} or {"real": flat.real, "imag": flat.imag}
        inner = [to_arrow(part) for part in parts.values()]
        fields = [
            pa.field(name, array.type, _may_be_null(array.type)) for name, array in zip(parts, inner, strict=True)
        ]
        array = pa.StructArray.from_arrays(inner, fields=fields)
    elif flat.dtype.kind == "O":
        kinds = {str: pa.string(), bytes: pa.binary()}
        array = pa.array(flat, kinds.get(declared) or pa.list_(pa.from_numpy_dtype(declared)))
    else:
        array = pa.array(flat.astype(flat.dtype.newbyteorder("="), copy=False))
    for axis in range(values.ndim - 1, 0, -1):
        kind = pa.list_(pa.field("item", array.type, _may_be_null(array.type)), values.shape[axis])
        array = pa.FixedSizeListArray.from_arrays(array, type=kind)
    return array


def _may_be_null(kind: pa.DataType) -> bool:
    return bool(pa.types.is_temporal(kind))  # NaT


def _columns(arrays: Mapping[str, Array]) -> dict[str, tuple[str, str | None]]:
    """Each column's array, and its field if that is structured. Among several, fields get their array's name."""
    several = sum(bool(array.dtype.names) for array in arrays.values()) > 1
    pairs = [
        (f"{name}_{part}" if part and (several or part in arrays) else part or name, (name, part))
        for name, array in arrays.items()
        for part in array.dtype.names or [None]
    ]
    if len(dict(pairs)) < len(pairs):
        raise BadFileError("has arrays whose columns get the same name: choose some with read.dataset")
    return dict(pairs)


def _table(arrays: Mapping[str, Array], names: Sequence[str], start: int, stop: int) -> pa.Table:
    columns = _columns(arrays)
    taken = {name: arrays[name].take(start, stop) for name in {columns[column][0] for column in names}}
    converted = [to_arrow(taken[name][part] if part else taken[name]) for name, part in map(columns.__getitem__, names)]
    fields = [
        pa.field(name, array.type, _may_be_null(array.type)) for name, array in zip(names, converted, strict=True)
    ]
    return pa.Table.from_arrays(converted, schema=pa.schema(fields))


def describe(opener: Opener, source: Source) -> Footer:
    with opener(source) as arrays:
        return _footer(source, arrays)


def _footer(source: Source, arrays: Mapping[str, Array]) -> Footer:
    lengths = {array.shape[axis_of(source, array.shape)] for array in arrays.values()}
    if len(lengths) != 1:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items()) or "none"
        raise InputError(f"{source.path} needs arrays of one length, and has: {shapes}. Choose with read.dataset.")
    rows, columns = lengths.pop(), _columns(arrays)
    try:
        ragged = any(array.dtype.hasobject for array in arrays.values())
        sample = _table(arrays, list(columns), 0, min(rows, 16 * ragged))
    except (pa.ArrowException, TypeError) as error:
        raise BadFileError(f"holds values that Parquet cannot store: {first_line(error)}") from None
    memory, disk = [], []
    for column, (name, part) in columns.items():
        array = arrays[name]
        share = array.dtype[part].itemsize / array.dtype.itemsize if part else 1
        nominal = int(np.prod(array.shape)) * array.dtype.itemsize * share
        memory.append(int(max(nominal, sample[column].nbytes * rows / max(1, len(sample)))))
        disk.append(memory[-1] if array.dtype.hasobject else int(array.stored * share))
    return even_footer(sample.schema, rows, memory, disk, all(array.seekable for array in arrays.values()))


def even_footer(schema: pa.Schema, rows: int, memory: list[int], disk: list[int], seekable: bool = True) -> Footer:
    """For a file that can be read from any row on, or else only from its start."""
    step = max(1, CHUNK_BYTES * rows // max(1, sum(memory)) if seekable else rows)
    chunks = [min(step, rows - start) for start in range(0, rows, step)]
    return Footer(schema, chunks, chunks, memory, disk)


def steps(source: Source, start: int, stop: int, room: Room) -> Iterator[tuple[int, int]]:
    size = CHUNK_BYTES if room(3 * CHUNK_BYTES) else CHUNK_BYTES // 4
    step = max(1, size * source.footer.rows // max(1, sum(source.footer.memory)))
    return ((first, min(first + step, stop)) for first in range(start, stop, step))


def read(
    opener: Opener, source: Source, columns: Sequence[str], start: int, stop: int, room: Room
) -> Iterator[list[pa.Table]]:
    with opener(source) as arrays:
        yield from ([_table(arrays, columns, low, high)] for low, high in steps(source, start, stop, room))


def chosen(source: Source, names: Sequence[str]) -> list[str]:
    """The arrays that `read.dataset` names, itself or as their folder. By default all."""
    found = []
    for wanted in source.options.get("dataset", [""]):
        prefix = wanted.strip("/")
        if not (own := [name for name in names if not prefix or f"{name}/".startswith(f"{prefix}/")]) and prefix:
            raise InputError(f"read.dataset: {source.path} has no '{wanted}'. It has: {', '.join(names[:30])}.")
        found += own
    return found
