"""Work files are only a cache: a damaged one is made again, and a copy of an output touches only its own."""

import errno
import os
import shutil
import time
from pathlib import Path

import pytest

import kit
from shardmix.cli import app
from shardmix.errors import DamagedWorkError, ShardmixError
from shardmix.run import slurm
from shardmix.worker.dispatch import execute

SETTINGS = {
    "where": "id % 7 > 0",
    "keep_together": "k",
    "derive": {"k": "id / 4"},
    "splits": {"train": {"where": "id < 60"}, "val": {"where": "id >= 60"}},
    "shards": {"count": 2},
}
WORK_FILES = [
    "cache/scans/*.labels",
    "cache/scans/*.runs",
    "cache/scans/*.json",
    "cache/converted/*.parquet",
    "cache/converted/*.json",
    "catalog.json",
    "ledger.json",
    "state.json",
    "manifest.json",
]


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def alter(path):
    """Keep the size and the time. A JSON file still parses."""
    before, data = path.stat(), path.read_bytes()
    path.write_bytes(data.replace(b"1", b"2") if path.suffix == ".json" else bytes(byte ^ 1 for byte in data))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def replace_with_other_json(path):
    path.write_text('[{"a": 1}]')


@pytest.mark.parametrize("damage", [truncate, alter, replace_with_other_json], ids=lambda damage: damage.__name__)
@pytest.mark.parametrize("pattern", WORK_FILES)
def test_a_damaged_work_file_is_made_again_in_the_same_run(pattern, damage):
    groups = text_and_parquet()
    first = kit.run(groups, **SETTINGS)
    contents, statistics = first.contents(), (first.path / "stats.json").read_text()
    paths = list(Path("out/.work").glob(pattern))
    assert paths
    for path in paths:
        damage(path)
    first.files()[0].unlink()
    (first.path / "stats.json").unlink()
    for path in Path("out/.work/store").glob("*.parquet") if pattern != "store/*.json" else ():
        path.unlink()
    again = kit.run(groups, **SETTINGS)
    assert (again.contents(), (again.path / "stats.json").read_text()) == (contents, statistics)


def test_a_copied_cache_is_used():
    groups = kit.numbered({"a": [50]})
    kit.run(groups, where="x > 3")
    shutil.copytree("out", "copy", symlinks=True)
    assert not kit.run(groups, where="x > 3", output="copy").jobs


@pytest.mark.parametrize("execution", [{}, {"scratch": "shared"}])
def test_gc_of_a_copy_leaves_the_piles_of_the_original(execution):
    def copy_and_collect(job):
        if job.rule == "gather":
            shutil.copytree("out", "copy", symlinks=True)
            app.gc(Path("copy"))
            assert not list(Path("copy").rglob("*.arrows"))

    groups, execution = kit.numbered({"a": [25, 25]}), execution | {"nodes": 2}
    result = kit.checked(groups, shuffle="global", execution=execution, before=copy_and_collect)
    assert (len(result.table()), Path("copy").exists()) == (50, True)


def test_a_run_on_a_copy_cancels_no_job_of_the_original(monkeypatch):
    def slurm_call(*command):
        calls.append(command)
        return "7 rule_mix_wildcards_0123_mix_0"

    calls, run = [], Path("out/.work/runs/0123").absolute()
    monkeypatch.setattr(slurm, "_call", slurm_call)
    run.mkdir(parents=True)
    slurm.mark_submitted(run)
    shutil.copytree("out", "copy")
    groups = kit.numbered({"a": [5]})
    kit.run(groups, output="copy")
    assert not calls
    kit.run(groups)
    assert calls[-1] == ("scancel", "7")


def text_and_parquet():
    Path("d").mkdir()
    Path("d/a.csv").write_text("id\n" + "".join(f"{row}\n" for row in range(40)))
    kit.write("d/b.parquet", {"id": range(40, 100)})
    return {"g": "d"}


@pytest.mark.parametrize("damage", [truncate, alter, Path.unlink], ids=lambda damage: damage.__name__)
@pytest.mark.parametrize("pattern", ["scans/*.labels", "converted/*.parquet"])
def test_a_cache_that_is_damaged_during_a_run_fails_it_and_reaches_no_shard(pattern, damage):
    def before(job):
        for path in Path("out/.work/cache").glob(pattern) if job.rule == "mix" else ():
            damage(path)

    groups, settings = text_and_parquet(), {"where": "id % 7 > 0", "shards": {"count": 4}}
    with pytest.raises(DamagedWorkError, match="Run again"):
        kit.run(groups, before=before, **settings)
    assert kit.run(groups, **settings).contents() == kit.run(groups, output="calm", **settings).contents()


@pytest.mark.parametrize("cache", ["scans", "converted"])
def test_a_result_that_is_lost_before_the_head_reads_it(monkeypatch, cache):
    def execute_and_lose(job, context):
        execute(job, context)
        shutil.rmtree(f"out/.work/cache/{cache}", ignore_errors=True)

    monkeypatch.setattr(kit, "execute", execute_and_lose)
    with pytest.raises(DamagedWorkError, match=cache):
        kit.run(text_and_parquet(), where="id % 7 > 0")


def test_a_cache_that_is_only_touched_during_a_run_is_used():
    def before(job):
        for path in Path("out/.work/cache").glob("*/*"):
            path.touch()

    assert len(kit.run(text_and_parquet(), before=before, where="id < 90").column()) == 90


def zero(path):
    path.write_bytes(bytes(path.stat().st_size))


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[60] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("damage", [zero, flip_a_bit, alter], ids=lambda damage: damage.__name__)
@pytest.mark.parametrize("is_between_runs", [False, True])
def test_a_shard_that_is_damaged_before_it_is_published_is_made_again(damage, is_between_runs):
    def before(job):
        if job.rule == "publish":
            time.sleep(0.02)  # The times of files advance in steps of some milliseconds.
            damage(min(Path("out/.work/store").glob("*.parquet")))
            if is_between_runs:
                raise ShardmixError("The run is stopped.")

    groups, settings = kit.numbered({"a": [200]}), {"shards": {"count": 2}}
    with pytest.raises(ShardmixError, match="is stopped" if is_between_runs else "is damaged.*Run again"):
        kit.run(groups, before=before, **settings)
    again = kit.run(groups, **settings)
    assert again.written == 1
    assert again.contents() == kit.run(groups, output="calm", **settings).contents()


def test_without_hard_links_a_damaged_copy_in_the_store_is_not_published(monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    settings = {"shards": {"rows": 100}, "update": "append"}
    first = kit.run(kit.numbered({"a": [200]}), **settings).contents()
    time.sleep(0.02)
    flip_a_bit(min(Path("out/.work/store").glob("*.parquet")))
    groups = kit.numbered({"a": [100]}, start=200, first_file=1)
    with pytest.raises(ShardmixError, match=r"is damaged.*Run again"):
        kit.run(groups, **settings)
    assert first.items() < kit.run(groups, **settings).contents().items()
