"""Telling whether some bytes are those that a remote fingerprint stood for, without the object that had it.

Buckets and the hub name an object by a hash of its content. So a source that was never read in full, and has no
checksum, can still be recognised in a later copy. A fingerprint that is no such hash simply matches nothing.
"""

import hashlib
import re
from collections.abc import Iterable

_MIB = 1 << 20
_USUAL_PARTS = [size * _MIB for size in (5, 8, 10, 15, 16, 32, 50, 64, 100, 128)]  # of uploads to S3
_HASH = re.compile(r"(?P<size>\d+):(?:etag:(?P<md5>[0-9a-f]{32})(?:-(?P<parts>[1-9]\d*))?|hub:(?P<sha>[0-9a-f]+))")


def is_hash(fingerprint: str) -> bool:
    return _HASH.fullmatch(fingerprint) is not None


class _Parts:
    """The ETag of an upload in parts of one size, which is the MD5 of their MD5s."""

    def __init__(self, part_size: int) -> None:
        self._part_size, self._room = part_size, 0
        self._parts: list[hashlib._Hash] = []

    def update(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            if not self._room:
                self._parts.append(hashlib.md5(usedforsecurity=False))
                self._room = self._part_size
            taken, rest = rest[: self._room], rest[self._room :]
            self._parts[-1].update(taken)
            self._room -= len(taken)

    def hexdigest(self) -> str:
        return hashlib.md5(b"".join(part.digest() for part in self._parts), usedforsecurity=False).hexdigest()


class Comparison:
    """Is given a file's bytes in order, and then tells which of the `fingerprints` are theirs."""

    def __init__(self, fingerprints: Iterable[str]) -> None:
        stated = filter(None, map(_HASH.fullmatch, dict.fromkeys(fingerprints)))
        self._hashes = [(match, each) for match in stated for each in _hashes(match)]

    def update(self, data: bytes) -> None:
        for _, each in self._hashes:
            each.update(data)

    def matching(self) -> set[str]:
        return {match[0] for match, each in self._hashes if each.hexdigest() == (match["md5"] or match["sha"])}


def _hashes(stated: re.Match[str]) -> "list[_Parts | hashlib._Hash]":
    """The ways in which the stated hash may have been computed."""
    size = int(stated["size"])
    if stated["sha"]:  # The hub has SHA-256 for large files, and git's own id for small ones.
        return [hashlib.sha256() if len(stated["sha"]) == 64 else hashlib.sha1(b"blob %d\0" % size)]
    if not stated["parts"]:
        return [hashlib.md5(usedforsecurity=False)]
    count = int(stated["parts"])
    smallest = max(1, -(-size // (count * _MIB))) * _MIB
    fitting = {min(part, size) for part in (smallest, *_USUAL_PARTS) if -(-size // part) == count}
    return [_Parts(part) for part in fitting]
