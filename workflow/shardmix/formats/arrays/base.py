"""Making a table of the arrays in a file, for npy, npz and HDF5 alike.

One axis of each array, the first unless `read.axis` says otherwise, runs along the rows. Further axes become lists of
fixed size. A plain array is one column, and a structured array has a column for each of its fields.

`load` gives sources two options that no config has. Under `stack`, each whole array is one row. `columns` says which
arrays must have one length.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmix.errors import BadFileError, InputError, first_line
from shardmix.formats import chunks, messages
from shardmix.formats.arrays import numpy_values
from shardmix.formats.protocol import HasRoom, Reader
from shardmix.memory.handover import Handover
from shardmix.model.sources import Footer, Source

_SAMPLE_ROWS = 16  # read to estimate the size of values that vary in length


@dataclass
class Array:
    """An array in an open file. `take(start, stop)` reads those rows, and gives them with the rows' axis first."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    take: Callable[[int, int], NDArray[Any]]
    stored: int  # bytes on disk
    seekable: bool = True  # False if reaching a row means decoding all rows before it
    linked: bool = False  # reached through a link, so it has no say in the names of the other arrays' columns


@dataclass
class Contents:
    """The arrays that are read from a file, by name. The other members go into the file's footer."""

    arrays: dict[str, Array]
    warnings: list[str] = field(default_factory=list)
    revision: int = 0


class _Origin(NamedTuple):
    """Where a column comes from."""

    array: str
    field: str | None  # set if the array is structured


class ArrayReader(Reader):
    """The reader of a format that holds arrays. A subclass supplies only `open`."""

    @abstractmethod
    def open(self, source: Source) -> AbstractContextManager[Contents]:
        """Open the file and find its arrays, whose `take` works until the context ends."""

    def describe(self, source: Source) -> Footer:
        with self.open(source) as contents:
            footer = _footer(source, contents.arrays)
        # An earlier release left these values to pyarrow, so what it cached of them must not be used.
        has_altered = any(numpy_values.is_altered_by_pyarrow(array.dtype) for array in contents.arrays.values())
        return replace(footer, revision=max(contents.revision, int(has_altered)), warnings=tuple(contents.warnings))

    def read(
        self, source: Source, columns: Sequence[str], start: int, stop: int, room: HasRoom
    ) -> Iterator[Handover[pa.Table]]:
        try:
            with self.open(source) as contents:
                origins = _columns(contents.arrays)
                wanted = {name: origins[name] for name in columns}
                for low, high in chunks.steps(source, start, stop, room):
                    yield Handover([_table(contents.arrays, wanted, low, high)])
        except BadFileError as error:  # It is too late to skip the file, and the caller names it for an OSError.
            raise OSError(f"it {error}") from None


def axis_of(source: Source, shape: tuple[int, ...]) -> int:
    """The axis that runs along the rows in an array of this shape, counted from 0."""
    axis = int(source.options.get("axis", 0))
    if not -len(shape) <= axis < len(shape):
        raise BadFileError(f"holds an array of shape {shape}, which has no axis {axis}")
    return axis % len(shape)


def is_stacked(source: Source) -> bool:
    return bool(source.options.get("stack"))


def as_one_row(shape: tuple[int, ...], dtype: np.dtype[Any], read: Callable[[], NDArray[Any]], stored: int) -> Array:
    """An array with a single row, which holds all that `read` gives."""

    def rows(start: int, stop: int) -> NDArray[Any]:
        return read()[np.newaxis] if start < stop and 0 not in shape else np.empty((stop - start, *shape), dtype)

    return Array((1, *shape), dtype, rows, stored)


def length_of(source: Source, shape: tuple[int, ...]) -> int | None:
    """The number of rows of an array of this shape, or None if it lacks their axis."""
    axis = int(source.options.get("axis", 0))
    return shape[axis] if -len(shape) <= axis < len(shape) else None


def _selected(source: Source, arrays: Mapping[str, Array]) -> dict[str, _Origin]:
    """The file's columns. If its arrays differ in length, those are only the ones that `load` asks for."""
    columns = _columns(arrays)
    if len({length_of(source, array.shape) for array in arrays.values()}) == 1:
        return columns
    asked: set[str] = set()
    for pattern in source.options.get("columns", ()):
        asked.update([pattern] if pattern in columns else (name for name in columns if fnmatchcase(name, pattern)))
    return {name: origin for name, origin in columns.items() if name in asked} or columns


