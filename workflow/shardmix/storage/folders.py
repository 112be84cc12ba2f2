"""Listing folders, on a disk or on a server. Discovery sees the file system through this module.

`glob` and `os.path` take any error for "not there", so a passing fault would make files vanish in silence. Here
such a fault is retried, and then raised.
"""

import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Callable
from enum import Enum, auto

from shardmix.storage import files, retries


class Entry(Enum):
    """What a name in a folder is, once links are followed."""

    FOLDER = auto()
    FILE = auto()
    OTHER = auto()  # a dangling link, a pipe or a device


def _mode(path: str, look: Callable[[str], os.stat_result]) -> int | None:
    """Return the mode that `look`, which is `os.stat` or `os.lstat`, finds, or None if nothing is there."""
    try:
        return retries.call(path, lambda: look(path)).st_mode
    except (OSError, ValueError):  # `retries` has already raised whatever is the storage's fault
        return None


def exists(path: str) -> bool:
    """Whether there is something of this name on a disk, be it only a dangling link."""
    return _mode(path, os.lstat) is not None


def is_folder(path: str) -> bool:
    return stat.S_ISDIR(_mode(path, os.stat) or 0)


class Folders(ABC):
    """Lists each folder once, so that all questions about it get their answers from one moment."""

    def __init__(self) -> None:
        self._listed: dict[str, dict[str, Entry]] = {}

    def entries(self, folder: str) -> dict[str, Entry]:
        """Return what a folder holds, by name. One that does not exist holds nothing."""
        if folder not in self._listed:
            self._listed[folder] = self._list(folder)
        return self._listed[folder]

    def has(self, path: str) -> bool:
        """Whether a path exists, as far as this user may see."""
        folder, name = os.path.split(path)
        try:
            return name in self._listed[folder] if folder in self._listed else self._exists(path)
        except retries.AccessError:
            return False

    @abstractmethod
    def read(self, path: str, count: int | None = None) -> bytes:
        """Return the content of a small file, or the first `count` bytes of any."""

    @abstractmethod
    def resolved(self, folder: str) -> str:
        """Return the folder's path without links."""

    @abstractmethod
    def _list(self, folder: str) -> dict[str, Entry]: ...

    @abstractmethod
    def _exists(self, path: str) -> bool: ...


class DiskFolders(Folders):
    def read(self, path: str, count: int | None = None) -> bytes:
        def attempt() -> bytes:
            with open(path, "rb") as file:
                return file.read(count)

        return retries.call(path, attempt)

    def resolved(self, folder: str) -> str:
        try:
            return retries.call(folder, lambda: os.path.realpath(folder, strict=True))
        except (OSError, retries.AccessError):  # listing it then says what is wrong
            return folder

    def _list(self, folder: str) -> dict[str, Entry]:
        def attempt() -> dict[str, Entry]:
            with os.scandir(folder) as scan:
                return dict(sorted((entry.name, _entry(entry)) for entry in scan))

        try:
            return retries.call(folder, attempt)
        except OSError as error:
            if error.errno not in retries.ABSENT:
                raise
            return {}

    def _exists(self, path: str) -> bool:
        return exists(path)


def _entry(entry: os.DirEntry[str]) -> Entry:
    try:
        return Entry.FOLDER if entry.is_dir() else Entry.FILE if entry.is_file() else Entry.OTHER
    except OSError as error:
        if error.errno in retries.ABSENT or isinstance(error, PermissionError):
            return Entry.OTHER  # a link that cannot be followed, which is named if a pattern takes it
        raise


class RemoteFolders(Folders):
    """Folders on a server. The `keys` are all that lies below `prefix`, and are relative to it.

    Folders elsewhere are listed when they are asked for.
    """

    def __init__(self, prefix: str, keys: list[str]) -> None:
        super().__init__()
        self._system = files.remote(prefix)
        for key in keys:
            folder, *parents, name = prefix, *key.split("/")
            for parent in parents:
                self._listed.setdefault(folder, {})[parent] = Entry.FOLDER
                folder = f"{folder}/{parent}"
            self._listed.setdefault(folder, {})[name] = Entry.FILE

    def read(self, path: str, count: int | None = None) -> bytes:
        return files.read(path, count)

    def resolved(self, folder: str) -> str:
        return folder

    def _list(self, folder: str) -> dict[str, Entry]:
        parts = (key.partition("/") for key in self._system.below(folder))
        return {name: Entry.FOLDER if slash else Entry.FILE for name, slash, _ in parts}

    def _exists(self, path: str) -> bool:
        return self._system.exists(path)
