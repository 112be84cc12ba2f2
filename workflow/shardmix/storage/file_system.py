"""What a place that holds source files must offer. `files.py` has the table of the implementations."""

import io
from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    import pyarrow as pa


class FileStatus(NamedTuple):
    """What a file system tells about a file without reading it."""

    size: int  # in bytes
    modified: float  # in seconds since 1970
    fingerprint: str  # changes whenever the content may have changed
    inode: object  # equal for two names of one file
    hint: object = None  # the same, where a server may also give two files one value


class FileSystem(Protocol):
    """Read access to the files of one scheme. Each `path` is whole, with its scheme.

    A missing file raises FileNotFoundError, and any other failure an OSError that `retries.is_storage_fault` can judge.
    """

    def open(self, path: str, buffer_size: int) -> io.BufferedReader:
        """Open the file as seekable bytes, which are fetched at least `buffer_size` at a time.

        This does not retry. Any later read may fail just as the opening may, so the caller repeats its whole step.
        """

    def open_native(self, path: str) -> "pa.NativeFile":
        """Open the file as one of pyarrow's. This does not retry either."""

    def status(self, path: str) -> FileStatus:
        """Look the file up, and try again after a passing fault."""
