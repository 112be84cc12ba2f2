"""Objects at `s3://`. Credentials come from the usual AWS settings in each process, and are never stored."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from shardmix.errors import first_line

SCHEME = "s3://"


@cache
def _filesystem(endpoint: str | None) -> Any:
    from pyarrow import fs

    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    return fs.S3FileSystem(endpoint_override=endpoint, region=region, connect_timeout=10, request_timeout=60)


def filesystem() -> Any:
    return _filesystem(os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL"))


@contextmanager
def _explained(url: str) -> Iterator[None]:
    """Give the library's errors the fields that messages are made from."""
    try:
        yield
    except OSError as error:
        reason = re.sub(r"^.*AWS Error ", "", first_line(error))
        advice = "" if isinstance(error, FileNotFoundError) else " (check the AWS credentials, region and endpoint)"
        raise OSError(error.errno, f"{reason}{advice}", url) from None


def open_object(url: str) -> Any:
    with _explained(url):
        return filesystem().open_input_file(url.removeprefix(SCHEME))


def head(url: str) -> tuple[int, float, str]:
    """Size, time of modification and ETag."""
    from datetime import datetime

    with open_object(url) as file:
        found = {key: value.decode() for key, value in file.metadata().items()}
        return file.size(), datetime.fromisoformat(found["Last-Modified"]).timestamp(), found["ETag"].strip('"')


def below(url: str) -> list[str]:
    """The keys of all objects below a prefix, relative to it. The library follows the listing's pages."""
    from pyarrow import fs

    prefix = url.removeprefix(SCHEME)
    with _explained(url):
        found = filesystem().get_file_info(fs.FileSelector(prefix, recursive=True, allow_not_found=True))
    return [info.path[len(prefix) + 1 :] for info in found if info.is_file]


def is_object(url: str) -> bool:
    with _explained(url):
        return bool(filesystem().get_file_info(url.removeprefix(SCHEME)).is_file)
