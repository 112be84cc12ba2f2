"""What runs with `upload` send, keep and delete."""

from pathlib import Path

import pytest

import kit
from bucket_kit import objects_of
from shardmix.stages.publish import cleanup
from shardmix.storage.workspace import Workspace

pytestmark = pytest.mark.remote
GROUPS = {"a": "data/a"}


@pytest.fixture
def run(bucket):
    kit.numbered({"a": [40, 20]})
    return lambda **settings: kit.run(GROUPS, **{"upload": bucket.url, "shards": {"rows": 20}} | settings)


@pytest.mark.plots
def test_a_version_with_splits_and_an_export(bucket, run):
    settings = {
        "splits": {"train": {"fraction": 0.7}, "val": {"fraction": 0.3}},
        "export": {"hdf5": {"datasets": {"rows": {"columns": "x"}}}},
    }
    result = run(**settings)
    writes = bucket.writes()
    assert (writes[0], writes[-1]) == (("PUT", "shardmix-owner.json"), ("PUT", "current.json"))
    assert sorted(key for _, key in writes) == sorted(bucket.listing())
    assert bucket.holds_only(result)
    assert {Path(key).suffix for key in bucket.listing()} >= {".parquet", ".h5", ".yaml", ".svg", ".html"}
    assert (bucket.ids(), bucket.ids(split="val")) == (result.column(), result.column(split="val"))
    assert (run(**settings).jobs, bucket.writes()) == ([], [])


def test_it_can_be_added_and_removed_under_append_and_sends_no_shard_twice(bucket, run):
    first = run(update="append", upload=None)
    again = run(update="append")
    assert (again.path, set(again.kinds), bucket.sent()) == (first.path, {"upload"}, objects_of(first))
    assert run(update="append", output="other", upload=f"{bucket.url}2/").path.name == first.path.name
    kit.numbered({"a": [40]}, start=60, first_file=2)
    second = run(update="append")
    assert bucket.sent() == sorted(set(objects_of(second)) - set(objects_of(first)))
    assert sorted(bucket.ids()) == list(range(100))
    assert (run(update="append", upload=None).jobs, bucket.seen) == ([], [])


def test_a_shard_under_another_name_is_not_sent_again(bucket, run):
    first = run(shuffle="none")
    bucket.sent()
    kit.write("data/a/a.parquet", first.shards()[0].take(list(range(19, -1, -1))))
    second = run(shuffle="none")
    assert (len(bucket.sent()), bucket.ids()) == (1, second.column())


def test_keep_versions_and_pins_and_what_others_wrote(bucket, run):
    first = run(seed=1)
    foreign = {"notes.txt", f"objects/{'0' * 64}.parquet", f"versions/{first.path.name}/notes.txt"}
    for key in foreign:
        bucket.put(key, b"theirs")
    cleanup.set_pin(Workspace(Path("out")), first.path.name, True)
    second, third = run(seed=2), run(seed=3)
    fourth = run(seed=4)
    assert bucket.pointer()["versions"] == [each.path.name for each in (first, third, fourth)]
    assert not [key for key in bucket.listing() if second.path.name in key]
    cleanup.set_pin(Workspace(Path("out")), first.path.name, False)
    bucket.writes()
    assert not run(seed=4).jobs
    assert bucket.writes()[:2] == [("PUT", "current.json"), ("DELETE", f"versions/{first.path.name}/manifest.json")]
    assert bucket.listing() - bucket.needed() == foreign
