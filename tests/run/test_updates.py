"""Running again: reuse, repair, new and lost sources, appending, and clearing up."""

import os
import shutil
import time
from pathlib import Path

import pyarrow as pa
import pytest

import kit
from shardmix.cli import app, status
from shardmix.errors import LockedError, ShardmixError
from shardmix.model import versions
from shardmix.stages.verify import checksums
from shardmix.storage import records
from shardmix.storage.workspace import Workspace

FOUR = {"shards": {"count": 4}}
APPEND = {"shards": {"rows": 20}, "update": "append"}


def state():
    return records.to_json(status.collect(Workspace(Path("out").absolute())))


def kept():
    return {path.name for path in Path("out/versions").iterdir()}


@pytest.fixture
def groups():
    return kit.numbered({"a": [30, 30], "b": [20]})


def test_nothing_changed(groups):
    first = kit.run(groups, **FOUR)
    assert os.readlink("out/current") == f"versions/{first.path.name}"
    again = kit.run(groups, execution={"memory": "1GB"}, **FOUR)
    assert (again.jobs, again.path) == ([], first.path)
    assert str(first.path) in again.summary


@pytest.mark.parametrize(
    "lost", ["train/shard-000001.parquet", "manifest.json", "plan.json", "train", "../../.work", ".."]
)
def test_what_was_deleted_comes_back(groups, lost):
    first = kit.run(groups, **FOUR)
    contents, path = first.contents(), (first.path / lost).resolve()
    (shutil.rmtree if path.is_dir() else os.unlink)(path)
    again = kit.checked(groups, **FOUR)
    assert (again.path, again.contents()) == (first.path, contents)
    assert again.written == (4 if "work" in lost else 0)


@pytest.mark.parametrize("shuffle", ["ranges", "global"])
def test_corruption_is_recorded_and_repaired(groups, shuffle):
    first = kit.run(groups, shuffle=shuffle, **FOUR)
    contents = first.contents()
    with first.files()[2].open("r+b") as file:
        file.write(b"oops")
    with pytest.raises(ShardmixError, match=r"000002\.parquet has the wrong checksum"):
        checksums.check(versions.resolve("out"))
    assert state()["versions"][0]["damaged"] == ["train/shard-000002.parquet"]
    again = kit.run(groups, shuffle=shuffle, **FOUR)
    assert (again.written, again.contents()) == (1, contents)
    assert not kit.run(groups, shuffle=shuffle, **FOUR).jobs


