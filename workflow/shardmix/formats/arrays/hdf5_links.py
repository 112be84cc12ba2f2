"""Finding the datasets of an HDF5 file, and the other files in which their values lie.

HDF5 follows links by itself, but does not tell which files it passed, and gives fill values for the parts of a virtual
dataset that it cannot open. So links are followed here, one step at a time.
"""

import itertools
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from shardmix.errors import BadFileError, InputError, first_line, require
from shardmix.formats.arrays import base, hdf5_files
from shardmix.formats.arrays.hdf5_files import OpenFiles
from shardmix.formats.protocol import Place
from shardmix.model.sources import Source
from shardmix.storage import retries

_MAX_DEPTH = 16  # links in a row, as in HDF5 itself
_MAX_REVISITS = 10_000  # groups that link to each other can spell exponentially many names
_WAY_OUT = "restore it, or choose other arrays with read.dataset"


@dataclass
class Backing:
    """What the values of a dataset are read from, be that the dataset itself or others."""

    stored: float = 0  # bytes on disk
    places: set[Place] = field(default_factory=set)
    filters: set[int] = field(default_factory=set)
    has_gaps: bool = False  # a virtual dataset maps nothing to some of its elements


class _HardLink(NamedTuple):
    """Where a chain of links ends."""

    group: Any
    key: bytes

    def open(self) -> Any:
        """The group or dataset that is there."""
        return self.group[self.key]


@dataclass
class Entry:
    """A dataset under one of its names."""

    name: str
    group: Any
    key: bytes  # `group[key]` opens it, with no link left to follow
    backing: Backing


