"""What all remote schemes share. A scheme supplies `look_up`, and `list_below` if it can list.

Errors leave a scheme as `retries.RemoteError`, in our own words, since a library's may show a signature.
"""

import errno
import io
import os
import time
from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from threading import Lock
from typing import TYPE_CHECKING, NamedTuple

from shardmix.storage import disk, retries
from shardmix.storage.file_system import FileStatus, FileSystem
from shardmix.storage.remote_file import RemoteFile

if TYPE_CHECKING:
    import pyarrow as pa

_MOST_REMEMBERED = 32
_REQUEST_ATTEMPTS = 4
_QUICK = 10  # seconds


class RemoteObject(NamedTuple):
    """An object as it was when it was looked up."""

    status: FileStatus
    fetch: Callable[[int, int], bytes]  # bytes [start, stop), in one request


class RemoteFileSystem(FileSystem):
    can_list = True
    takes_port = False
    settings: tuple[str, ...] = ()  # the fields of `Access` that it follows

    def __init__(self) -> None:
        # Whoever reads a source asks for its status first, so opening it needs no request of its own.
        self._recent: dict[tuple[int, str], RemoteObject] = {}
        self._lock = Lock()

    @abstractmethod
    def look_up(self, path: str) -> RemoteObject:
        """Ask for an object, once. Raises FileNotFoundError if there is none, or only a folder."""

    def list_below(self, folder: str) -> list[str]:
        """The paths of all objects below a folder, relative to it. One that does not exist has none."""
        return []

    def is_folder(self, path: str) -> bool:
        return bool(self.below(path))

    def below(self, folder: str) -> list[str]:
        return retries.call(folder, lambda: self.list_below(folder))

    def is_object(self, path: str) -> bool:
        try:
            self.status(path)
        except FileNotFoundError:
            return False
        return True

    def exists(self, path: str) -> bool:
        return self.is_object(path) or retries.call(path, lambda: self.is_folder(path))

    def status(self, path: str) -> FileStatus:
        found = retries.call(path, lambda: self.look_up(path))
        with self._lock:
            self._recent.pop((os.getpid(), path), None)
            self._recent[os.getpid(), path] = found
            if len(self._recent) > _MOST_REMEMBERED:
                del self._recent[next(iter(self._recent))]
        return found.status

    def open(self, path: str, buffer_size: int) -> io.BufferedReader:
        found = self._recent.get((os.getpid(), path)) or self.look_up(path)
        return io.BufferedReader(RemoteFile(found.status.size, partial(self._fetch, path, found)), buffer_size)

    def open_native(self, path: str) -> "pa.NativeFile":
        import pyarrow as pa

        return pa.PythonFile(self.open(path, io.DEFAULT_BUFFER_SIZE), "r")

    def _fetch(self, path: str, found: RemoteObject, start: int, stop: int) -> bytes:
        try:
            content = _request(found, start, stop)
        except OSError as error:
            with self._lock:
                self._recent.pop((os.getpid(), path), None)
            if isinstance(error, FileNotFoundError) or self._has_changed(path, found):
                raise retries.ObjectChangedError from None
            raise
        return content

    def _has_changed(self, path: str, found: RemoteObject) -> bool:
        try:
            return self.look_up(path).status.fingerprint != found.status.fingerprint
        except OSError as error:
            return isinstance(error, FileNotFoundError)


def _request(found: RemoteObject, start: int, stop: int) -> bytes:
    """A request that fails at once is repeated here. `retries` would repeat the whole read, which may take many."""
    deadline, attempts = time.monotonic() + _QUICK, _REQUEST_ATTEMPTS
    while True:
        try:
            if len(content := found.fetch(start, stop)) != stop - start:
                raise retries.RemoteError("the reply was cut short")
            return content
        except retries.RemoteError as error:
            attempts -= 1
            is_lasting = error.advice or isinstance(error, retries.ObjectChangedError)
            if is_lasting or not attempts or time.monotonic() > deadline:
                raise
            time.sleep(retries.PAUSES[0] / attempts)


def absent(path: str) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, "No such object", path)


def fingerprint_at(path: str, size: int, stamp: str) -> str:
    """The fingerprint for a stamp that is no hash of the content, such as a time, which other files may share."""
    return f"{size}:at:{disk.digest(path, stamp)}"
