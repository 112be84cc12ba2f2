"""The one way to open a source file, wherever it lies. Every reader in `formats` comes through here.

A path's scheme chooses its file system. To open the files of another scheme, implement `FileSystem` in a module of its
own, and add a line to `REMOTE`.
"""

import io
from typing import TYPE_CHECKING

from shardmix.errors import InputError
from shardmix.storage.file_system import FileStatus, FileSystem
from shardmix.storage.local import LocalFileSystem
from shardmix.storage.s3 import S3FileSystem

if TYPE_CHECKING:
    import pyarrow as pa

LOCAL: FileSystem = LocalFileSystem()
REMOTE: dict[str, FileSystem] = {
    "s3": S3FileSystem(),
}


def _file_system(path: str) -> FileSystem:
    scheme, separator, _ = path.partition("://")
    return REMOTE.get(scheme, LOCAL) if separator else LOCAL


def open(path: str, buffer_size: int = io.DEFAULT_BUFFER_SIZE) -> io.BufferedReader:
    """Open a file as seekable bytes. A small `buffer_size` suits a caller that reads little at each place."""
    return _file_system(path).open(path, buffer_size)


def open_native(path: str) -> "pa.NativeFile":
    """Open a file for pyarrow, which reads its own kind of file faster than one of Python's."""
    return _file_system(path).open_native(path)


def status(path: str) -> FileStatus:
    """A file's size, age and fingerprint."""
    return _file_system(path).status(path)


def is_remote(path: str) -> bool:
    return _file_system(path) is not LOCAL


def local_path(path: str) -> str:
    """The path for a library that must reach the file through the operating system. A remote file is refused.

    This is the exception to `open`, and three readers need it: polars scans Parquet by name, Arrow files are mapped
    into memory, and HDF5 finds linked files beside the one that it opened.
    """
    if is_remote(path):
        raise InputError(f"{path} can only be read from a disk. Copy it to one first.")
    return path