class Walk:
    """Finds the datasets that `read.dataset` chooses, under all their names. `run` fills the public attributes.

    Throughout, `name` is the path under which the source shows an object, and is only for messages. `depth` counts the
    links that were followed in a row. Opened files are closed with `closing`.
    """

    def __init__(self, source: Source, closing: ExitStack) -> None:
        self._h5py = require("h5py", "hdf5")
        self._source, self._files = source, OpenFiles(closing)
        self._wanted = base.wanted_paths(source)
        self._seen_groups: set[object] = set()
        self._revisits = 0
        self.entries: list[Entry] = []
        self.dangling: list[str] = []  # soft links to nothing
        self.linked_files: dict[str, None] = {}  # in the order in which they were met

    @property
    def file(self) -> Any:
        return self._files.open(self._source.path)

    def run(self) -> None:
        self._visit(self.file["/"], "", [])

    def _visit(self, group: Any, prefix: str, ancestors: list[object]) -> None:
        """Collect the wanted datasets below `group`. `prefix` is its name, and `ancestors` the groups above it."""
        if group.id in ancestors:  # all that a cycle leads to is found under a shorter name
            return
        self._revisits += group.id in self._seen_groups
        if self._revisits > _MAX_REVISITS:
            raise BadFileError(f"has over {_MAX_REVISITS:,} paths to linked groups: choose arrays with read.dataset")
        self._seen_groups.add(group.id)
        for key in sorted(group.id):
            name = prefix + text(key)
            if not any(base.is_within(name, path) or base.is_within(path, name) for path in self._wanted):
                continue
            if (target := self._follow(group, key, name, 0)) is None:
                self.dangling.append(name)
                continue
            item = target.open()
            if isinstance(item, self._h5py.Group):
                self._visit(item, f"{name}/", [*ancestors, group.id])
            elif isinstance(item, self._h5py.Dataset):
                self.entries.append(Entry(name, target.group, target.key, self._backing(item, name, 0)))

    def _follow(self, group: Any, path: bytes, name: str, depth: int) -> _HardLink | None:
        """Follow `path` from `group` to its end, or give None if nothing is there."""
        if depth > _MAX_DEPTH:
            return None
        target: _HardLink | None = _HardLink(group, b"/" if path.startswith(b"/") else b".")
        for key in (key for key in path.split(b"/") if key not in (b"", b".")):
            if target is None:
                break
            parent = group if target.key == b"." else target.open()
            if not isinstance(parent, self._h5py.Group) or not parent.id.links.exists(key):
                return None
            target = self._step(parent, key, name, depth)
        return target

    def _step(self, group: Any, key: bytes, name: str, depth: int) -> _HardLink | None:
        """Follow the one link `key` of `group`, which may be hard, soft or external."""
        kind = group.id.links.get_info(key).type
        if kind == self._h5py.h5l.TYPE_HARD:
            return _HardLink(group, key)
        if kind == self._h5py.h5l.TYPE_SOFT:
            return self._follow(group, group.id.links.get_val(key), name, depth + 1)
        self._refuse_if_remote(name)
        file_name, path = group.id.links.get_val(key)
        linked = hdf5_files.locate(os.fsdecode(file_name), group.file.filename, "HDF5_EXT_PREFIX")
        if linked is None:
            raise _missing(name, os.fsdecode(file_name))
        self._note_linked_file(linked)
        with _blaming(name, linked):
            file = self._files.open(linked)
        if (target := self._follow(file, path, name, depth + 1)) is None:
            raise _missing(name, f"'{text(path)}' in {linked}")
        return target

    def _refuse_if_remote(self, name: str) -> None:
        """HDF5 looks for other files only on a disk, and would give fill values in their place."""
        if self._source.remote:
            raise InputError(
                f"{self._source.path} has '{name}' as a virtual dataset or in another file, which can only be read "
                "from a disk. Copy the files to one, or choose other arrays with read.dataset."
            )

    def _note_linked_file(self, path: str) -> None:
        if os.path.realpath(path) != os.path.realpath(self._source.path):
            self.linked_files[path] = None

    def _backing(self, dataset: Any, name: str, depth: int) -> Backing:
        """Find what the dataset's values are read from, and refuse it if some of that is missing."""
        properties = dataset.id.get_create_plist()
        filters = {properties.get_filter(index)[0] for index in range(properties.get_nfilters())}
        place = Place(os.fsdecode(self._h5py.h5f.get_name(dataset.id)), text(dataset.name))
        backing = Backing(dataset.id.get_storage_size(), {place}, filters)
        if properties.get_external_count():
            self._refuse_if_remote(name)
            self._check_raw_files(dataset, name)
        if properties.get_layout() == self._h5py.h5d.VIRTUAL:
            self._refuse_if_remote(name)
            if depth > _MAX_DEPTH:
                raise BadFileError(f"has a virtual dataset '{name}' that is made from itself")
            self._add_mappings(dataset, name, depth, backing)
        return backing

    def _check_raw_files(self, dataset: Any, name: str) -> None:
        """Refuse a dataset whose external raw files are missing or short. HDF5 would give zeros for what they lack."""
        folder = os.path.join(os.getcwd(), os.fsdecode(dataset.id.get_access_plist().get_efile_prefix()))
        remaining = dataset.size * dataset.id.get_type().get_size()
        for file_name, offset, size in dataset.external:
            needed = min(size, remaining)
            if not needed:
                continue
            path = os.path.join(folder, file_name)
            if not hdf5_files.exists(path):
                raise _missing(name, path)
            self._note_linked_file(path)
            if os.path.getsize(path) < offset + needed:
                raise BadFileError(f"takes '{name}' from {path}, which is truncated: {_WAY_OUT}")
            remaining -= needed

    def _add_mappings(self, dataset: Any, name: str, depth: int, backing: Backing) -> None:
        """Add to `backing` all the datasets that a virtual dataset is made of."""
        covered = 0
        for mapping in dataset.virtual_sources():
            count, is_open_ended = self._count(mapping.vspace)
            is_series = "%b" in (mapping.file_name + mapping.dset_name).replace("%%", "")
            # With `%b` in its names, a mapping stands for parts 0, 1, 2 and so on, up to the first that is missing.
            for number in itertools.count() if is_series else [0]:
                file_name, path = _numbered(mapping.file_name, number), _numbered(mapping.dset_name, number)
                with self._part(dataset, file_name, path, name) as part:
                    if part is None and is_series:
                        break
                    if part is None:
                        raise _missing(name, f"'{path}' in {file_name}")
                    if not is_open_ended and not self._holds(part, mapping.src_space, count):
                        raise BadFileError(f"takes '{name}' from {file_name}, whose '{path}' is too short: {_WAY_OUT}")
                    used = part.size if is_open_ended else count
                    inner = self._backing(part, name, depth + 1)
                    backing.stored += inner.stored * used / max(1, part.size)
                covered += used
                backing.places |= inner.places
                backing.filters |= inner.filters
                backing.has_gaps |= inner.has_gaps
        backing.has_gaps |= covered < dataset.size

    @contextmanager
    def _part(self, dataset: Any, file_name: str, path: str, name: str) -> Iterator[Any]:
        """One source of a virtual dataset, or None. Its file is closed again, since there may be thousands."""
        holder = dataset.file.filename
        linked = holder if file_name == "." else hdf5_files.locate(file_name, holder, "HDF5_VDS_PREFIX")
        if linked is None:
            yield None
            return
        self._note_linked_file(linked)
        with _blaming(name, linked), self._files.open_part(linked, holder) as file:
            target = self._follow(file, path.encode(), name, 0)
            part = target.open() if target else None
            yield part if isinstance(part, self._h5py.Dataset) else None

    def _count(self, selection: Any) -> tuple[int, bool]:
        """The number of selected elements, and whether the selection instead grows with its sources."""
        h5s = self._h5py.h5s
        if selection.get_select_type() == h5s.SEL_HYPERSLABS and selection.is_regular_hyperslab():
            _, _, count, block = selection.get_regular_hyperslab()
            if h5s.UNLIMITED in (*count, *block):
                return 0, True
        return selection.get_select_npoints(), False

    def _holds(self, part: Any, selection: Any, count: int) -> bool:
        """Whether the dataset `part` is large enough for a selection of `count` elements."""
        if selection.get_select_type() != self._h5py.h5s.SEL_HYPERSLABS:
            return bool(part.size >= count)
        last = selection.get_select_bounds()[1]
        return len(last) == part.ndim and all(index < length for index, length in zip(last, part.shape, strict=True))


@contextmanager
def walk(source: Source) -> Iterator[Walk]:
    """Give a `Walk` that has yet to `run`. Until the context ends, all of h5py's errors become OSErrors."""
    with hdf5_files.as_os_errors(), ExitStack() as closing:
        yield Walk(source, closing)


def text(name: str | bytes) -> str:
    """An object's name as text. h5py gives bytes for a name that is not UTF-8."""
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")


@contextmanager
def _blaming(name: str, linked: str) -> Iterator[None]:
    """Say that it is the linked file that is damaged."""
    try:
        with hdf5_files.as_os_errors():
            yield
    except OSError as error:
        if retries.is_storage_fault(error):
            raise
        raise BadFileError(
            f"takes '{name}' from {linked}, which cannot be read ({first_line(error)}): {_WAY_OUT}"
        ) from None


def _missing(name: str, what: str) -> BadFileError:
    return BadFileError(f"takes '{name}' from {what}, which is missing: {_WAY_OUT}")


def _numbered(pattern: str, number: int) -> str:
    """A name in a virtual dataset's mapping, with `number` for each `%b` and `%` for each `%%`."""
    return "%".join(piece.replace("%b", str(number)) for piece in pattern.split("%%"))