def test_a_source_rewritten_under_its_old_time_and_size():
    for index in range(2):
        kit.write(f"d/{index}.parquet", {"id": [2 * index, 2 * index + 1]}, compression="none", write_statistics=False)
    first, before = kit.run({"a": "d"}, shuffle="none", shards={"count": 2}), os.stat("d/1.parquet")
    kit.write("d/1.parquet", {"id": [8, 9]}, compression="none", write_statistics=False)
    os.utime("d/1.parquet", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert os.stat("d/1.parquet").st_size == before.st_size
    assert state()["pending"]["changed"] == [os.path.abspath("d/1.parquet")]
    second = kit.run({"a": "d"}, shuffle="none", shards={"count": 2})
    assert (second.column(), second.written) == ([0, 1, 8, 9], 1)
    assert second.files()[0].samefile(first.files()[0])


def test_unnoticed_damage_does_not_spread_to_a_shard_that_is_made_again(groups):
    first = kit.run(groups, where="x > 1", **FOUR)
    sound = first.contents()
    with first.files()[0].open("r+b") as file:
        file.write(b"ROT!")
    second = kit.run(groups, where="x > 1 AND id >= 0", **FOUR)
    assert (second.written, second.contents()) == (4, sound)
    assert [new.samefile(old) for old, new in zip(first.files(), second.files(), strict=True)] == [False, *[True] * 3]


def test_the_summary_counts_rows_that_no_split_takes(groups):
    assert "left out" not in kit.run(groups, where="id >= 10", output="whole").summary
    partly = kit.run(groups, where="id >= 10", splits={"train": {"where": "id < 50"}})
    assert "left out: 30 rows that no split takes" in partly.summary


def test_touched_and_moved_sources_cost_no_shard(groups):
    first = kit.run(groups, where="x > 1", **FOUR)
    os.utime("data/a/f0.parquet")
    assert kit.run(groups, where="x > 1", **FOUR).kinds == {"digest": 1}
    assert not kit.run(groups, where="x > 1", **FOUR).jobs
    shutil.copytree("data", "moved")
    shutil.rmtree("data")
    moved = kit.checked({name: f"moved/{name}" for name in groups}, where="x > 1", **FOUR)
    assert (moved.written, moved.kinds["scan"], moved.path) == (0, 0, first.path)


def test_data_never_shrinks_silently(groups):
    kit.run(groups)
    Path("data/a/f1.parquet").write_text("")
    assert "f1.parquet is empty" in kit.refusal(groups, on_bad_file="skip")
    Path("data/a/f1.parquet").unlink()
    assert "--allow-shrink" in kit.refusal(groups)
    assert state()["pending"]["missing"] == [os.path.abspath("data/a/f1.parquet")]
    assert len(kit.run(groups, allow_shrink=True).table()) == 50
    assert len(kit.run({"a": "data/a"}).table()) == 30


def test_a_run_with_narrower_groups_resumes(groups):
    def crash(job):
        raise KeyboardInterrupt

    kit.run(groups)
    with pytest.raises(KeyboardInterrupt):
        kit.run({"a": "data/a"}, before=crash)
    assert len(kit.run({"a": "data/a"}).table()) == 60


def test_settle(groups):
    assert "Postponed" in kit.run(groups, settle="1h").summary
    assert not Path("out/current").exists()
    for path in Path("data").rglob("*.parquet"):
        os.utime(path, (time.time() - 7200,) * 2)
    Path("data/a/arriving.parquet").write_text("PAR1")
    assert len(kit.run(groups, settle="1h").table()) == 80
    assert state()["pending"]["new"] == [os.path.abspath("data/a/arriving.parquet")]
    kit.numbered({"a": [5]})
    postponed = kit.run(groups, settle="1h")
    assert ("Postponed" in postponed.summary, postponed.jobs, len(postponed.table())) == (True, [], 80)


def test_versions_pins_and_gc(groups):
    first = kit.run(groups, seed=1, **FOUR)
    app.pin(Path("out"))
    second = kit.run(groups, seed=2, **FOUR)
    (second.path / "notes.txt").write_text("mine")
    Path("out/versions/mine").mkdir()
    third, fourth = (kit.run(groups, seed=seed, **FOUR) for seed in (3, 4))
    assert [path.name for path in second.path.iterdir()] == ["notes.txt"]
    assert kept() == {result.path.name for result in (first, second, third, fourth)} | {"mine"}
    assert kit.run(groups, seed=3, **FOUR).written == 0
    app.unpin(Path("out"), first.path.name)
    app.gc(Path("out"))
    assert [version["id"] for version in state()["versions"]] == [fourth.path.name, third.path.name]
    assert len(list(Path("out/.work/store").glob("*.parquet"))) == 8
    assert kit.deep()[0].startswith("OK")


def test_gc_and_a_second_run_during_a_run(groups):
    def interfere(job):
        app.gc(Path("out"))
        assert state()["run"]["pid"] == os.getpid()
        with pytest.raises(LockedError, match=f"process {os.getpid()}"):
            kit.run(groups, seed=9)

    result = kit.checked(groups, before=interfere, shuffle="global", where="x > 1", **FOUR)
    assert result.written == 4
    assert state()["run"] is None


def test_an_orphaned_job_cannot_publish(groups):
    with pytest.raises(ShardmixError, match="newer run"):
        kit.run(groups, before=lambda job: shutil.rmtree("out/.work/runs", ignore_errors=True))
    assert not Path("out/current").exists()


@pytest.mark.parametrize("shuffle", ["ranges", "global", "none"])
def test_append(groups, shuffle):
    first = kit.run(groups, shuffle=shuffle, **APPEND)
    old = {path.name: path.stat().st_ino for path in first.files()}
    kit.numbered({"a": [15]}, start=80, first_file=2)
    waiting = kit.run(groups, shuffle=shuffle, **APPEND)
    assert (waiting.path, waiting.written, state()["waiting_rows"]) == (first.path, 0, {"a": 15})
    kit.numbered({"b": [30]}, start=95, first_file=1)
    second = kit.checked(groups, shuffle=shuffle, **APPEND)
    assert old.items() < {path.name: path.stat().st_ino for path in second.files()}.items()
    shards = second.manifest["splits"]["train"]["shards"]
    assert [(shard["generation"], shard["rows"]) for shard in shards] == [(0, 20)] * 4 + [(1, 20)] * 2
    assert (second.written, sum(state()["waiting_rows"].values())) == (2, 5)
    assert "shares of the new shards of 'train' differ" in second.summary
    kit.numbered({"a": [15]}, start=125, first_file=3)
    assert sorted(kit.checked(groups, shuffle=shuffle, **APPEND).column()) == list(range(140))
    assert not kit.run(groups, shuffle=shuffle, **APPEND).jobs


def test_append_keeps_multiple_of(groups):
    settings = APPEND | {"shards": {"rows": 20, "multiple_of": 2}}
    kit.run(groups, **settings)
    kit.numbered({"a": [70]}, start=80, first_file=2)
    assert len(kit.checked(groups, **settings).files()) == 6


def test_append_with_weights_lets_rows_wait(groups):
    weighted = {name: {"files": files, "weight": 1} for name, files in groups.items()}
    kit.run(weighted, **APPEND)
    assert state()["waiting_rows"] == {"a": 40}
    kit.numbered({"b": [50]}, start=80, first_file=1)
    result = kit.checked(weighted, **APPEND)
    assert [names.count("a") for names in result.by_shard("g")] == [10] * 6
    assert len(set(result.column())) == 120
    assert state()["waiting_rows"] == {"b": 10}


def test_append_refusals(groups):
    kit.run(groups, **APPEND)
    assert "these changed: seed" in kit.refusal(groups, seed=1, **APPEND)
    assert not kit.run(groups, settle="0s", keep_versions=5, execution={"threads": 1}, **APPEND).written
    kit.write("data/a/wide.parquet", {"id": [1] * 40, "g": ["a"] * 40, "x": [0.0] * 40, "hits": [[0.1]] * 40})
    assert "would change the schema in hits" in kit.refusal(groups, **APPEND)
    narrow = {"id": pa.array([1] * 40, pa.int8()), "g": ["a"] * 40, "x": [0.0] * 40, "hits": [[]] * 40}
    kit.write("data/a/wide.parquet", narrow)
    assert kit.checked(groups, **APPEND).written == 2
    kit.numbered({"a": [30]}, start=1000)
    assert "update=rebuild" in kit.refusal(groups, **APPEND)
    Path("data/a/f0.parquet").unlink()
    assert "cannot take rows out" in kit.refusal(groups, allow_shrink=True, **APPEND)
    kit.run(groups, allow_shrink=True, shards=APPEND["shards"])
    assert not kit.run(groups, **APPEND).jobs
