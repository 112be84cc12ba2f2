"""The file system of `https://` and `http://` paths, through requests.

A server must answer requests for ranges, and say which version of the file each reply is from. Every reply is checked.
"""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any
from urllib.parse import unquote

from shardmix.errors import require
from shardmix.storage import access
from shardmix.storage.file_system import FileStatus
from shardmix.storage.remote import RemoteFileSystem, RemoteObject, absent, fingerprint_at
from shardmix.storage.retries import ObjectChangedError, RemoteError

_TIMEOUTS = (10, 60)  # seconds to connect, and of silence
_DOWNLOAD = "Download the file, and name the copy in the config."
_ADVICE = f"Check the address, and the login in ~/.netrc or the signature in ${access.SIGNED_URLS}."


class WebFileSystem(RemoteFileSystem):
    can_list = False
    takes_port = True
    settings = ("anonymous",)

    def look_up(self, path: str) -> RemoteObject:
        ranges = Ranges(path, access.signed(path), {}, _ADVICE)
        # This is no HEAD request, since a signature holds for only one method.
        with ranges.request(0, 1) as reply:
            headers = reply.headers
            is_empty = reply.status_code == 416 or headers.get("Content-Length") == "0"
            size = 0 if is_empty else _size(reply, 0, 1)
            if not is_empty:
                _ = reply.content  # Only a connection that was read to the end is used again.
        version = _version(headers)
        if size and not version:
            raise RemoteError(
                "the server gives no strong ETag and no Last-Modified, so changes would not show", _DOWNLOAD
            )
        modified = 0.0
        with suppress(ValueError):
            modified = parsedate_to_datetime(headers.get("Last-Modified", "")).timestamp()
        status = FileStatus(size, modified, fingerprint_at(path, size, version), inode=unquote(path))
        return RemoteObject(status, lambda start, stop: ranges.fetch(start, stop, size, version))

    def exists(self, path: str) -> bool:
        """This is asked of a table's index, which cannot be followed without listings."""
        return False


class Ranges:
    """Requests for parts of the file `path`, which is served at `url`. `advice` is for a server that refuses."""

    def __init__(self, path: str, url: str, headers: Mapping[str, str], advice: str) -> None:
        self._path, self._url, self._headers, self._advice = path, url, headers, advice

    def fetch(self, start: int, stop: int, size: int, version: str | None = None) -> bytes:
        """Bytes [start, stop), if the file still has this size and version."""
        with self.request(start, stop) as reply:
            if reply.status_code == 416 or _size(reply, start, stop) != size:
                raise ObjectChangedError
            if version is not None and _version(reply.headers) != version:
                raise ObjectChangedError
            return b"".join(reply.iter_content(stop - start))

    @contextmanager
    def request(self, start: int, stop: int) -> Iterator[Any]:
        """A reply whose body is yet to be read. The library's errors are not passed on, since they show the query."""
        requests = require("requests", "https")
        headers = {**self._headers, "Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
        # Any `auth` keeps requests from looking into ~/.netrc.
        auth = (lambda request: request) if self._headers or access.of(self._path).anonymous else None
        try:
            with _session(os.getpid()).get(
                self._url, headers=headers, auth=auth, stream=True, timeout=_TIMEOUTS
            ) as reply:
                if reply.status_code not in (200, 206, 416):
                    raise refusal(self._path, reply.status_code, self._advice)
                yield reply
        except requests.exceptions.SSLError as error:
            if "CERTIFICATE_VERIFY_FAILED" not in str(error):
                raise RemoteError("the encrypted connection failed") from None
            advice = "If you trust its authority, name that one's certificate in $REQUESTS_CA_BUNDLE."
            raise RemoteError("the server's certificate is not trusted", advice) from None
        except (requests.RequestException, ValueError) as error:
            is_lasting = isinstance(error, ValueError | requests.TooManyRedirects)
            problem = f"the request failed with {type(error).__name__}"
            raise RemoteError(problem, self._advice if is_lasting else "") from None


def refusal(path: str, code: int, advice: str) -> OSError:
    """The error for an HTTP status. Apart from a timeout and throttling, one below 500 will not change."""
    if code in (404, 410):
        return absent(path)
    return RemoteError(
        f"the server answers with status {code}", advice if code < 500 and code not in (408, 429) else ""
    )


@cache
def _session(process: int) -> Any:
    """A forked process must not use its parent's connections."""
    requests = require("requests", "https")
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=32))
    return session


def _size(reply: Any, start: int, stop: int) -> int:
    """The size of the whole file, from a reply that must hold just bytes [start, stop) of it as they are stored."""
    if reply.headers.get("Content-Encoding", "identity") != "identity":
        raise RemoteError("the server compresses its replies, so parts of the file cannot be read", _DOWNLOAD)
    if reply.status_code == 200 and start == 0 and reply.headers.get("Content-Length") == str(stop):
        return stop
    stated = re.fullmatch(r"bytes (\d+)-(\d+)/(\d+)", reply.headers.get("Content-Range", ""))
    if reply.status_code != 206 or not stated or (int(stated[1]), int(stated[2])) != (start, stop - 1):
        raise RemoteError("the server does not answer requests for a range of bytes as asked", _DOWNLOAD)
    return int(stated[3])


def _version(headers: Mapping[str, str]) -> str:
    """What tells one version of a file from the next. A weak ETag alone may stay while the bytes change."""
    etag = headers.get("ETag", "")
    if etag and not etag.startswith("W/"):
        return etag
    return f"{headers['Last-Modified']} {etag}" if "Last-Modified" in headers else ""
