"""Uploads by real commands and jobs, which are killed, and the commands that follow a bucket."""

import json
import os
import signal
import subprocess
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest

import bucket_kit
import kit
from bucket_kit import objects_of
from shardmix.model.rule_order import Scope

pytestmark = pytest.mark.remote


def shardmix(*arguments, **options):
    done = kit.command("shardmix", *arguments, **options)
    return done.stdout + done.stderr


def kill_at(bucket, config, is_moment):
    """Start a run, and SIGKILL it and its jobs while the server holds this request back."""
    reached, killed = threading.Event(), threading.Event()

    def hold(request):
        if is_moment(request):
            reached.set()
            killed.wait(60)
            return 503
        return None

    bucket.before = hold
    with subprocess.Popen([kit.BIN / "shardmix", "run", config], stderr=subprocess.DEVNULL) as head:
        try:
            assert reached.wait(60)
        finally:
            for process in [head, *psutil.Process(head.pid).children(recursive=True)]:
                os.kill(process.pid, signal.SIGKILL)
            killed.set()
    bucket.before = lambda request: None


def test_kills_within_a_large_shard_and_before_the_pointer(bucket):
    old = kit.run(kit.numbered({"a": [10]}), upload=bucket.url)
    noise = np.random.default_rng(0).integers(2**63, size=2_200_000)
    kit.write("large/f.parquet", {"id": noise})
    settings = {"shards": {"count": 1}, "keep_versions": 1, "execution": {"memory": "300MB"}}
    new = kit.run({"a": "large"}, **settings)
    config = kit.config_file({"a": "large"}, upload=bucket.url, **settings)
    (key,) = objects_of(new)

    kill_at(bucket, config, lambda request: request.args.get("partNumber") == "2")
    assert (bucket.unfinished(), key in bucket.listing(), sorted(bucket.ids())) == ([key], False, list(range(10)))
    assert f"The upload of {new.path.name} is pending" in shardmix("status", "out")

    kill_at(bucket, config, lambda request: (request.method, request.key) == ("PUT", "current.json"))
    assert bucket.pointer()["version"] == old.path.name
    assert max(receipt["peak"] for receipt in kit.receipts()) < 300e6
    bucket.writes()

    kit.run({"a": "large"}, upload=bucket.url, **settings)
    assert (bucket.sent(), bucket.ids()) == ([], new.column())
    assert bucket.holds_only(new)


def test_a_failed_upload_fails_the_run_and_the_same_command_finishes_it(bucket):
    config = kit.config_file(kit.numbered({"a": [30]}), upload=bucket.url)
    assert not list(kit.pipeline({"a": "data/a"}, plan_only=True, upload=bucket.url).stages())
    assert "Then may follow: upload." in shardmix("run", config, "-n")
    assert (bucket.seen, Path("out").exists()) == ([], False)

    bucket.before = lambda request: 403 if request.key.endswith(".parquet") and request.method == "PUT" else None
    failed = kit.command("shardmix", "run", config, "--json", code=2)
    outcome, name = json.loads(failed.stdout), kit.published().path.name
    assert (outcome["outcome"], outcome["version"], "stays published" in outcome["error"]) == ("failed", name, True)
    status = json.loads(shardmix("status", "out", "--json"))
    assert (status["last_run"], status["upload"]) == (outcome, {"url": bucket.url, "current": None, "versions": []})
    written = b"".join(path.read_bytes() for path in Path().rglob("*") if path.is_file())
    assert bucket_kit.SECRET.encode() not in written + failed.stderr.encode()

    bucket.before, bucket.seen = lambda request: None, []
    assert "upload: upload 6 files" in shardmix("run", config, "-n")
    assert not bucket.writes()
    assert f"{bucket.url} is at version {name}." in kit.snakemake("--configfile", config).stderr
    assert bucket.holds_only(kit.published())


def test_the_rule_can_be_left_out_and_forced(bucket):
    def run(scope):
        task = kit.pipeline(groups, upload=bucket.url)
        task.scope = scope
        return "\n".join(kit.drive(task)[1])

    groups = kit.numbered({"a": [30]})
    assert ("Stopped before the rule upload" in run(Scope.of(until=["publish"])), bucket.seen) == (True, [])
    run(Scope())
    (key,) = objects_of(kit.published())
    bucket.put(key, bucket.get(key)[::-1])
    bucket.writes()
    run(Scope.of(forced=["upload"]))
    assert bucket.writes() == [("PUT", key)]
    assert bucket.holds_only(kit.published())


def test_rollback_pin_and_gc_reach_the_bucket_at_once(bucket):
    groups = kit.numbered({"a": [30]})
    first = kit.run(groups, upload=bucket.url, seed=1)
    shardmix("pin", "out")
    second = kit.run(groups, upload=bucket.url, seed=2, keep_versions=1)
    bucket.writes()
    assert f"{bucket.url} is at version {first.path.name}" in shardmix("rollback", "out")
    assert bucket.writes() == [("PUT", "current.json")]
    assert bucket.holds_only(second, first)
    assert "Freed" in shardmix("gc", "out")
    assert not kit.run(groups, upload=bucket.url, seed=2, keep_versions=1).jobs
    assert bucket.holds_only(first)


def test_a_rollback_to_a_version_that_the_bucket_lacks_waits_for_the_next_run(bucket):
    groups = kit.numbered({"a": [30]})
    first, second = kit.run(groups, seed=1), kit.run(groups, upload=bucket.url, seed=2)
    assert f"its readers still get {second.path.name}" in shardmix("rollback", "out", code=1)
    assert bucket.holds_only(second)
    assert "Postponed" in kit.run(groups, upload=bucket.url, seed=2, settle="1h").summary
    assert bucket.holds_only(second, first)
    kit.run(groups, seed=2)
    bucket.seen = []
    shardmix("rollback", "out", second.path.name)
    assert not bucket.seen
