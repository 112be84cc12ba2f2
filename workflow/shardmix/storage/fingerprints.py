"""Noticing that a source file changed between the plan and the job that reads it.

A fingerprint is the text in a file's `FileStatus` that changes when the file does. Where a source takes values from
other files, as an HDF5 file may, their fingerprints are appended to its own.
"""

import json
from collections.abc import Mapping

from shardmix.errors import ShardmixError
from shardmix.storage import files

# In a fingerprint, this is followed by a JSON object of the files that the source links to, with their fingerprints.
_LINKS = " links:"


def with_links(fingerprint: str, linked: Mapping[str, str]) -> str:
    """The fingerprint of a file together with those of the files that hold some of its values, by path."""
    return fingerprint + _LINKS + json.dumps(linked) if linked else fingerprint


def own_fingerprint(fingerprint: str) -> str:
    """The part of a fingerprint that is about the file itself."""
    return fingerprint.partition(_LINKS)[0]


def linked_fingerprints(fingerprint: str) -> dict[str, str]:
    """The fingerprints that `with_links` added, by the paths of the linked files."""
    return dict(json.loads(fingerprint.partition(_LINKS)[2] or "{}"))


def check_unchanged(path: str, fingerprint: str) -> None:
    """Raise SourceChangedError if the file, or one that its fingerprint links to, has changed or is gone."""
    _check_file(path, own_fingerprint(fingerprint))
    for linked_path, linked_fingerprint in linked_fingerprints(fingerprint).items():
        _check_file(linked_path, linked_fingerprint)


def _check_file(path: str, fingerprint: str) -> None:
    try:
        same = files.status(path).fingerprint == fingerprint
    except FileNotFoundError:
        same = False
    if not same:
        raise SourceChangedError(
            f"{path} changed during the run, so nothing was published. Run again once it is complete. "
            "The setting `settle` leaves files that are still arriving for later."
        )


class SourceChangedError(ShardmixError):
    """A source is no longer the file that was planned with."""
