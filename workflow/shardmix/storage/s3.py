"""The file system of `s3://` paths, and the listing of a bucket, both through pyarrow.

Credentials come from the usual AWS settings in each process, and are never stored.
"""

import errno
import io
import os
from functools import cache
from typing import TYPE_CHECKING, Any

from shardmix.storage import retries
from shardmix.storage.file_system import FileStatus, FileSystem

if TYPE_CHECKING:
    import pyarrow as pa

SCHEME = "s3://"
REQUEST_ATTEMPTS = 3  # The library repeats a single request. `retries` then repeats the whole step, more slowly.


class S3FileSystem(FileSystem):
    def open(self, path: str, buffer_size: int) -> io.BufferedReader:
        return io.BufferedReader(open_object(path), buffer_size)

    def open_native(self, path: str) -> "pa.NativeFile":
        return open_object(path)

    def status(self, path: str) -> FileStatus:
        from datetime import datetime

        with retries.call(path, lambda: open_object(path)) as file:
            size = file.size()
            headers = {key: value.decode() for key, value in file.metadata().items()}
        modified = datetime.fromisoformat(headers["Last-Modified"]).timestamp()
        etag = headers["ETag"].strip('"')
        return FileStatus(size, modified, f"{size}:etag:{etag}", inode=path)


@cache
def _filesystem(endpoint: str | None) -> Any:
    from pyarrow import fs

    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    strategy = fs.AwsStandardS3RetryStrategy(max_attempts=REQUEST_ATTEMPTS)
    return fs.S3FileSystem(
        endpoint_override=endpoint, region=region, connect_timeout=10, request_timeout=60, retry_strategy=strategy
    )


def filesystem() -> Any:
    """pyarrow's client for the endpoint that the environment names."""
    return _filesystem(os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL"))


def open_object(url: str) -> Any:
    """Open an object as pyarrow's file. The caller retries, since any later read may fail just as this may."""
    try:
        return filesystem().open_input_file(url.removeprefix(SCHEME))
    except FileNotFoundError:
        raise FileNotFoundError(errno.ENOENT, "No such object", url) from None


def below(url: str) -> list[str]:
    """The keys of all objects below a prefix, relative to it. The library follows the listing's pages."""
    from pyarrow import fs

    prefix = url.removeprefix(SCHEME)
    selector = fs.FileSelector(prefix, recursive=True, allow_not_found=True)
    found = retries.call(url, lambda: filesystem().get_file_info(selector))
    return [info.path[len(prefix) + 1 :] for info in found if info.is_file]


def is_object(url: str) -> bool:
    return bool(_info(url).is_file)


def exists(url: str) -> bool:
    """Whether it is an object, or a prefix with objects below it."""
    from pyarrow import fs

    return bool(_info(url).type != fs.FileType.NotFound)


def _info(url: str) -> Any:
    return retries.call(url, lambda: filesystem().get_file_info(url.removeprefix(SCHEME)))