def _columns(arrays: Mapping[str, Array]) -> dict[str, _Origin]:
    """The table's columns by name, each with the array and the field that it comes from.

    A field's column is called `array_field` where the file has several structured arrays or an array has the field's
    name, and else just `field`.
    """
    structured = [array for array in arrays.values() if array.dtype.names]
    unlinked = sum(not array.linked for array in structured)
    columns: dict[str, _Origin] = {}
    for name, array in arrays.items():
        several = (len(structured) if array.linked else unlinked) > 1
        for part in array.dtype.names or [None]:
            column = f"{name}_{part}" if part and (several or part in arrays) else part or name
            if column in columns:
                raise BadFileError(
                    f"has the arrays '{columns[column].array}' and '{name}', which both give a column '{column}': "
                    "choose one with read.dataset"
                )
            columns[column] = _Origin(name, part)
    return columns


def _table(arrays: Mapping[str, Array], columns: Mapping[str, _Origin], start: int, stop: int) -> pa.Table:
    """Rows [start, stop) of these columns. Each array is read once, however many columns it gives."""
    taken = {name: arrays[name].take(start, stop) for name in {origin.array for origin in columns.values()}}
    converted, refused = {}, []
    for column, (name, part) in columns.items():
        try:
            converted[column] = numpy_values.to_arrow(taken[name][part] if part else taken[name])
        except (TypeError, ValueError) as error:
            refused.append(f"'{column}' ({first_line(error)})")
    if refused:
        raise BadFileError(
            f"holds values that Parquet cannot store, in {', '.join(refused)}: save them with another dtype, or "
            "choose other arrays of an npz or HDF5 file with read.dataset"
        )
    fields = [numpy_values.field_of(name, array) for name, array in converted.items()]
    return pa.Table.from_arrays(list(converted.values()), schema=pa.schema(fields))


def _footer(source: Source, arrays: Mapping[str, Array]) -> Footer:
    """The footer for these arrays, which must have one length. Values that vary in size are estimated from a sample."""
    if not arrays:
        raise BadFileError("holds no array with rows")
    columns = _selected(source, arrays)
    arrays = {origin.array: arrays[origin.array] for origin in columns.values()}
    lengths = {array.shape[axis_of(source, array.shape)] for array in arrays.values()}
    if len(lengths) != 1:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise InputError(f"{source.path} needs arrays of one length, and has: {shapes}. Choose with read.dataset.")
    rows = lengths.pop()
    ragged = any(array.dtype.hasobject for array in arrays.values())
    sample = _table(arrays, columns, 0, min(rows, _SAMPLE_ROWS) if ragged else 0)
    memory, disk = [], []
    for column, (name, part) in columns.items():
        array = arrays[name]
        share = array.dtype[part].itemsize / max(1, array.dtype.itemsize) if part else 1
        nominal = int(np.prod(array.shape)) * array.dtype.itemsize * share
        memory.append(int(max(nominal, sample[column].nbytes * rows / max(1, len(sample)))))
        disk.append(memory[-1] if array.dtype.hasobject else int(array.stored * share))
    return chunks.even_footer(sample.schema, rows, memory, disk, all(array.seekable for array in arrays.values()))


def wanted_paths(source: Source) -> list[str]:
    """The arrays and folders that `read.dataset` names. The empty path is the whole file."""
    return [path.strip("/") for path in source.options.get("dataset", [""])]


def is_within(name: str, folder: str) -> bool:
    """Whether `name` is `folder` itself or lies below it. Everything lies below the empty folder."""
    return not folder or f"{name}/".startswith(f"{folder}/")


def chosen(source: Source, names: Sequence[str]) -> list[str]:
    """Those of the arrays' `names` that `read.dataset` selects, directly or by a folder, in the setting's order.

    Without the setting, that is all of them. A setting that selects nothing makes the file a bad file.
    """
    found = []
    for path in wanted_paths(source):
        within = [name for name in names if is_within(name, path)]
        if path and not within:
            raise BadFileError(
                f"has no array '{path}', which read.dataset names. It has: {messages.quoted(names) or 'none'}"
            )
        found += within
    return found
