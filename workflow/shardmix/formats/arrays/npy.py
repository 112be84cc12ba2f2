"""The readers of NumPy's npy and npz files. They read only the rows that are asked for, and never unpickle.

`load(as_numpy=True)` uses `read_header`, `fill`, `take` and `whole` too, to read straight into its result.
"""

import io
import lzma
import math
import re
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardmix.errors import BadFileError, first_line
from shardmix.formats import messages
from shardmix.formats.arrays import base
from shardmix.formats.chunks import CHUNK_BYTES
from shardmix.model.sources import Source
from shardmix.storage import files

_MAX_HEADER_BYTES = 1 << 20  # NumPy's default is too small for a few hundred fields
_WORTH_A_SEEK = 1 << 14  # bytes
# What `np.save` writes for an array of plain numbers. Every other header is left to NumPy.
_PLAIN_HEADER = re.compile(
    rb"\{'descr': '(?P<dtype>[<>|][biufc]\d+)', 'fortran_order': (?P<fortran>True|False), "
    rb"'shape': \((?P<shape>|\d+,|\d+(?:, \d+)+)\), \} *\n"
)


class Header(NamedTuple):
    """What the start of an npy file says about its array."""

    shape: tuple[int, ...]
    fortran: bool  # the first axis varies fastest
    dtype: np.dtype[Any]
    offset: int  # of the first value in the file

    @property
    def end(self) -> int:
        """The offset after the last value."""
        return self.offset + math.prod(self.shape) * self.dtype.itemsize


def read_header(file: IO[bytes], size: int) -> Header:
    """Read the header of an npy file of `size` bytes that stands at its start, and refuse what cannot be read."""
    try:
        header = Header(*_parse_header(file), file.tell())
    except (ValueError, TypeError, EOFError, SyntaxError, tokenize.TokenError) as error:
        raise BadFileError(f"is not a NumPy array: {first_line(error)}") from None
    if min(header.shape, default=0) < 0:
        raise BadFileError(f"is not a NumPy array: its shape is {header.shape}")
    if header.dtype.hasobject:
        raise BadFileError("holds Python objects, which are never unpickled: save it as numbers or text")
    if header.end > size:
        raise BadFileError("is truncated")
    return header


def _parse_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    version = np.lib.format.read_magic(file)
    if version == (1, 0):
        prefix = file.read(2)
        return _parse_version_1(prefix + file.read(int.from_bytes(prefix, "little")))
    if version == (3, 0):
        # NumPy has no public reader for this version, which is 2.0 in UTF-8. With escapes, the text is valid 2.0.
        length = int.from_bytes(file.read(4), "little")
        text = file.read(min(length, _MAX_HEADER_BYTES + 1)).decode().encode("ascii", "backslashreplace")
        file = io.BytesIO(len(text).to_bytes(4, "little") + text)
    elif version != (2, 0):
        raise ValueError(f"its format has the unknown version {version[0]}.{version[1]}")
    return np.lib.format.read_array_header_2_0(file, _MAX_HEADER_BYTES)


