"""Opening HDF5 files, and looking for the files that their links name in the places where HDF5 would."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from shardmix.errors import first_line, require
from shardmix.storage import files, retries

# The options with which a file is opened, in the order in which they are tried. The first takes no lock. HDF5 opens a
# file that the process already has open only with the same options as before, and then takes no further lock.
_WAYS_TO_OPEN = [
    {"locking": locking, "swmr": swmr} for swmr in (False, True) for locking in (False, None, True, "best-effort")
]
_OPEN_IN_ANOTHER_WAY = re.compile("flag values don't match|flag not the same")


class OpenFiles:
    """The files of one source: its own, and those that it links to."""

    def __init__(self, closing: ExitStack) -> None:
        self._h5py = require("h5py", "hdf5")
        self._closing = closing
        self._files: dict[str, Any] = {}
        self._ways: dict[str, dict[str, Any]] = {}  # the options with which each local file was opened

    def open(self, path: str) -> Any:
        """Open a file once, and keep it open until `closing` ends."""
        if path not in self._files:
            if files.is_remote(path):
                file = self._h5py.File(self._closing.enter_context(files.open(path)), "r")
            else:
                file = self._open_local(path, _WAYS_TO_OPEN)
            self._files[path] = self._closing.enter_context(file)
        return self._files[path]

    def open_part(self, path: str, holder: str) -> Any:
        """Open a file that a virtual dataset in `holder` is made from. The caller closes it.

        HDF5 opens a part in the way of its holder, and gives fill values if it cannot. So no other way is tried.
        """
        return self._open_local(path, [self._ways.get(holder, _WAYS_TO_OPEN[0])])

    def _open_local(self, path: str, ways: list[dict[str, Any]]) -> Any:
        """Open a file in the first of these ways that suits how the process has it open, if it has."""
        way, *further = ways
        try:
            file = self._h5py.File(files.local_path(path), "r", **way)
        except OSError as error:
            if not _OPEN_IN_ANOTHER_WAY.search(str(error)):
                raise
            if not further:
                raise OSError("this process has it open with other options, so close it first") from None
            return self._open_local(path, further)
        self._ways[file.filename] = way
        return file


@contextmanager
def as_os_errors() -> Iterator[None]:
    """Turn h5py's errors into OSErrors, with the `errno` of the disk's fault where their text names one."""
    try:
        yield
    except (KeyError, RuntimeError, ValueError, TypeError) as error:
        if (stated := re.search(r"errno = (\d+)", str(error))) and int(stated[1]) in errno.errorcode:
            raise OSError(int(stated[1]), os.strerror(int(stated[1]))) from None
        raise OSError(first_line(error)) from None


def locate(name: str, holder: str, variable: str) -> str | None:
    """Find the file that a link in the file `holder` calls `name`, or give None.

    The places and their order are those of HDF5, which starts with the folders in the environment `variable`.
    """
    beside = os.path.dirname(holder)
    prefixes = [each.replace("${ORIGIN}", beside) for each in os.environ.get(variable, "").split(":") if each]
    folders = [*prefixes, beside, "", os.path.dirname(os.path.realpath(holder))]
    relative = os.path.basename(name) if os.path.isabs(name) else name
    candidates = [name] if os.path.isabs(name) else []
    candidates += [os.path.join(os.getcwd(), folder, relative) for folder in folders]
    return next(filter(exists, candidates), None)


def exists(path: str) -> bool:
    """Unlike `os.path.exists`, this does not take a failing disk for a missing file."""
    try:
        os.stat(path)
    except OSError as error:
        if error.errno in retries.ABSENT:
            return False
        raise
    return True
