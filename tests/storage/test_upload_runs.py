"""What runs with `upload` send, keep and delete."""

import shutil
from pathlib import Path

import pytest

import bucket_kit
import kit
from bucket_kit import objects_of
from shardmix.errors import ShardmixError
from shardmix.stages.publish import cleanup
from shardmix.storage.workspace import Workspace

pytestmark = pytest.mark.remote
GROUPS = {"a": "data/a"}


@pytest.fixture
def run(bucket):
    kit.numbered({"a": [40, 20]})
    return lambda **settings: kit.run(GROUPS, **{"upload": bucket.url, "shards": {"rows": 20}} | settings)


def damage(path):
    path.write_bytes(path.read_bytes()[::-1])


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


def test_after_any_write_every_listed_version_is_whole(bucket, run):
    run(seed=1, keep_versions=1)
    states = []

    def look(request):
        if request.method in ("PUT", "DELETE"):
            states.append(None)
            bucket.needed()
            states.remove(None)
            states.append(bucket.pointer()["version"])

    bucket.before = look
    assert bucket.holds_only(run(seed=2, keep_versions=1))
    assert (None in states, len(set(states))) == (False, 2)


def test_the_version_in_use_stays_when_the_bucket_has_missed_some(bucket, run):
    first = run(seed=1)
    run(seed=2, upload=None)
    third = run(seed=3)
    assert not first.path.exists()
    assert bucket.holds_only(first, third)


def test_lost_objects_are_sent_again_and_lost_work_files_cost_none(bucket, run):
    first, second = run(seed=1), run(seed=2)
    lost, cut = objects_of(first)[0], objects_of(second)[0]
    bucket.delete(lost)
    bucket.put(cut, b"PAR1")
    bucket.writes()
    assert (set(run(seed=2).kinds), bucket.sent()) == ({"upload"}, sorted([lost, cut]))
    shutil.rmtree("out/.work")
    run(seed=2)
    assert bucket.writes() == []
    bucket.delete("current.json")
    run(seed=2)
    assert bucket.writes() == [("PUT", "current.json")]
    assert bucket.holds_only(first, second)


def test_an_object_that_no_version_lists_is_not_trusted_by_its_size(bucket, run):
    result = run(upload=None)
    key = objects_of(result)[0]
    bucket.put(
        key, bytes(next(each["bytes"] for each in bucket_kit.stored_files(result.manifest) if each["sha256"] in key))
    )
    assert bucket.holds_only(run())


def test_a_damaged_shard_is_never_sent_and_the_next_run_repairs_it(bucket, run):
    result = run(upload=None)
    damage(result.files()[0])
    with pytest.raises(ShardmixError, match=r"(?s)were not uploaded.*shard-000000.*stays published"):
        run()
    assert (len(bucket.sent()), "current.json" in bucket.listing()) == (2, False)
    assert (run().written, len(bucket.sent())) == (1, 1)
    assert bucket.holds_only(result)


def test_a_pinned_version_is_sent_too_unless_it_is_damaged(bucket, run):
    sound, damaged = run(seed=1, upload=None), run(seed=2, upload=None)
    for each in (sound, damaged):
        cleanup.set_pin(Workspace(Path("out")), each.path.name, True)
    damaged.files()[0].unlink()
    result = run(seed=3)
    assert f"{damaged.path.name} is damaged on the disk" in result.summary
    assert bucket.holds_only(sound, result)


def test_what_a_failed_upload_left_is_deleted_by_the_next(bucket, run):
    bucket.before = lambda request: 503 if request.key == "current.json" and request.method == "PUT" else None
    with pytest.raises(ShardmixError, match=r"(?s)Cannot write .*current.json.*503.*The same command finishes it"):
        run(seed=1)
    bucket.client.create_multipart_upload(**bucket.at(objects_of(kit.published())[0]))
    bucket.before = lambda request: None
    assert bucket.holds_only(run(seed=2))


def test_passing_faults(bucket, run):
    failed = set()

    def fail_once(request):
        name = request.method, request.full_path
        return None if name in failed else failed.add(name) or 503

    bucket.before = fail_once
    run(seed=1)
    assert bucket.holds_only(run(seed=2, keep_versions=1))


def test_a_server_that_is_down_does_not_stop_the_publishing(bucket, run):
    bucket.before = lambda request: 503
    with pytest.raises(ShardmixError, match="stays published") as caught:
        run()
    assert (caught.value.exit_code, len(kit.published().column())) == (1, 60)


def test_a_wrong_bucket_login_or_owner_is_found_before_any_job(bucket, run, monkeypatch):
    def refusal(url=bucket.url):
        return kit.refusal(GROUPS, output="other", upload=url, before=pytest.fail)

    run()
    assert "belongs to another output" in refusal()
    assert "NoSuchBucket" in refusal("s3://absent/prefix")
    bucket.before = lambda request: 403
    assert "status 403" in refusal()
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert "NoCredentialsError" in refusal()


def test_a_group_that_reads_the_bucket_gives_its_endpoint(bucket, run, monkeypatch):
    bucket.client.put_object(
        Bucket=bucket.name, Key="f.parquet", Body=Path("data/a/f0.parquet").read_bytes(), ACL="public-read"
    )
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
    group = {"files": f"s3://{bucket.name}/f.parquet", "storage": {"endpoint": bucket.endpoint, "anonymous": True}}
    kit.run({"a": group}, upload=bucket.url)
    assert sorted(bucket.ids()) == list(range(40))


def test_an_incremental_update_sends_only_what_it_remixed(bucket, run):
    run(update="incremental")
    kit.numbered({"a": [40]}, start=60, first_file=2)
    before = run(update="incremental")
    kit.numbered({"a": [20]}, start=500, first_file=2)
    bucket.writes()
    after = run(update="incremental")
    assert (len(bucket.sent()), sorted(bucket.ids())) == (1, [*range(60), *range(500, 520)])
    assert bucket.holds_only(before, after)
