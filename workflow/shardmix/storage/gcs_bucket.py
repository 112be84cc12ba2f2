"""Writing to `gs://`, through google-cloud-storage. The server refuses an object that lacks its stated MD5."""

import base64
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any

from shardmix.errors import require
from shardmix.storage import gcs
from shardmix.storage.bucket import BLOCK, MARK, Bucket, Content, StoredObject, content_type
from shardmix.storage.gcs import ONCE
from shardmix.storage.remote import absent
from shardmix.storage.retries import RemoteError

_ADVICE = "Check that the bucket exists, and the Google credentials and their permissions."


class GcsBucket(Bucket):
    def _opened(self) -> AbstractContextManager[tuple[Any, str]]:
        return gcs.bucket_of(f"{self.url}/", self._access, _ADVICE)

    def _list(self, folder: str) -> dict[str, int]:
        try:
            with self._opened() as (bucket, prefix):
                blobs = bucket.list_blobs(prefix=prefix + folder, **ONCE)
                return {blob.name.removeprefix(prefix): blob.size for blob in blobs}
        except FileNotFoundError:
            raise RemoteError("there is no such bucket", _ADVICE) from None

    def _look_up(self, key: str) -> StoredObject | None:
        with self._opened() as (bucket, prefix):
            blob = bucket.get_blob(prefix + key, **ONCE)
        if blob is None:
            return None
        md5 = base64.b64decode(blob.md5_hash or "").hex()
        return StoredObject(blob.size, md5, MARK.items() <= (blob.metadata or {}).items())

    def _download(self, key: str, take: Callable[[bytes], object]) -> None:
        with self._opened() as (bucket, prefix):
            blob = bucket.get_blob(prefix + key, **ONCE)
            for start in range(0, blob.size if blob else 0, BLOCK):
                last = min(start + BLOCK, blob.size) - 1
                take(blob.download_as_bytes(start=start, end=last, raw_download=True, checksum=None, **ONCE))
        if blob is None:
            raise absent(f"{self.url}/{key}")

    def _put(self, key: str, content: Content, replace: bool) -> None:
        is_there = require("google.api_core.exceptions", "gs").PreconditionFailed
        condition = {} if replace else {"if_generation_match": 0}
        with content.open() as file, self._opened() as (bucket, prefix), suppress(is_there):
            blob = bucket.blob(prefix + key, chunk_size=2 * BLOCK)
            blob.metadata, blob.md5_hash = MARK, content.md5_header(0)
            about = {"size": content.size, "content_type": content_type(key), "checksum": None}
            blob.upload_from_file(file, **about, **condition, **ONCE)

    def _delete(self, key: str) -> None:
        with suppress(FileNotFoundError), self._opened() as (bucket, prefix):
            bucket.delete_blob(prefix + key, **ONCE)

    def abort_unfinished(self, is_ours: Callable[[str], object]) -> None:
        """An unfinished upload cannot be listed here, and expires by itself."""
