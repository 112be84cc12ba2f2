"""Writing to a prefix of a bucket, and checking what was stored. `buckets.py` has the table of the implementations.

A scheme supplies single requests, whose errors are those of `remote.py`. All keys are relative to the prefix.
"""

import base64
import hashlib
import io
import mimetypes
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, NamedTuple, TypeVar

from shardmix.storage import access, retries

Result = TypeVar("Result")

MARK = {"writer": "shardmix"}  # Every object gets this metadata, and one without it is never deleted.
BLOCK = 8 << 20


@dataclass(frozen=True)
class Content:
    """Bytes to send, with the checksums that they had when they were first read."""

    open: Callable[[], IO[bytes]]
    size: int
    sha256: str
    part_size: int
    md5s: list[bytes]  # of each part

    @classmethod
    def read(cls, open: Callable[[], IO[bytes]], part_size: int | None) -> "Content":
        """`part_size` is a multiple of BLOCK, or None for one part."""
        whole, parts, size = hashlib.sha256(), [hashlib.md5(usedforsecurity=False)], 0
        with open() as file:
            while block := file.read(BLOCK):
                if size and part_size and size % part_size == 0:
                    parts.append(hashlib.md5(usedforsecurity=False))
                whole.update(block)
                parts[-1].update(block)
                size += len(block)
        return cls(open, size, whole.hexdigest(), part_size or size, [part.digest() for part in parts])

    @property
    def etag(self) -> str:
        """What a server that goes by MD5 calls these bytes."""
        if len(self.md5s) == 1:
            return self.md5s[0].hex()
        return f"{hashlib.md5(b''.join(self.md5s), usedforsecurity=False).hexdigest()}-{len(self.md5s)}"

    def md5_header(self, part: int) -> str:
        return base64.b64encode(self.md5s[part]).decode()


def content_type(key: str) -> str:
    """With this, a browser shows the report of a public bucket."""
    return mimetypes.guess_type(key)[0] or "application/octet-stream"


class StoredObject(NamedTuple):
    size: int
    etag: str
    is_marked: bool


class Bucket(ABC):
    """The public methods try again after a passing fault."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._access = access.of(url)._replace(anonymous=False)  # A group may read the same bucket without a login.
        self._name, _, self._prefix = f"{url}/".partition("://")[2].partition("/")

    def part_size(self, size: int) -> int | None:
        """The size of the parts in which an object is sent, if each has a checksum of its own."""
        return None

    @abstractmethod
    def _list(self, folder: str) -> dict[str, int]:
        """The sizes of the objects whose keys start with `folder`. A missing bucket is refused."""

    @abstractmethod
    def _look_up(self, key: str) -> StoredObject | None: ...

    @abstractmethod
    def _download(self, key: str, take: Callable[[bytes], object]) -> None:
        """Give the object to `take`, block by block. Raises FileNotFoundError if there is none."""

    @abstractmethod
    def _put(self, key: str, content: Content, replace: bool) -> None:
        """Store all of the content or nothing. Without `replace`, an object that is there stays."""

    @abstractmethod
    def _delete(self, key: str) -> None: ...

    @abstractmethod
    def abort_unfinished(self, is_ours: Callable[[str], object]) -> None:
        """Discard the parts that killed jobs have left for these keys."""

    def sizes(self, folder: str) -> dict[str, int]:
        return self._retrying(folder, lambda: self._list(folder), "list")

    def read(self, key: str) -> bytes | None:
        """A small object, or None if there is none."""

        def attempt() -> bytes | None:
            blocks: list[bytes] = []
            try:
                self._download(key, blocks.append)
            except FileNotFoundError:
                return None
            return b"".join(blocks)

        return self._retrying(key, attempt, "read")

    def write(self, key: str, data: bytes, replace: bool = True) -> None:
        """Store a small object. One that replaces another is checked."""
        content = Content.read(lambda: io.BytesIO(data), None)

        def attempt() -> None:
            self._put(key, content, replace)
            if replace and not self._holds(key, content):
                raise _StoredWronglyError

        self._retrying(key, attempt, "write")

    def send(self, key: str, content: Content) -> None:
        """Store and check the content, unless the object has it already."""

        def attempt() -> None:
            if not self._holds(key, content):
                self._put(key, content, replace=True)
                if not self._holds(key, content):
                    self._delete(key)
                    raise _StoredWronglyError

        self._retrying(key, attempt, "write")

    def delete_own(self, key: str) -> bool:
        """Delete an object if shardmix wrote it, and tell whether that was so."""

        def attempt() -> bool:
            if (found := self._look_up(key)) and found.is_marked:
                self._delete(key)
                return True
            return False

        return self._retrying(key, attempt, "delete")

    def _holds(self, key: str, content: Content) -> bool:
        """An ETag need not come from MD5, as under SSE-KMS. So an object with another one is read back."""
        if (found := self._look_up(key)) is None or found.size != content.size:
            return False
        if found.etag == content.etag:
            return True
        checksum = hashlib.sha256()
        self._download(key, checksum.update)
        return checksum.hexdigest() == content.sha256

    def _retrying(self, key: str, action: Callable[[], Result], verb: str) -> Result:
        return retries.call(f"{self.url}/{key}", action, verb)


class _StoredWronglyError(retries.RemoteError):
    def __init__(self) -> None:
        super().__init__("the server holds other bytes than it was sent")
