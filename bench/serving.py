"""A server on loopback that answers late and counts what it sends. It speaks enough of S3 to list and read a bucket."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

_LISTED = "<Contents><Key>data/{}</Key><Size>{}</Size><LastModified>2024-01-01T00:00:00Z</LastModified></Contents>"


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, folder: Path, delay: float) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.delay = folder, delay
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.sent: list[int] = []  # the bytes of each reply


class _Handler(BaseHTTPRequestHandler):
    """Serves the folder's files as /bucket/data/NAME."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def do_GET(self) -> None:
        time.sleep(self.server.delay)
        if "list-type" in self.path:
            listed = "".join(_LISTED.format(path.name, path.stat().st_size) for path in self.server.folder.iterdir())
            body = f"<ListBucketResult>{listed}</ListBucketResult>".encode()
            self._start(200, len(body), {})
            self.wfile.write(body)
        elif (path := self.server.folder / self.path.rpartition("/")[2]).is_file():
            self._send(path)
        else:
            self._start(404, 0, {})

    do_HEAD = do_GET

    def _send(self, path: Path) -> None:
        size = path.stat().st_size
        headers = {"ETag": f'"{path.name}"', "Last-Modified": self.date_time_string(path.stat().st_mtime)}
        if self.command == "HEAD":
            self._start(200, size, headers)
            return
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        self._start(206, last + 1 - first, headers | {"Content-Range": f"bytes {first}-{last}/{size}"})
        with path.open("rb") as file:
            self.connection.sendfile(file, first, last + 1 - first)

    def _start(self, status: int, length: int, headers: dict[str, str]) -> None:
        self.server.sent.append(0 if self.command == "HEAD" else length)
        self.send_response_only(status)
        for name, value in (headers | {"Content-Length": str(length)}).items():
            self.send_header(name, value)
        self.end_headers()


@contextmanager
def served(folder: Path, delay: float) -> Iterator[Server]:
    with Server(folder, delay) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
