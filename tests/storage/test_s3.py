"""Sources on a real S3-compatible server on loopback."""

import json
import os
import shutil
import threading
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import boto3
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from moto.server import ThreadedMotoServer

import kit
import shardmix
from shardmix.storage import files, retries, s3

SECRET = "dummy-secret-that-must-not-leak"


@pytest.fixture(scope="module")
def client():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    settings = {"ENDPOINT_URL": endpoint, "ACCESS_KEY_ID": "dummy", "SECRET_ACCESS_KEY": SECRET, "REGION": "us-east-1"}
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in (settings | {"EC2_METADATA_DISABLED": "true"}).items():
            patch.setenv(f"AWS_{name}", value)
        client = boto3.client("s3", endpoint_url=endpoint)
        client.create_bucket(Bucket="bucket")
        yield client
    server.stop()


def put(client, key, ids):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table({"id": ids}), sink, row_group_size=4)
    client.put_object(Bucket="bucket", Key=key, Body=sink.getvalue().to_pybytes())


def test_a_real_run_and_etags(client):
    for index in range(3):
        put(client, f"jets/day={index}/a b.parquet", range(10 * index, 10 * index + 10))
    client.put_object(Bucket="bucket", Key="jets/_SUCCESS", Body=b"")
    groups, settings = {"a": "s3://bucket/jets/**/*.parquet"}, {"shuffle": "none", "shards": {"count": 3}}
    done = kit.command("shardmix", "run", kit.config_file(groups, **settings))
    assert kit.published().table().to_pydict() == {"id": list(range(30)), "day": [str(n // 10) for n in range(30)]}
    written = b"".join(path.read_bytes() for path in Path().rglob("*") if path.is_file())
    assert SECRET.encode() not in written + (done.stdout + done.stderr).encode()
    put(client, "jets/day=0/a b.parquet", range(10))
    assert not kit.run(groups, **settings).jobs
    put(client, "jets/day=0/a b.parquet", range(50, 60))
    assert kit.checked(groups, **settings).written == 1
    assert shardmix.load("s3://bucket/jets", rank=1, world_size=2)["id"].to_list() == list(range(15, 30))


def test_an_object_opens_as_a_seekable_file(client):
    client.put_object(Bucket="bucket", Key="plain/digits", Body=b"0123456789")
    with files.open("s3://bucket/plain/digits") as file:
        assert (file.seek(4), file.read(3), file.read()) == (4, b"456", b"789")
    assert files.status("s3://bucket/plain/digits").size == 10
    with pytest.raises(FileNotFoundError):
        files.open("s3://bucket/plain/missing")


def test_paged_listings(client):
    for index in range(1005):
        client.put_object(Bucket="bucket", Key=f"many/a{index}.txt", Body=b"")
    put(client, "many/z1.parquet", [1])
    put(client, "many/z2.parquet", [2])
    assert kit.run({"a": "s3://bucket/many/z{1..2}.parquet"}, shuffle="none").column() == [1, 2]
    assert kit.run({"a": "s3://bucket/many/z2.parquet"}, output="one").column() == [2]


def test_refusals(client):
    assert "matches no" in kit.refusal({"a": "s3://bucket/nothing/*.parquet"})
    message = kit.refusal({"a": f"s3://dummy:{SECRET}@bucket/x"})
    assert "no credentials" in message
    assert SECRET not in json.dumps(message)


class Flaky(BaseHTTPRequestHandler):
    """Passes requests on to the test's server, and answers those that it is told to with an error of its own."""

    protocol_version = "HTTP/1.1"

    def answer(self):
        server = self.server
        with server.lock:
            server.requests += 1
            failing = server.requests in server.failing
        status, headers, body = server.status, [("Content-Length", "0")], b""
        if not failing:
            with closing(HTTPConnection(server.target)) as connection:
                connection.request(self.command, self.path, headers=dict(self.headers))
                reply = connection.getresponse()
                status, headers, body = reply.status, reply.getheaders(), reply.read()
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_HEAD = answer


@pytest.fixture
def proxy(client, monkeypatch):
    put(client, "flaky/a.parquet", [1, 2])
    put(client, "flaky/b.parquet", [3])
    with ThreadingHTTPServer(("127.0.0.1", 0), Flaky) as server:
        server.target = os.environ["AWS_ENDPOINT_URL"].removeprefix("http://")
        server.lock, server.requests, server.failing, server.status = threading.Lock(), 0, (), 503
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(retries, "PAUSES", (0, 0, 0))
        monkeypatch.setattr(s3, "REQUEST_ATTEMPTS", 1)  # the library's own pauses cannot be shortened
        yield server
        server.shutdown()


def test_three_503_replies_at_any_point_of_a_run(proxy):
    def run(output):
        proxy.requests = 0
        result = kit.run({"a": "s3://bucket/flaky"}, output=output, on_bad_file="skip", shuffle="none")
        assert (result.column(), result.manifest["skipped"]) == ([1, 2, 3], [])

    run("healthy")
    for first in range(1, proxy.requests + 1, 3):
        proxy.failing = range(first, first + 3)
        run(f"passing{first}")
        proxy.failing = range(first, 10**9)
        with pytest.raises(retries.StorageError, match=r"s3://bucket/flaky.*503"):
            run("lasting")
        shutil.rmtree("lasting", ignore_errors=True)


def test_503_replies_to_load_and_to_a_deep_check(proxy):
    kit.run({"a": "s3://bucket/flaky"})
    proxy.failing = range(proxy.requests + 1, 10**9, 9)
    assert shardmix.load("s3://bucket/flaky")["id"].to_list() == [1, 2, 3]
    assert kit.deep()[0].startswith("OK")


def test_denied_access_is_not_retried(proxy):
    proxy.failing, proxy.status = range(10**9), 403
    assert "Check the AWS credentials" in kit.refusal({"a": "s3://bucket/flaky/*.parquet"}, on_bad_file="skip")
    assert proxy.requests == 1


def test_a_delta_table_and_files_that_are_left_out(client):
    deltalake = pytest.importorskip("deltalake")
    for ids in ([1, 2], [3]):
        deltalake.write_deltalake("t", pa.table({"id": ids, "k": ["x"] * len(ids)}), mode="overwrite", partition_by="k")
    for path in filter(Path.is_file, Path("t").rglob("*")):
        client.put_object(Bucket="bucket", Key=f"lake/{path}", Body=path.read_bytes())
    for name in ("notes.csv", "metadata", "t/k=x/about.json"):
        client.put_object(Bucket="bucket", Key=f"lake/{name}", Body=b"{}")
    for pattern in ("lake", "lake/t/**/*.parquet", "lake/t/k=x/*"):
        with pytest.warns(UserWarning, match="leaves out") as caught:
            assert shardmix.load(f"s3://bucket/{pattern}")["id"].to_list() == [3]
        assert any("Delta table does not list" in str(warning.message) for warning in caught)
    assert "of another format than the rest: s3://bucket/lake/notes.csv" in kit.run({"a": "s3://bucket/lake"}).summary
