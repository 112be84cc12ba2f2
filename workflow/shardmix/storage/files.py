"""The one way to open a source file, wherever it lies. Every reader in `formats` comes through here.

A path's scheme chooses its file system. To open the files of another scheme, implement `RemoteFileSystem` in a
module of its own, and add a line to `REMOTE`.
"""

import io
import os
from typing import TYPE_CHECKING
from urllib.parse import unquote

from shardmix.errors import InputError
from shardmix.storage import access, retries
from shardmix.storage.file_system import FileStatus, FileSystem
from shardmix.storage.gcs import GcsFileSystem
from shardmix.storage.hub import HubFileSystem
from shardmix.storage.local import LocalFileSystem
from shardmix.storage.remote import RemoteFileSystem
from shardmix.storage.s3 import S3FileSystem
from shardmix.storage.web import WebFileSystem
from shardmix.storage.xrootd import XRootDFileSystem

if TYPE_CHECKING:
    import pyarrow as pa

LOCAL: FileSystem = LocalFileSystem()
REMOTE: dict[str, RemoteFileSystem] = {
    "s3": S3FileSystem(),
    "gs": GcsFileSystem(),
    "hf": HubFileSystem(),
    "https": WebFileSystem(),
    "http": WebFileSystem(),
    "root": XRootDFileSystem(),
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


def read(path: str, count: int | None = None) -> bytes:
    """The present content of a small file, or the first `count` bytes of any. A passing fault is retried."""

    def attempt() -> bytes:
        with open(path) as file:
            return file.read(count)

    status(path)  # A remote file is opened as it was last looked up.
    return retries.call(path, attempt)


def as_named(path: str, part: str) -> str:
    """A `part` of a path, as it is called on the disk behind it. A web address spells `a b` as `a%20b`."""
    return unquote(part) if isinstance(_file_system(path), WebFileSystem) else part


def is_remote(path: str) -> bool:
    return _file_system(path) is not LOCAL


def remote(path: str) -> RemoteFileSystem:
    """The file system of a path that `is_remote`."""
    return REMOTE[path.partition("://")[0]]


def is_top(folder: str) -> bool:
    """Whether no folder lies above this one: it is `/`, a bucket, a server or a repository."""
    return folder == (access.origin(folder) if is_remote(folder) else os.path.dirname(folder))


def local_path(path: str) -> str:
    """The path for a library that must reach the file through the operating system. A remote file is refused.

    This is the exception to `open`, and two readers need it: polars scans Parquet by name,
    and HDF5 finds linked files beside the one that it opened.
    """
    if is_remote(path):
        raise InputError(f"{path} can only be read from a disk. Copy it to one first.")
    return path
