"""Remote addresses and `storage`, as far as no server is needed."""

import hashlib
import io
import random
from types import SimpleNamespace

import pytest

import kit
from shardmix.config import loading
from shardmix.config.shaping import shaping
from shardmix.storage import access, content_hashes
from shardmix.storage.remote_file import RemoteFile, prefetching


def config(files, **group):
    return loading.validate({"groups": {"a": {"files": files} | group}, "output": "out"})


@pytest.mark.parametrize(
    "address",
    [
        "https://host/a.parquet?SECRET",
        "https://host/a.parquet#SECRET",
        "https://me:SECRET@host/a.parquet",
        "https://me:SECRET/x@host/a.parquet",
        "s3://bucket/a.parquet?X-Amz-Signature=SECRET",
        "s3://key:SECRET@bucket/a",
        "root://host:1094//a.root?authz=SECRET",
        "ftp://host/a?SECRET",
    ],
)
def test_secrets_are_refused_and_not_repeated(address):
    splits = {"train": {"files": address}}
    for message in (kit.refusal({"a": address}), kit.refusal({"a": "data"}, splits=splits)):
        assert "no credentials" in message
        assert "SECRET" not in message


@pytest.mark.parametrize("address", ["s3://b/part-?.parquet", "hf://datasets/o/n@v1/*", "root://h:1094//a?.root"])
def test_wildcards_revisions_and_ports_are_no_secrets(address):
    assert config(address).groups["a"].files == [address]


@pytest.mark.parametrize(
    ("group", "reason"),
    [
        ("ftp://host/a.csv", "must be on a disk or at"),
        ("https://127.0.0.1:9/*.parquet", "needs a listing"),
        ("https://127.0.0.1:9/folder/", "needs a listing"),
        ("gs://bucket-*/a.parquet", "pattern in the name of its bucket"),
        ({"files": "s3://b/a", "storage": {"secret_key": "SECRET"}}, "unknown key"),
        ({"files": "s3://b/a", "storage": {"endpoint": "https://me:SECRET@host"}}, "no credentials"),
        ({"files": "gs://b/a", "storage": {"region": "x"}}, "does not apply"),
    ],
)
def test_refusals(group, reason):
    message = kit.refusal({"a": group})
    assert reason in message
    assert "SECRET" not in message


def test_one_bucket_is_reached_in_one_way():
    assert "differ in storage" in kit.refusal({"a": "s3://b/a", "b": {"files": "s3://b/b", "storage": {"region": "x"}}})


@pytest.mark.parametrize(
    ("library", "address"),
    [("XRootD", "root://127.0.0.1:9//a"), ("huggingface_hub", "hf://datasets/o/n/a"), ("google", "gs://b/a")],
)
def test_a_missing_library_gives_the_install_command(library, address, monkeypatch):
    def not_installed(name):
        assert name.startswith(library)
        raise ModuleNotFoundError(name=library)

    monkeypatch.setattr("shardmix.errors.importlib", SimpleNamespace(import_module=not_installed))
    assert "pip install '.[" in kit.refusal({"a": address})


def test_storage_shapes_nothing():
    storage = {"anonymous": True, "endpoint": "http://127.0.0.1:9", "region": "x", "checksum": True}
    assert shaping(config("s3://b/a", storage=storage)) == shaping(config("s3://b/a"))


def test_a_signature_covers_only_what_lies_below_it(monkeypatch):
    monkeypatch.setenv(access.SIGNED_URLS, "https://h/d/?folder https://h/d/a?file")
    assert access.signed("https://h/d/a") == "https://h/d/a?file"
    assert access.signed("https://h/d/ab") == "https://h/d/ab?folder"
    assert access.signed("https://h/data") == "https://h/data"


def test_fingerprints_that_are_hashes():
    content = b"hello\n"
    hashes = [f"etag:{hashlib.md5(content).hexdigest()}", f"hub:{hashlib.sha256(content).hexdigest()}"]
    own = {f"6:{each}" for each in [*hashes, "hub:ce013625030ba8dba906f756967f9e9ca394464a"]}  # git hash-object
    comparison = content_hashes.Comparison([*own, "6:etag:" + "0" * 32, "6:1:2:3"])
    comparison.update(content)
    assert comparison.matching() == own


def test_a_remote_file_reads_as_a_local_one():
    rng = random.Random(0)
    content = rng.randbytes(3_000_000)
    file = io.BufferedReader(RemoteFile(len(content), lambda start, stop: content[start:stop]))
    places = [range(start := rng.randrange(3_100_000), start + rng.randrange(300_000)) for _ in range(100)]
    for place in prefetching(file, places, lambda place: [place[: len(place) // 2]], lambda _: rng.random() < 0.5):
        file.seek(place.start)
        assert file.read(len(place)) == content[place.start : place.stop]
    file.seek(5)
    assert file.read() == content[5:]
