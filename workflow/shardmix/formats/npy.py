"""NumPy's npy and npz files, read by range. Nothing is ever unpickled."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardmix.errors import BadFileError, first_line
from shardmix.formats import CHUNK_BYTES, arrays
from shardmix.model import Source


class Header(NamedTuple):
    shape: tuple[int, ...]
    fortran: bool
    dtype: np.dtype[Any]
    offset: int


def read_header(file: IO[bytes], size: int) -> Header:
    try:
        version = np.lib.format.read_magic(file)
        reader = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
        header = Header(*reader(file), file.tell())
    except (ValueError, EOFError) as error:
        raise BadFileError(f"is not a NumPy array: {first_line(error)}") from None
    if header.dtype.hasobject:
        raise BadFileError("holds Python objects, which are never unpickled: save it as numbers or text")
    if header.offset + math.prod(header.shape) * header.dtype.itemsize > size:
        raise BadFileError("is truncated")
    return header


def fill(file: IO[bytes], offset: int, target: NDArray[Any]) -> None:
    file.seek(offset)
    view = target.reshape(-1).view(np.uint8)
    done = 0
    while done < len(view):
        if not (count := file.readinto(view[done:])):  # type: ignore[attr-defined]
            raise OSError("it is shorter than its header says")
        done += count


def take(file: IO[bytes], header: Header, axis: int, start: int, stop: int) -> NDArray[Any]:
    """[start, stop) along `axis`, with the axes in their own order."""
    shape = header.shape[::-1] if header.fortran else header.shape
    axis = len(shape) - 1 - axis if header.fortran else axis
    outer, length, inner = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
    result = np.empty((outer, stop - start, inner), header.dtype)
    cell = inner * header.dtype.itemsize
    if outer == 1 or (length - stop + start) * cell > 1 << 14:  # the gaps are worth a seek
        for index in range(outer if result.size else 0):
            fill(file, header.offset + (index * length + start) * cell, result[index])
    elif result.size:
        step = max(1, CHUNK_BYTES // (length * cell))
        for index in range(0, outer, step):
            block = np.empty((min(step, outer - index), length, inner), header.dtype)
            fill(file, header.offset + index * length * cell, block)
            result[index : index + step] = block[:, start:stop]
    result = result.reshape(*shape[:axis], stop - start, *shape[axis + 1 :])
    return result.T if header.fortran else result


def _array(source: Source, file: IO[bytes], size: int, stored: int) -> arrays.Array:
    header = read_header(file, size)
    axis = arrays.axis_of(source, header.shape)

    def rows(start: int, stop: int) -> NDArray[Any]:
        return np.moveaxis(take(file, header, axis, start, stop), axis, 0)

    return arrays.Array(header.shape, header.dtype, rows, stored, seekable=stored == size)


@contextmanager
def _opened(source: Source) -> Iterator[dict[str, arrays.Array]]:
    with ExitStack() as stack:
        file = stack.enter_context(open(source.path, "rb"))
        if source.format == "npy":
            yield {"data": _array(source, file, source.size, source.size)}
            return
        try:
            archive = stack.enter_context(zipfile.ZipFile(file))
            members = {info.filename[:-4]: info for info in archive.infolist() if info.filename.endswith(".npy")}
            infos = {name: members[name] for name in arrays.chosen(source, list(members))}
            yield {n: _array(source, archive.open(i), i.file_size, i.compress_size) for n, i in infos.items()}
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise OSError(first_line(error)) from None


describe = partial(arrays.describe, _opened)
read = partial(arrays.read, _opened)
