"""The reader of HDF5, through h5py. Each dataset is an array, of which only the rows that are asked for are read.

`hdf5_links` finds the datasets. This module decides which of them become columns, and under which names.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmix.errors import BadFileError, InputError, require
from shardmix.formats import messages
from shardmix.formats.arrays import base, hdf5_links, numpy_values
from shardmix.formats.arrays.hdf5_links import Entry, Walk
from shardmix.formats.protocol import Links
from shardmix.model.sources import Source
from shardmix.storage import files, fingerprints, retries


class Hdf5Reader(base.ArrayReader):
    @contextmanager
    def open(self, source: Source) -> Iterator[base.Contents]:
        with hdf5_links.walk(source) as walk:
            walk.run()
            if list(walk.linked_files) != list(fingerprints.linked_fingerprints(source.fingerprint)):
                raise retries.SourceChangedError(
                    f"The files that {source.path} links to changed during the run. Run again."
                )
            yield _contents(source, walk)

    def links(self, source: Source) -> Links:
        found = Links()

        def explore() -> None:
            with hdf5_links.walk(source) as walk:
                try:
                    walk.run()
                finally:  # What was found before a fault counts too.
                    found.files = list(walk.linked_files)
                    found.places = {place for entry in walk.entries for place in entry.backing.places}

        with suppress(InputError, OSError):
            retries.call(source.path, explore)
        return found


def _contents(source: Source, walk: Walk) -> base.Contents:
    """The arrays to read among the datasets of a finished walk, with warnings about those that are left out."""
    entries = {entry.name: entry for entry in walk.entries}
    stored_names: dict[str, None] = {}  # one name for each object in this very file
    walk.file.visit(lambda name: stored_names.setdefault(hdf5_links.text(name)))
    names = _chosen_names(source, list(entries), list(stored_names))
    _refuse_pandas_stores(source, [entries[name] for name in names])

    shapes = {name: _dataset(entries[name]).shape for name in names}
    rowless = [name for name, shape in shapes.items() if shape is None or not (shape or base.is_stacked(source))]
    found = {name: _array(source, entries[name], name not in stored_names) for name in names if name not in rowless}
    misfits = _linked_misfits(source, found)
    found = {name: array for name, array in found.items() if name not in misfits}

    column_names, had_clash = _column_names([name for name in names if name in found], found)
    warnings = [
        *messages.left_out(source, "datasets without rows", rowless),
        *messages.left_out(source, "links that lead nowhere", walk.dangling),
        *messages.left_out(source, "links to arrays of another length", misfits),
        *(warning for name, array in found.items() for warning in _value_warnings(source, entries[name], array)),
    ]
    # An earlier release let one of two clashing arrays replace the other, and did not watch linked files.
    revision = int(had_clash or bool(walk.linked_files))
    return base.Contents({column_names[name]: array for name, array in found.items()}, warnings, revision)


def _chosen_names(source: Source, found: list[str], stored: list[str]) -> list[str]:
    """The datasets that `read.dataset` chooses among those that the walk `found`.

    The walk looked only where the setting points. So if a path of the setting leads to no dataset, the names of all
    objects that are `stored` in the file are added, for the refusal to list them.
    """
    if not all(any(base.is_within(name, path) for name in found) for path in base.wanted_paths(source)):
        base.chosen(source, list(dict.fromkeys([*found, *stored])))
    return base.chosen(source, found)


def _dataset(entry: Entry) -> Any:
    return entry.group[entry.key]


def _array(source: Source, entry: Entry, linked: bool) -> base.Array:
    """The dataset as an array. `linked` says that a link leads to it."""
    dataset = _dataset(entry)
    shape, dtype = dataset.shape, dataset.dtype
    _load_filters(entry, dataset)
    # An open dataset keeps its cache of chunks, but a virtual one also keeps every file that it has read from.
    kept_open = None if dataset.is_virtual else dataset

    def read(selection: Any) -> NDArray[Any]:
        opened = _dataset(entry) if kept_open is None else kept_open
        values: NDArray[Any] = opened[selection]
        if kept_open is None:
            # Once no more files can be opened, HDF5 gives fill values in silence. Opening another one then fails.
            files.open(source.path).close()
        return values.astype(dtype) if dtype.kind == "O" else values

    def rows(start: int, stop: int) -> NDArray[Any]:
        axis = base.axis_of(source, shape)
        if start == stop or 0 in shape:  # HDF5 fails on an empty selection of some virtual datasets
            return np.empty((stop - start, *shape[:axis], *shape[axis + 1 :]), dtype)
        return np.moveaxis(read((slice(None),) * axis + (slice(start, stop),)), axis, 0)

    def whole() -> NDArray[Any]:
        values = read(...)
        if not shape and values.shape and dtype.kind == "O":  # h5py unwraps a single array of varying length.
            values = np.empty((), dtype)
            values[()] = _dataset(entry)[()]
        return values

    if base.is_stacked(source):
        return replace(base.as_one_row(shape, dtype, whole, int(entry.backing.stored)), linked=linked)
    return base.Array(shape, dtype, rows, int(entry.backing.stored), linked=linked)


def _load_filters(entry: Entry, dataset: Any) -> None:
    """Make sure that the dataset can be decompressed. Importing hdf5plugin adds LZ4, zstd, Blosc and more."""
    is_available = require("h5py", "hdf5").h5z.filter_avail
    if all(map(is_available, entry.backing.filters)):
        return
    require("hdf5plugin", "hdf5")
    unknown = sorted(number for number in entry.backing.filters if not is_available(number))
    if unknown and dataset.size:
        try:
            dataset[(0,) * dataset.ndim]  # an optional filter may never have been applied
        except OSError:
            raise BadFileError(
                f"has '{entry.name}' compressed with the HDF5 filter {unknown[0]}, which neither h5py nor hdf5plugin "
                "has: put its plugin in HDF5_PLUGIN_PATH, or choose other arrays with read.dataset"
            ) from None


def _refuse_pandas_stores(source: Source, entries: Sequence[Entry]) -> None:
    """Refuse a store of pandas, whose columns lie in unnamed blocks, unless `read.dataset` names each block."""
    named = base.wanted_paths(source)
    groups = {entry.name.rpartition("/")[0]: entry.group for entry in entries if entry.name not in named}
    for folder, group in groups.items():
        if "pandas_type" in group.attrs:
            raise BadFileError(
                f"is a pandas store, which only pandas reads correctly: convert it with "
                f"pandas.read_hdf(path, '{folder or '/'}').to_parquet(new_path)"
            )


def _linked_misfits(source: Source, found: dict[str, base.Array]) -> list[str]:
    """Links to arrays that are not as long as the file's own, such as a shared table of constants."""
    lengths = {name: base.length_of(source, array.shape) for name, array in found.items()}
    named = base.wanted_paths(source)
    optional = [name for name, array in found.items() if array.linked and name not in named]
    expected = {length for name, length in lengths.items() if name not in optional}
    return [name for name in optional if expected and lengths[name] not in expected]


