"""Access to source files, wherever they are. Nothing here writes."""

import json
import os
from collections.abc import Mapping
from typing import NamedTuple

from shardmix.errors import ShardmixError
from shardmix.storage import retries, s3

# In a fingerprint, this is followed by a JSON object of the files that the source links to, with their fingerprints.
_LINKS = " links:"


class Status(NamedTuple):
    size: int
    modified: float
    fingerprint: str
    inode: object  # equal for two names of one file


def status(path: str) -> Status:
    if path.startswith(s3.SCHEME):
        size, modified, etag = s3.head(path)
        return Status(size, modified, f"{size}:etag:{etag}", path)
    info = retries.call(path, lambda: os.stat(path))
    fingerprint = f"{info.st_size}:{info.st_mtime_ns}:{info.st_ctime_ns}:{info.st_ino}"
    return Status(info.st_size, info.st_mtime, fingerprint, (info.st_dev, info.st_ino))


def with_links(fingerprint: str, linked: Mapping[str, str]) -> str:
    """The fingerprint of a file together with those of the files that hold some of its values, by path."""
    return fingerprint + _LINKS + json.dumps(linked) if linked else fingerprint


def own_fingerprint(fingerprint: str) -> str:
    return fingerprint.partition(_LINKS)[0]


def linked_fingerprints(fingerprint: str) -> dict[str, str]:
    return dict(json.loads(fingerprint.partition(_LINKS)[2] or "{}"))


def check_unchanged(path: str, fingerprint: str) -> None:
    """Check a file, and the files that its fingerprint links to."""
    _check_file(path, own_fingerprint(fingerprint))
    for linked_path, linked_fingerprint in linked_fingerprints(fingerprint).items():
        _check_file(linked_path, linked_fingerprint)


def _check_file(path: str, fingerprint: str) -> None:
    try:
        same = status(path).fingerprint == fingerprint
    except FileNotFoundError:
        same = False
    if not same:
        raise SourceChangedError(
            f"{path} changed during the run, so nothing was published. Run again once it is complete. "
            "The setting `settle` leaves files that are still arriving for later."
        )


class SourceChangedError(ShardmixError):
    """A source is no longer the file that was planned with."""
