"""The file system of `gs://` paths, through google-cloud-storage. Credentials are Google's application defaults.

pyarrow's client is not used, since it asks for the whole rest of an object at each read.
"""

import base64
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from shardmix.errors import require
from shardmix.storage import access, web
from shardmix.storage.file_system import FileStatus
from shardmix.storage.remote import RemoteFileSystem, RemoteObject, absent, fingerprint_at
from shardmix.storage.retries import RemoteError

_ADVICE = "Check the Google credentials, or set storage: {anonymous: true} for a public bucket."
ONCE = {"retry": None, "timeout": (10, 60)}  # `retries` repeats the whole step.


class GcsFileSystem(RemoteFileSystem):
    settings = ("anonymous", "endpoint")

    def look_up(self, path: str) -> RemoteObject:
        with bucket_of(path) as (bucket, key):
            blob = bucket.get_blob(key, **ONCE) if key else None
        if blob is None:
            raise absent(path)

        def fetch(start: int, stop: int) -> bytes:
            with bucket_of(path) as (bucket, key):
                same = bucket.blob(key, generation=blob.generation)
                return bytes(
                    same.download_as_bytes(start=start, end=stop - 1, raw_download=True, checksum=None, **ONCE)
                )

        md5 = base64.b64decode(blob.md5_hash or "").hex()  # A composite object has none.
        fingerprint = f"{blob.size}:etag:{md5}" if md5 else fingerprint_at(path, blob.size, str(blob.generation))
        return RemoteObject(FileStatus(blob.size, blob.updated.timestamp(), fingerprint, inode=path), fetch)

    def list_below(self, folder: str) -> list[str]:
        try:
            with bucket_of(folder) as (bucket, key):
                prefix = f"{key}/" if key else ""
                names = [blob.name for blob in bucket.list_blobs(prefix=prefix, **ONCE)]
        except FileNotFoundError:
            return []
        return [name.removeprefix(prefix) for name in names if not name.endswith("/")]


@contextmanager
def bucket_of(path: str, given: access.Access | None = None, advice: str = _ADVICE) -> Iterator[tuple[Any, str]]:
    """The library's bucket for a path, and the key in it. Until the context ends, the library's errors become ours."""
    require("google.cloud.storage", "gs")
    replies, logins = require("google.api_core.exceptions", "gs"), require("google.auth.exceptions", "gs")
    name, _, key = path.removeprefix("gs://").partition("/")
    try:
        yield _client(given or access.of(path), os.getpid()).bucket(name), key
    except replies.GoogleAPICallError as error:
        raise web.refusal(path, int(error.code or 500), advice) from None
    except (logins.DefaultCredentialsError, logins.RefreshError):
        raise RemoteError("there are no valid credentials", advice) from None
    except Exception as error:  # It passes on those of requests and urllib3.
        raise RemoteError(f"the request failed with {type(error).__name__}") from None


@cache
def _client(given: access.Access, process: int) -> Any:
    """A forked process must not use its parent's connections."""
    credentials = require("google.auth.credentials", "gs").AnonymousCredentials() if given.anonymous else None
    options = {"api_endpoint": given.endpoint.rstrip("/")} if given.endpoint else None
    return require("google.cloud.storage", "gs").Client(project=None, credentials=credentials, client_options=options)