def _column_names(names: Sequence[str], found: dict[str, base.Array]) -> tuple[dict[str, str], bool]:
    """What each array is called in the table, and whether some had to keep their slashes to stay apart.

    Arrays go by the last part of their names where those all differ, and else by the whole, with `_` for `/`.
    A link never changes what the file's own arrays are called.
    """
    short = {name: name.rpartition("/")[2] for name in names}
    own = [name for name in names if not found[name].linked]
    own_are_short = len({short[name] for name in own}) == len(own)
    shorts = Counter(short.values())
    column_names = {
        name: short[name] if own_are_short and (name in own or shorts[short[name]] == 1) else name.replace("/", "_")
        for name in names
    }
    among_own, among_all = Counter(column_names[name] for name in set(own)), Counter(column_names.values())
    for name, column_name in column_names.items():
        if found[name].linked and among_all[column_name] > 1:
            column_names[name] = f"/{name}"
        elif among_own[column_name] > 1:
            column_names[name] = name
    return column_names, max(among_own.values(), default=0) > 1


def _value_warnings(source: Source, entry: Entry, array: base.Array) -> Iterator[str]:
    """Warnings about values that may not mean what they seem to: fill values, packed numbers and enums."""
    if entry.backing.has_gaps:
        yield f"{source.path} maps no source to parts of the virtual dataset '{entry.name}', which hold its fill value."
    if packing := [name for name in ("scale_factor", "add_offset") if name in _dataset(entry).attrs]:
        yield f"{source.path} has '{entry.name}' packed with {' and '.join(packing)}, which is read as stored."
    for scalar in numpy_values.scalar_dtypes(array.dtype):
        if members := dict(scalar.metadata or {}).get("enum"):
            meanings = ", ".join(f"{members[name]} is {name}" for name in sorted(members, key=members.get))
            yield f"{source.path} has an enum in '{entry.name}', which is read as bare numbers: {meanings}."
