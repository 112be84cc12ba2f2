"""An upload holds all splits of several versions, so no pattern may take it for data."""

from pathlib import Path

import pytest

import kit
import shardmix
from shardmix.errors import InputError

pytestmark = pytest.mark.remote


def test_only_listed_shards_are_read(bucket):
    groups = kit.numbered({"a": [50]})
    for seed in (1, 2):
        kit.run(groups, upload=bucket.url, seed=seed, shards={"count": 2})
    version = shardmix.open(bucket.url)
    for key in bucket.listing():
        Path("download", key).parent.mkdir(parents=True, exist_ok=True)
        Path("download", key).write_bytes(bucket.get(key))
    for pattern in (bucket.url, f"s3://{bucket.name}", f"{bucket.url}/objects/*.parquet", version.path, "download"):
        with pytest.raises(InputError, match="is an upload of shardmix"):
            shardmix.load(pattern)
    assert "is an upload of shardmix" in kit.refusal({"a": bucket.url}, output="other")
    assert sorted(shardmix.load(version.files())["id"]) == list(range(50))


def test_a_prefix_within_the_sources(bucket):
    kit.numbered({"a": [50]})
    bucket.client.upload_file("data/a/f0.parquet", bucket.name, "mixed/f.parquet")
    for rest in ("", "/mixed", "/mixed/**/*.parquet"):
        assert "outside the input" in kit.refusal({"a": f"s3://{bucket.name}{rest}"}, upload=bucket.url)
    for seed in (1, 2):
        kit.run({"a": f"s3://{bucket.name}/mixed/*.parquet"}, upload=bucket.url, seed=seed)
    assert sorted(bucket.ids()) == list(range(50))
