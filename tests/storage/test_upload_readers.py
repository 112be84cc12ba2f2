"""`shardmix.open` and `verify` on an upload."""

import datetime
import json
import threading
from decimal import Decimal
from pathlib import Path

import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

import bucket_kit
import kit
import server_kit
import shardmix
from bucket_kit import objects_of
from shardmix.errors import InputError, ShardmixError
from shardmix.model import uploaded
from shardmix.stages.verify import objects
from shardmix.storage import s3

pytestmark = pytest.mark.remote
SHARDS = {"shards": {"count": 3}, "parquet": {"row_group_rows": 7}}


def ids(url, version=None):
    return shardmix.open(url, version).scan().collect()["id"].to_list()


def test_versions_and_their_addresses(bucket):
    groups = kit.numbered({"a": [50]})
    old, new = (kit.run(groups, upload=bucket.url, seed=seed, **SHARDS) for seed in (1, 2))
    version = shardmix.open(f"{bucket.url}/")
    assert (version.path, version.manifest) == (f"{bucket.url}/versions/{new.path.name}", new.manifest)
    assert [bucket.get(path.removeprefix(f"{bucket.url}/")) for path in version.files()] == [
        path.read_bytes() for path in new.files()
    ]
    assert ids(bucket.url) == ids(Path(bucket.url), "current") == new.column()
    assert ids(bucket.url, old.path.name) == ids(f"{bucket.url}/versions/{old.path.name}") == old.column()
    scan = version.scan()
    kit.run(groups, upload=bucket.url, seed=3, keep_versions=1)
    with pytest.raises(Exception, match="`shardmix pin` keeps"):
        scan.collect()
    for url, words in [
        (version.path, "has no version"),
        (f"{bucket.url}/other", "has no uploaded version"),
        ("az://bucket/prefix", "at one of s3://"),
        ("s3://me:hush@bucket/prefix", "^This cannot be opened: an address must hold no credentials"),
    ]:
        with pytest.raises(InputError, match=words):
            shardmix.open(url)


def test_a_scan_answers_as_one_of_the_disk_does(bucket):
    columns = {
        "id": range(50),
        "kind": pa.array([f"k{n // 9}" for n in range(50)]).dictionary_encode(),
        "when": pa.array([datetime.datetime(2020, 1, 1, n % 24) for n in range(50)], pa.timestamp("ms", "UTC")),
        "price": [Decimal(n) / 4 for n in range(50)],
        "nested": [{"hits": [n] * (n % 3), "name": None if n % 2 else "x"} for n in range(50)],
        "fixed": pa.array([[n, -n] for n in range(50)], pa.list_(pa.float32(), 2)),
    }
    kit.write("data/f.parquet", columns)
    kit.run({"a": "data"}, upload=bucket.url, **SHARDS)
    odd = pl.col("id") % 2 == 1
    for query in [
        lambda scan: scan,
        lambda scan: scan.select("price", "id"),
        lambda scan: scan.select(pl.len()),
        lambda scan: scan.filter(odd).select("kind"),
        lambda scan: scan.filter(odd).head(12),
        lambda scan: scan.head(20).filter(odd),
        lambda scan: scan.slice(15, 10),
        lambda scan: scan.tail(3),
        lambda scan: scan.head(0),
        lambda scan: scan.sort("id").head(3),
        lambda scan: scan.with_row_index().filter(odd),
    ]:
        assert_frame_equal(*(query(shardmix.open(place).scan()).collect() for place in (bucket.url, "out")))


def test_equal_shards_are_one_object_and_are_all_read(bucket):
    kit.write("data/f.parquet", {"id": [7] * 30})
    kit.run({"a": "data"}, upload=bucket.url, **SHARDS)
    assert (len(bucket.sent()), ids(bucket.url)) == (1, [7] * 30)


def test_passing_faults_lose_and_double_no_row(bucket, monkeypatch):
    kit.write("data/f.parquet", {"id": range(200_000)})
    result = kit.run({"a": "data"}, upload=bucket.url, shards={"count": 1}, parquet={"row_group_rows": 30_000})
    monkeypatch.setattr(s3, "REQUEST_ATTEMPTS", 1)
    bucket.before = lambda request: 503 if len(bucket.seen) % 7 == 0 else None
    for bucket.seen in ([None] * offset for offset in range(7)):
        assert ids(bucket.url) == result.column()


