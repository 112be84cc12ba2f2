"""Servers on loopback for each remote scheme. A `Place` is a folder on one of them."""

import hashlib
import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import pytest

COMMIT = "c" * 40


@dataclass
class Place:
    url: str
    storage: dict
    put: Callable[[str, bytes], object]

    def group(self, pattern="", **settings):
        return {"files": f"{self.url}/{pattern}".rstrip("/"), "storage": self.storage} | settings


class Web(BaseHTTPRequestHandler):
    """Serves `server.files` in ranges. The server's other attributes make it misbehave."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server = self.server
        path, _, query = self.path.partition("?")
        with server.lock:
            server.seen.append((self.path, dict(self.headers)))
            number = len(server.seen)
        server.before(number)
        if number in server.failing:
            return self.fail()
        if server.signature not in (None, query):
            return self.reply(403)
        return self.answer(unquote(path))

    do_HEAD = do_GET

    def fail(self):
        if self.server.status:
            self.reply(self.server.status)
        else:
            self.close_connection = True

    def answer(self, path):
        if (content := self.server.files.get(path)) is None:
            return self.reply(404)
        headers = self.server.validators(content)
        if not self.server.has_ranges:
            return self.reply(200, content, headers)
        first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        if not (part := content[first : last + 1]):
            return self.reply(416)
        self.server.sent += len(part)
        return self.reply(
            206, part, headers | {"Content-Range": f"bytes {first}-{first + len(part) - 1}/{len(content)}"}
        )

    def reply(self, status, body=b"", headers=None):
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


class Hub(Web):
    """A stand-in for the hub with one dataset, `org/name`. As there, files come from another host."""

    def answer(self, path):
        files = self.server.files
        if listing := re.fullmatch(r"/api/datasets/org/name/tree/[^/]+(.*)", path):
            names = [name for name in files if name.startswith(f"{listing[1]}/")]
            entries = [{"type": "file", "path": name[1:], "size": len(files[name]), "oid": "0"} for name in names]
            return self.reply(200, json.dumps(entries).encode()) if names else self.missing()
        if file := re.fullmatch(r"/datasets/org/name/resolve/[^/]+(.*)", path):
            if file[1] not in files:
                return self.missing()
            content = files[file[1]]
            location = f"http://localhost:{self.server.server_port}/cdn{file[1]}?Signature=from-the-hub"
            about = {"X-Linked-Etag": f'"{hashlib.sha256(content).hexdigest()}"', "X-Linked-Size": len(content)}
            return self.reply(302, headers=about | {"X-Repo-Commit": COMMIT, "Location": location})
        if path.startswith("/cdn/"):
            return super().answer(path.removeprefix("/cdn"))
        return self.reply(401, headers={"X-Error-Code": "RepoNotFound"})

    def missing(self):
        self.reply(404, headers={"X-Error-Code": "EntryNotFound"})


@contextmanager
def web(handler=Web, tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.socket.listen(64)
        server.url = f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}"
        server.files, server.seen, server.sent, server.lock = {}, [], 0, threading.Lock()
        server.failing, server.status, server.signature, server.has_ranges = (), 503, None, True
        server.validators = lambda content: {"ETag": f'"{hashlib.sha1(content).hexdigest()}"'}
        server.before = lambda number: None
        server.handle_error = lambda *_: None  # A client may hang up on a reply that it does not want.
        server.put = lambda name, content: server.files.__setitem__(f"/{name}", content)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def without_logins(patch, home):
    """Keep every client from looking for credentials, and from its default endpoint."""
    for name in [name for name in os.environ if re.match(r"AWS_|GOOGLE_|HF_|XRD_|X509_|(?i:\w+_proxy$)", name)]:
        patch.delenv(name)
    nowhere = "127.0.0.1:9"
    settings = {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": f"http://{nowhere}",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "GOOGLE_APPLICATION_CREDENTIALS": os.devnull,
        "GCE_METADATA_ROOT": nowhere,
        "HF_ENDPOINT": f"http://{nowhere}",
        "HF_HOME": str(home),
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "NETRC": os.devnull,
    }
    for name, value in settings.items():
        patch.setenv(name, value)


def needs_own_network():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.skip("needs a network with only loopback: run `make test-remote`")


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def s3():
    """Gives boto3's client and the endpoint. The bucket `bucket` is public."""
    import boto3
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy", "region_name": "us-east-1"}
    client = boto3.client("s3", endpoint_url=endpoint, **keys)
    client.create_bucket(Bucket="bucket", ACL="public-read")
    yield client, endpoint
    server.stop()


@contextmanager
def gcs():
    """Gives the endpoint of an emulator that has the bucket `bucket`."""
    from gcp_storage_emulator.server import create_server

    port = _free_port()
    server = create_server("127.0.0.1", port, in_memory=True, default_bucket="bucket")
    server.start()
    yield f"http://127.0.0.1:{port}"
    server.stop()


@contextmanager
def xrootd():
    """Gives the address of a folder, and the folder. The server listens on every address that there is."""
    needs_own_network()
    if not shutil.which("xrootd", path=os.defpath):
        pytest.skip("needs Debian's xrootd-server")
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o777)
        (folder := Path(name, "data")).mkdir()
        port = _free_port()
        command = [shutil.which("xrootd", path=os.defpath), "-R", "nobody", "-p", str(port), "-a", name, "-s"]
        with subprocess.Popen([*command, f"{name}/pid", folder], cwd=name, stderr=subprocess.DEVNULL) as process:
            try:
                while not _listens(port):
                    assert process.poll() is None, "xrootd did not start"
                    time.sleep(0.05)
                yield f"root://127.0.0.1:{port}/{folder}", folder
            finally:
                process.kill()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