@lru_cache(maxsize=64)
def _parse_version_1(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Parse a header that starts with its length. NumPy's parser takes longer than reading a small file does."""
    plain = _PLAIN_HEADER.fullmatch(header, 2)
    if plain and len(header) == 2 + int.from_bytes(header[:2], "little"):
        shape = tuple(map(int, plain["shape"].replace(b",", b" ").split()))
        return shape, plain["fortran"] == b"True", np.dtype(plain["dtype"].decode())
    return np.lib.format.read_array_header_1_0(io.BytesIO(header), _MAX_HEADER_BYTES)


def surplus_warnings(source: Source, header: Header) -> list[str]:
    """A warning if bytes follow the array, as they do after repeated calls of `np.save` on one open file."""
    if header.end == source.size:
        return []
    return [
        f"{source.path} has {source.size - header.end:,} bytes after its array, which are left out. "
        "If they are further arrays, save each in a file of its own."
    ]


def fill(file: IO[bytes], offset: int, target: NDArray[Any]) -> None:
    """Fill the contiguous array `target` with the bytes of the file from `offset` on."""
    file.seek(offset)
    view = target.reshape(-1).view(np.uint8)
    done = 0
    while done < len(view):
        if not (count := file.readinto(view[done:])):  # type: ignore[attr-defined]
            raise OSError("it is shorter than its header says")
        done += count


def take(file: IO[bytes], header: Header, axis: int, start: int, stop: int) -> NDArray[Any]:
    """Read positions [start, stop) along `axis` of the file's array. The result has its axes in the array's order."""
    shape = header.shape[::-1] if header.fortran else header.shape
    axis = len(shape) - 1 - axis if header.fortran else axis
    # As stored, the array is `outer` blocks. Each has `length` cells along the axis, and a cell has `inner` values.
    outer, length, inner = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
    result = np.empty((outer, stop - start, inner), header.dtype)
    cell = inner * header.dtype.itemsize
    gap = (length - (stop - start)) * cell  # the unwanted bytes between the wanted parts of two blocks
    if outer == 1 or gap > _WORTH_A_SEEK:
        for index in range(outer if result.size else 0):
            fill(file, header.offset + (index * length + start) * cell, result[index])
    elif result.size:  # Read whole blocks, and drop the gaps.
        step = max(1, CHUNK_BYTES // (length * cell))
        for index in range(0, outer, step):
            block = np.empty((min(step, outer - index), length, inner), header.dtype)
            fill(file, header.offset + index * length * cell, block)
            result[index : index + step] = block[:, start:stop]
    result = result.reshape(*shape[:axis], stop - start, *shape[axis + 1 :])
    return result.T if header.fortran else result


def whole(file: IO[bytes], header: Header) -> NDArray[Any]:
    """Read all of the file's array, which may be a single value."""
    result = np.empty(header.shape[::-1] if header.fortran else header.shape, header.dtype)
    if result.nbytes:
        fill(file, header.offset, result)
    return result.T if header.fortran else result


def _array(source: Source, file: IO[bytes], header: Header, stored: int, seekable: bool) -> base.Array:
    """The array with this header. It takes `stored` bytes on disk."""
    if base.is_stacked(source):
        return base.as_one_row(header.shape, header.dtype, lambda: whole(file, header), stored)

    def rows(start: int, stop: int) -> NDArray[Any]:
        axis = base.axis_of(source, header.shape)
        return np.moveaxis(take(file, header, axis, start, stop), axis, 0)

    return base.Array(header.shape, header.dtype, rows, stored, seekable)


def _members(source: Source, archive: zipfile.ZipFile) -> base.Contents:
    """The arrays of an npz file that `read.dataset` chooses, with a warning about members that have no rows."""
    members = {info.filename[:-4]: info for info in archive.infolist() if info.filename.endswith(".npy")}
    found, scalars = {}, []
    for name in dict.fromkeys(base.chosen(source, list(members))):
        info = members[name]
        try:
            file = archive.open(info)
        except RuntimeError as error:  # encrypted, or compressed by a method that Python lacks
            raise OSError(first_line(error)) from None
        try:
            header = read_header(file, info.file_size)
        except BadFileError as error:
            raise BadFileError(f"has a member '{name}' that {error}") from None
        if header.shape or base.is_stacked(source):
            found[name] = _array(source, file, header, info.compress_size, info.compress_size == info.file_size)
        else:
            scalars.append(name)
    others = [
        name
        for name in archive.namelist()
        if not name.endswith((".npy", "/")) and any(base.is_within(name, p) for p in base.wanted_paths(source))
    ]
    return base.Contents(found, messages.left_out(source, "members without rows", scalars + others))


class NpyReader(base.ArrayReader):
    """One array, which is the column `data` unless it has fields."""

    @contextmanager
    def open(self, source: Source) -> Iterator[base.Contents]:
        with files.open(source.path) as file:
            header = read_header(file, source.size)
            array = _array(source, file, header, source.size, seekable=True)
            yield base.Contents({"data": array}, surplus_warnings(source, header))


class NpzReader(base.ArrayReader):
    """A zip archive of npy files, whose names are those of the columns."""

    @contextmanager
    def open(self, source: Source) -> Iterator[base.Contents]:
        try:
            with files.open(source.path) as file, zipfile.ZipFile(file) as archive:
                yield _members(source, archive)
        except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, NotImplementedError) as error:
            raise OSError(first_line(error)) from None
