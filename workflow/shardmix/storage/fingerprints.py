"""Noticing that a source file changed between the plan and the job that reads it.

A fingerprint is the text in a file's `FileStatus` that changes when the file does. Where a source takes values from
other files, as an HDF5 file may, their fingerprints are appended to its own.

A local file's fingerprint ends in its inode number, which some file systems make up anew on each node. That number
only counts where it can be compared with the head's. The publish job runs beside the head, and checks every source.
"""

import json
import os
import re
import socket
from collections.abc import Mapping
from pathlib import Path

from shardmix.storage import disk, files
from shardmix.storage.retries import SourceChangedError as SourceChangedError

# In a fingerprint, this is followed by a JSON object of the files that the source links to, with their fingerprints.
_LINKS = " links:"
_LOCAL = re.compile(r"(\d+:-?\d+:-?\d+):\d+")  # size, mtime and ctime, and then the inode
_MOUNTS = Path("/proc/self/mountinfo")

_sees_heads_inodes = True  # `compare_from` sets this in a job's process.


def viewpoint(run: Path) -> str:
    """A text that is equal in two processes if they see the same inode numbers. `run` is a folder that both know."""
    return disk.digest(socket.gethostname(), disk.boot(), run.stat().st_ino)


def compare_from(run: Path, heads_viewpoint: str) -> None:
    """Tell this process from where the fingerprints that it will check were taken."""
    global _sees_heads_inodes
    _sees_heads_inodes = viewpoint(run) == heads_viewpoint


def without_inodes(fingerprint: str) -> str:
    """What is equal on all hosts of a fingerprint, and of those that it links to."""
    own = own_fingerprint(fingerprint)
    linked = {path: without_inodes(each) for path, each in linked_fingerprints(fingerprint).items()}
    return with_links(match[1] if (match := _LOCAL.fullmatch(own)) else own, linked)


def without_ctime(fingerprint: str) -> str:
    """What stays of a fingerprint when its file is renamed."""
    own = own_fingerprint(fingerprint)
    return re.sub(r"-?\d+(:\d+)$", r"\1", own) if _LOCAL.fullmatch(own) else own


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
        found = files.status(path).fingerprint
        same = found == fingerprint or (without_inodes(found) == without_inodes(fingerprint) and _is_renumbered(path))
    except FileNotFoundError:
        if not _sees_heads_inodes and not files.is_remote(path):
            raise SourceChangedError(
                f"{path} does not exist on {socket.gethostname()}, so nothing was published. "
                "Unless it was removed during the run, make sure that the nodes see the sources under the same path."
            ) from None
        same = False
    if not same:
        raise SourceChangedError(
            f"{path} changed during the run, so nothing was published. Run again once it is complete. "
            "The setting `settle` leaves files that are still arriving for later."
        )


def _is_renumbered(path: str) -> bool:
    """Whether the same file may have another inode number here than the head saw.

    FUSE can also renumber a file on one node, once the kernel has dropped it from its cache.
    """
    if not _sees_heads_inodes:
        return True
    device = os.stat(path).st_dev
    mount = rf"^\d+ \d+ {os.major(device)}:{os.minor(device)} .* - fuse"
    return _MOUNTS.exists() and bool(re.search(mount, _MOUNTS.read_text(errors="replace"), re.MULTILINE))
