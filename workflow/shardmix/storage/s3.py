"""Objects at `s3://`. Credentials come from the usual AWS settings in each process, and are never stored."""

import errno
import os
from functools import cache
from typing import Any

from shardmix.storage import retries

SCHEME = "s3://"
REQUEST_ATTEMPTS = 3  # The library repeats a single request. `retries` then repeats the whole step, more slowly.


@cache
def _filesystem(endpoint: str | None) -> Any:
    from pyarrow import fs

    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    strategy = fs.AwsStandardS3RetryStrategy(max_attempts=REQUEST_ATTEMPTS)
    return fs.S3FileSystem(
        endpoint_override=endpoint, region=region, connect_timeout=10, request_timeout=60, retry_strategy=strategy
    )


def filesystem() -> Any:
    return _filesystem(os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL"))


def open_object(url: str) -> Any:
    """The caller retries, since any later read may fail just as this may."""
    try:
        return filesystem().open_input_file(url.removeprefix(SCHEME))
    except FileNotFoundError:
        raise FileNotFoundError(errno.ENOENT, "No such object", url) from None


def head(url: str) -> tuple[int, float, str]:
    """Size, time of modification and ETag."""
    from datetime import datetime

    with retries.call(url, lambda: open_object(url)) as file:
        found = {key: value.decode() for key, value in file.metadata().items()}
        return file.size(), datetime.fromisoformat(found["Last-Modified"]).timestamp(), found["ETag"].strip('"')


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
