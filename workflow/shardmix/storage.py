"""Access to source files, wherever they are. Nothing here writes."""

import os
from typing import NamedTuple

from shardmix import s3
from shardmix.errors import ShardmixError
from shardmix.model import Source


class Status(NamedTuple):
    size: int
    modified: float
    fingerprint: str
    inode: object  # equal for two names of one file


def status(path: str) -> Status:
    if path.startswith(s3.SCHEME):
        size, modified, etag = s3.head(path)
        return Status(size, modified, f"{size}:etag:{etag}", path)
    info = os.stat(path)
    fingerprint = f"{info.st_size}:{info.st_mtime_ns}:{info.st_ctime_ns}:{info.st_ino}"
    return Status(info.st_size, info.st_mtime, fingerprint, (info.st_dev, info.st_ino))


def check_unchanged(path: str, fingerprint: str) -> None:
    try:
        same = status(path).fingerprint == fingerprint
    except FileNotFoundError:
        same = False
    if not same:
        raise SourceChangedError(
            f"{path} changed during the run, so nothing was published. Run again once it is complete. "
            "The setting `settle` leaves files that are still arriving for later."
        )


def check_source(source: Source) -> None:
    check_unchanged(source.path, source.fingerprint)


class SourceChangedError(ShardmixError):
    """A source is no longer the file that was planned with."""
