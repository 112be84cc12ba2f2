"""Sources on a real S3-compatible server on loopback."""

import json
import os
from pathlib import Path

import boto3
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from moto.server import ThreadedMotoServer

import kit
import shardmix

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
