"""Telling a fault of the storage from a fault of a file, and trying again after one that may pass.

Neither a passing fault nor a denied permission says anything about a file's content. They therefore leave this module
as errors that no caller takes for a bad file.
"""

import errno
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence, Sized
from typing import TypeVar

from shardmix.errors import InputError, ShardmixError

Result = TypeVar("Result")
Tables = TypeVar("Tables", bound=Sequence[Sized])

PAUSES: tuple[float, ...] = (0.5, 1, 2, 4, 8)  # seconds before each further attempt

# The path leads to no file, as a dangling link does.
ABSENT = frozenset({errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG})
# Damaged content causes these, as when an index points to a negative offset.
_FROM_CONTENT = frozenset({errno.EINVAL, errno.EOVERFLOW, errno.EISDIR})
# These come from the disk that is written to, and have messages of their own.
_FROM_WRITING = frozenset({errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG})

# pyarrow gives S3's replies as text only. Apart from a timeout and throttling, a 3xx or 4xx reply will not change.
_S3_ERROR = "AWS Error "
_S3_REFUSAL = re.compile(r"ACCESS_DENIED|ACCESS_KEY|SIGNATURE|NO_SUCH_|NOT_FOUND|HTTP status (?!408|429)[34]")
_PUBLIC = "A public bucket needs storage: {anonymous: true}."


class StorageError(ShardmixError):
    """The disk, the network or the server kept failing. The file may well be healthy."""


class AccessError(InputError):
    """The storage refuses access. `on_bad_file: skip` does not pass over that."""


class SourceChangedError(ShardmixError):
    """A source is no longer the file that was planned with."""


class RemoteError(OSError):
    """A server failed, which may pass. With `advice` it has refused, and would do so again.

    This is an OSError, so that the libraries that read a remote file take it as they take a fault of a disk.
    """

    def __init__(self, problem: str, advice: str = "") -> None:
        super().__init__(errno.EIO, problem)
        self.advice = advice


class ObjectChangedError(RemoteError):
    """A reply is from another version of the object than the replies before."""

    def __init__(self) -> None:
        super().__init__("it changed while it was read")


def call(path: str, action: Callable[[], Result], verb: str = "read") -> Result:
    """Do something with the file or folder at `path`, and do it again after each passing fault."""
    attempts = _Attempts(path, verb)
    while True:
        try:
            return action()
        except Exception as error:
            attempts.wait_or_raise(error)


def resume(path: str, read: Callable[[int], Iterator[Tables]], start: int, stop: int) -> Iterator[Tables]:
    """Rows [start, stop) from `read(first_row)`. After a passing fault it goes on at the first row not yet given."""
    attempts = _Attempts(path)
    while True:
        try:
            for tables in read(start):
                if rows := sum(map(len, tables)):
                    start += rows
                    attempts.failures = 0
                yield tables
            return
        except Exception as error:
            attempts.wait_or_raise(error)
        if start >= stop:
            return


def is_storage_fault(error: BaseException) -> bool:
    """Whether the system or a server failed or refused, so that the error says nothing about the file."""
    if not isinstance(error, OSError):
        return False
    if error.errno is None or error.errno <= 0:
        return _S3_ERROR in str(error)
    return error.errno not in ABSENT | _FROM_CONTENT | _FROM_WRITING


class _Attempts:
    """Counts the failures in a row at one path."""

    def __init__(self, path: str, verb: str = "read") -> None:
        self._path, self._verb = path, verb
        self._unrelated = sys.exception()  # what the caller was handling, which Python chains to every new error
        self.failures = 0

    def wait_or_raise(self, error: Exception) -> None:
        """Return, after a pause, only if another attempt is worth making."""
        fault = self._fault_behind(error)
        if fault is None:
            raise error
        if isinstance(fault, ObjectChangedError):
            raise SourceChangedError(
                f"{self._path} changed during the run, so nothing was published. Run again once it is complete."
            ) from None
        _, from_s3, reply = str(fault).rpartition(_S3_ERROR)
        problem = f"Cannot {self._verb} {self._path}: {(fault.strerror or reply).rstrip(' .:')}"
        if from_s3 and _S3_REFUSAL.search(reply):
            raise AccessError(f"{problem}. Check the AWS credentials, region and endpoint. {_PUBLIC}") from None
        if isinstance(fault, RemoteError) and fault.advice:
            raise AccessError(f"{problem}. {fault.advice}") from None
        if isinstance(fault, PermissionError):
            raise AccessError(f"{problem}. Get permission to read it, or narrow the group's files.") from None
        if self.failures == len(PAUSES):
            storage = "the server answers" if isinstance(fault, RemoteError) else "the disk or the mount works"
            storage = "S3 answers, and check the AWS endpoint and region" if from_s3 else storage
            raise StorageError(
                f"{problem}. It failed {self.failures + 1} times in a row, through no fault of the data. "
                f"Run again once {storage}."
            ) from None
        time.sleep(PAUSES[self.failures])
        self.failures += 1

    def _fault_behind(self, error: BaseException | None) -> OSError | None:
        """Libraries and readers turn the system's errors into their own, so the whole chain is searched."""
        while error is not None and error is not self._unrelated and not isinstance(error, StorageError | AccessError):
            if isinstance(error, OSError) and is_storage_fault(error):
                return error
            error = error.__cause__ or error.__context__
        return None
