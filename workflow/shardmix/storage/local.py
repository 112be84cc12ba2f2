"""The file system of paths without a scheme: a disk or a mount of this machine."""

import io
import os
from typing import TYPE_CHECKING

from shardmix.storage import retries
from shardmix.storage.file_system import FileStatus, FileSystem

if TYPE_CHECKING:
    import pyarrow as pa


class LocalFileSystem(FileSystem):
    def open(self, path: str, buffer_size: int) -> io.BufferedReader:
        file = open(path, "rb", buffering=buffer_size)  # noqa: SIM115
        assert isinstance(file, io.BufferedReader)
        return file

    def open_native(self, path: str) -> "pa.NativeFile":
        import pyarrow as pa

        return pa.OSFile(os.fsencode(path))  # as bytes, since a name need not be UTF-8

    def status(self, path: str) -> FileStatus:
        info = retries.call(path, lambda: os.stat(path))
        fingerprint = f"{info.st_size}:{info.st_mtime_ns}:{info.st_ctime_ns}:{info.st_ino}"
        return FileStatus(info.st_size, info.st_mtime, fingerprint, (info.st_dev, info.st_ino))