def test_a_reader_that_polls_sees_only_whole_versions(bucket):
    groups, seen, done = kit.numbered({"a": [50]}), [], threading.Event()
    expected = [kit.run(groups, upload=bucket.url, keep_versions=9, **SHARDS).column()]

    def poll():
        while not done.is_set():
            try:
                seen.append(ids(bucket.url))
            except Exception as error:
                seen.append(error)

    (reader := threading.Thread(target=poll)).start()
    try:
        expected += [kit.run(groups, upload=bucket.url, keep_versions=9, seed=n, **SHARDS).column() for n in (1, 2)]
    finally:
        done.set()
        reader.join()
    assert seen
    assert [each for each in seen if each not in expected] == []


def test_a_version_that_goes_between_the_pointer_and_the_manifest(bucket):
    groups = kit.numbered({"a": [50]})
    old = kit.run(groups, upload=bucket.url, seed=1)
    stale, new = bucket.get("current.json"), kit.run(groups, upload=bucket.url, seed=2, keep_versions=1)
    fresh = bucket.get("current.json")
    bucket.put("current.json", stale)
    bucket.before = lambda request: bucket.put("current.json", fresh) if old.path.name in request.key else None
    assert ids(bucket.url) == new.column()


def test_verify_and_the_other_commands(bucket):
    result = kit.run(kit.numbered({"a": [50]}), upload=bucket.url, **SHARDS)
    assert kit.command("shardmix", "verify", bucket.url).stdout.startswith(f"OK: 3 shards of {bucket.url}/versions/")
    assert (
        f"OUTPUT/versions/{result.path.name}" in kit.command("shardmix", "verify", bucket.url, "--deep", code=2).stderr
    )
    assert "only verify takes an upload" in kit.command("shardmix", "status", bucket.url, code=2).stderr
    lost, cut, flipped = objects_of(result)
    bucket.delete(lost)
    bucket.put(cut, b"PAR1")
    bucket.put(flipped, bucket.get(flipped)[::-1])
    with pytest.raises(ShardmixError) as caught:
        objects.check(uploaded.resolve(bucket.url))
    assert all(
        words in str(caught.value) for words in ("is missing", "has 4 bytes", f"checksum: {bucket.url}/{flipped}")
    )


def test_a_denied_reader_is_not_sent_to_a_setting_of_groups(bucket):
    bucket.before = lambda request: 403
    with pytest.raises(InputError, match=r"endpoint\. Readers take the login .* address\.$"):
        shardmix.open(bucket.url)


def test_an_upload_on_a_web_server(bucket):
    result = kit.run(kit.numbered({"a": [50]}), upload=bucket.url, **SHARDS)
    with server_kit.web() as server:
        for key in bucket.listing():
            server.put(f"public/{key}", bucket.get(key))
        assert ids(f"{server.url}/public") == result.column()
        objects.check(uploaded.resolve(f"{server.url}/public"))


def test_google_cloud_storage(tmp_path):
    groups = kit.numbered({"a": [50]})
    with bucket_kit.google(tmp_path) as url:
        kit.run(groups, upload=url, seed=1, **SHARDS)
        deleted = shardmix.open(url).files()[0]
        result = kit.run(groups, upload=url, seed=2, keep_versions=1, **SHARDS)
        assert not kit.run(groups, upload=url, seed=2, keep_versions=1, **SHARDS).jobs
        assert ids(url) == result.column()
        assert "matches no data file" in kit.refusal({"a": deleted}, output="other")
        objects.check(uploaded.resolve(url))


def test_a_replaced_shard_and_an_edited_manifest_are_noticed(bucket):
    result = kit.run(kit.numbered({"a": [21]}), shards={"count": 2}, upload=bucket.url)
    first, second = (f"objects/{shard['sha256']}.parquet" for shard in result.manifest["splits"]["train"]["shards"])
    sound = bucket.get(first)
    bucket.put(first, bucket.get(second))
    with pytest.raises(Exception, match="rows of its manifest"):  # polars has an error of its own around ours.
        shardmix.open(bucket.url).scan().collect()
    bucket.put(first, sound)
    manifest = result.manifest
    manifest["splits"]["train"]["shards"].pop()
    bucket.put(f"versions/{result.path.name}/manifest.json", json.dumps(manifest).encode())
    assert "do not add up" in kit.command("shardmix", "verify", bucket.url, code=1).stderr
