"""The file system of `root://` paths, through XRootD's own client, which finds a proxy, ticket or token by itself."""

import errno
import os
import posixpath
from threading import Lock
from typing import Any

from shardmix.errors import require
from shardmix.storage import access
from shardmix.storage.file_system import FileStatus
from shardmix.storage.remote import RemoteFileSystem, RemoteObject, absent, fingerprint_at
from shardmix.storage.retries import RemoteError

_TIMEOUT = 60  # seconds
_NOT_FOUND, _NOT_AUTHORIZED, _NOT_A_FOLDER = 3011, 3010, 3015  # a server's error numbers
_LOGIN_FAILED = (203, 204)  # the client's codes
_NO_CONNECTION = range(100, 200)
_DEFAULT_PORT = ":1094"
_ADVICE = f"Check the path, and the proxy, the ticket or the token in ${access.SIGNED_URLS}."


class XRootDFileSystem(RemoteFileSystem):
    takes_port = True

    def look_up(self, path: str) -> RemoteObject:
        if "?" in path:
            raise FileNotFoundError(errno.ENOENT, "XRootD takes the ? in its name for the start of options", path)
        about = _ask("stat", path)
        if _is_folder(about):
            raise absent(path)
        stamp = str(about.modtime)  # Its id and its ctime would differ between replicas.
        server = access.origin(path)
        inode = server.removesuffix(_DEFAULT_PORT), posixpath.normpath(f"/{path[len(server) :].lstrip('/')}")
        hint = (inode[0], about.id, about.size, about.modtime) if about.id.strip("0") else None
        status = FileStatus(about.size, about.modtime, fingerprint_at(path, about.size, stamp), inode, hint)
        return RemoteObject(status, _File(path).fetch)

    def is_folder(self, path: str) -> bool:
        try:
            return _is_folder(_ask("stat", path))
        except FileNotFoundError:
            return False

    def list_below(self, folder: str) -> list[str]:
        return self._walk(folder) if self.is_folder(folder) else []

    def _walk(self, folder: str) -> list[str]:
        found = []
        for entry in _ask("dirlist", folder, _client().flags.DirListFlags.STAT):
            if _is_folder(entry.statinfo or _ask("stat", f"{folder}/{entry.name}")):
                found += [f"{entry.name}/{path}" for path in self._walk(f"{folder}/{entry.name}")]
            else:
                found.append(entry.name)
        return found


class _File:
    """A file that is opened at its first read. The library closes it when it is dropped."""

    def __init__(self, path: str) -> None:
        self._path, self._lock = path, Lock()
        self._opened: Any = None

    def fetch(self, start: int, stop: int) -> bytes:
        with self._lock:
            if self._opened is None:
                file = _client().File()
                _result(self._path, file.open(access.signed(self._path), timeout=_TIMEOUT))
                self._opened = file
        return bytes(_result(self._path, self._opened.read(start, stop - start, timeout=_TIMEOUT)))


def _client() -> Any:
    # By default the library tries to connect for ten minutes, and `retries` would multiply that.
    os.environ.setdefault("XRD_CONNECTIONWINDOW", "10")
    os.environ.setdefault("XRD_CONNECTIONRETRY", "1")
    os.environ.setdefault("XRD_STREAMERRORWINDOW", "0")
    return require("XRootD.client", "xrootd")


def _ask(method: str, path: str, *arguments: object) -> Any:
    """Call a method of the library's `FileSystem` for the path's server."""
    server = access.origin(path)
    inner = access.signed(path)[len(server) + 1 :] or "/"
    return _result(path, getattr(_client().FileSystem(server), method)(inner, *arguments, timeout=_TIMEOUT))


def _is_folder(about: Any) -> bool:
    return bool(about.flags & _client().flags.StatInfoFlags.IS_DIR)


def _result(path: str, reply: tuple[Any, Any]) -> Any:
    """The result of a call that succeeded. A server's own words are left out, since they may repeat a token."""
    status, result = reply
    if status.ok and not status.code:  # A listing that lacks the part of one server is "ok" too, but has a code.
        return result
    if status.errno in (_NOT_FOUND, _NOT_A_FOLDER):
        raise absent(path)
    if status.errno == _NOT_AUTHORIZED or status.code in _LOGIN_FAILED:
        raise RemoteError(f"the server denies access to {path}", _ADVICE)
    if status.code in _NO_CONNECTION:
        raise RemoteError("the connection to the server fails")
    raise RemoteError(f"XRootD fails with code {status.code} and error number {status.errno}")
