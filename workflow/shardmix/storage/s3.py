"""The file system of `s3://` paths, through pyarrow.

Credentials come from the usual AWS settings in each process, and are never stored.
"""

import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import cache
from typing import Any

from shardmix.storage import access, retries
from shardmix.storage.file_system import FileStatus
from shardmix.storage.remote import RemoteFileSystem, RemoteObject, absent

SCHEME = "s3://"
REQUEST_ATTEMPTS = 3  # The library repeats a single request. `retries` then repeats the whole step, more slowly.


class S3FileSystem(RemoteFileSystem):
    settings = ("anonymous", "endpoint", "region")

    def look_up(self, path: str) -> RemoteObject:
        if "/" not in (key := path.removeprefix(SCHEME)):
            raise absent(path)
        try:
            with _plain_names():
                file = client(path).open_input_file(key)
        except FileNotFoundError:
            raise absent(path) from None
        size, headers = file.size(), {name: value.decode() for name, value in file.metadata().items()}
        modified = datetime.fromisoformat(headers["Last-Modified"]).timestamp()
        etag = headers["ETag"].strip('"')
        status = FileStatus(size, modified, f"{size}:etag:{etag}", inode=posixpath.normpath(path))
        return RemoteObject(status, lambda start, stop: file.read_at(stop - start, start))

    def list_below(self, folder: str) -> list[str]:
        from pyarrow import fs

        prefix = folder.removeprefix(SCHEME)
        with _plain_names():
            found = client(folder).get_file_info(fs.FileSelector(prefix, recursive=True, allow_not_found=True))
        return [info.path[len(prefix) + 1 :] for info in found if info.is_file]

    def is_object(self, path: str) -> bool:
        return bool(_info(path).is_file)

    def exists(self, path: str) -> bool:
        from pyarrow import fs

        return bool(_info(path).type != fs.FileType.NotFound)


def _info(path: str) -> Any:
    return retries.call(path, _plain_names()(lambda: client(path).get_file_info(path.removeprefix(SCHEME))))


@contextmanager
def _plain_names() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if "Empty path component" not in str(error):
            raise
        advice = "Write the address without that, and rename any such key."
        raise retries.RemoteError("its address or a key below it has //, which pyarrow cannot read", advice) from None


def with_environment(given: access.Access) -> access.Access:
    """A group's `storage` comes before the environment."""
    variable = os.environ.get
    return given._replace(
        endpoint=given.endpoint or variable("AWS_ENDPOINT_URL_S3") or variable("AWS_ENDPOINT_URL"),
        region=given.region or variable("AWS_REGION") or variable("AWS_DEFAULT_REGION"),
    )


def client(path: str) -> Any:
    """pyarrow's client for a path's bucket."""
    given = with_environment(access.of(path))
    return _client(given.endpoint, given.region, given.anonymous, os.getpid())


@cache
def _client(endpoint: str | None, region: str | None, anonymous: bool, process: int) -> Any:
    """A forked process must not use its parent's connections."""
    from pyarrow import fs

    return fs.S3FileSystem(
        endpoint_override=endpoint,
        region=region,
        anonymous=anonymous,
        connect_timeout=10,
        request_timeout=60,
        retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=REQUEST_ATTEMPTS),
    )
