"""`verify --deep` must catch what checksums cannot: shards that were wrong when they were published."""

import hashlib
import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kit
from shardmix.errors import ShardmixError
from shardmix.model import versions
from shardmix.stages.verify import checksums
from shardmix.stages.verify.deep import DeepCheck


def forge(result, change):
    """Rewrite the shards, and make the manifest's sizes and checksums agree with them."""
    manifest, schema = result.manifest, result.table().schema
    shards = [shard.to_pylist() for shard in result.shards()]
    change(shards)
    for entry, path, rows in zip(manifest["splits"]["train"]["shards"], result.files(), shards, strict=True):
        path.unlink()
        pq.write_table(pa.Table.from_pylist(rows, schema), path)
        entry.update(rows=len(rows), bytes=path.stat().st_size, sha256=hashlib.sha256(path.read_bytes()).hexdigest())
    (result.path / "manifest.json").write_text(json.dumps(manifest))


def shuffle_apart(shards):
    for row, x in zip(shards[0], [row["x"] for row in shards[0]][::-1], strict=True):
        row["x"] = x


def move_a_boundary(shards):
    first, second = [row for row in shards[0] if len(row["hits"]) > 1][:2]
    second["hits"].insert(0, first["hits"].pop())


FAULTS = {
    "dropped": (lambda shards: shards[1].pop(), "1 row missing from the shards"),
    "doubled": (lambda shards: shards[1].append(shards[1][0]), "1 row in the shards too often"),
    "replaced": (lambda shards: shards[1].__setitem__(1, shards[1][0]), "1 row missing"),
    "altered": (lambda shards: shards[2][5].update(x=shards[2][5]["x"] + 1e-9), "such as row 5 of train/shard-000002"),
    "nulled": (lambda shards: shards[2][5].update(hits=None), "1 row missing"),
    "shuffled apart": (shuffle_apart, "rows missing"),
    "list boundary": (move_a_boundary, "2 rows missing"),
}


@pytest.mark.parametrize("settings", [{}, {"shuffle": "global"}, {"where": "x > 5"}], ids=["ranges", "global", "where"])
@pytest.mark.parametrize("fault", FAULTS)
def test_faults_are_caught(fault, settings):
    result = kit.run(kit.numbered({"a": [40, 33], "b": [21]}), shards={"count": 3}, **settings)
    forge(result, lambda shards: None)
    assert kit.deep()[0].startswith("OK")
    forge(result, FAULTS[fault][0])
    checksums.check(versions.resolve("out"))
    with pytest.raises(ShardmixError, match=FAULTS[fault][1]):
        kit.deep()


@pytest.mark.parametrize(("shuffle", "message"), [("ranges", "2 rows missing"), ("global", "the manifest says")])
def test_rows_in_the_wrong_shard(shuffle, message):
    def swap(shards):
        first, second = (next(n for n, row in enumerate(shards[k]) if row["g"] == "ab"[k]) for k in (0, 1))
        shards[0][first], shards[1][second] = shards[1][second], shards[0][first]

    forge(kit.run(kit.numbered({"a": [40], "b": [20]}), shards={"count": 2}, shuffle=shuffle), swap)
    with pytest.raises(ShardmixError, match=message):
        kit.deep()


def test_a_plan_that_loses_a_row():
    result = kit.run(kit.numbered({"a": [10]}), shuffle="none")
    forge(result, lambda shards: shards[0].pop())
    plan = result.plan
    plan["iterations"][0]["ranges"][0]["stop"] = 9
    (result.path / "plan.json").write_text(json.dumps(plan))
    with pytest.raises(ShardmixError, match=r"uses row 9 of .* 0 times"):
        kit.deep()


def test_too_many_copies_of_a_repeated_row():
    result = kit.checked(kit.numbered({"a": [10]}), total_rows=25)
    forge(result, lambda shards: shards[0].__setitem__(slice(0, 4), [shards[0][9]] * 4))
    with pytest.raises(ShardmixError, match="too often"):
        kit.deep()


def test_equal_rows_are_counted():
    kit.write("a.parquet", {"x": [1] * 6 + [2] * 4})
    forge(kit.checked({"a": "a.parquet"}, shuffle="none"), lambda shards: shards[0][0].update(x=2))
    with pytest.raises(ShardmixError, match="1 row missing"):
        kit.deep()


def test_a_copied_version():
    shutil.copytree(kit.run(kit.numbered({"a": [30]}), shards={"count": 2}).path, "copy")
    shutil.rmtree("out")
    assert kit.deep("copy")[0].startswith("OK")
    shutil.copy("copy/train/shard-000000.parquet", "copy/train/extra.parquet")
    with pytest.raises(ShardmixError, match=r"extra\.parquet is not in the manifest"):
        checksums.check(versions.resolve("copy"))
    Path("data/a/f0.parquet").unlink()
    with pytest.raises(ShardmixError, match="needs the sources"):
        kit.deep("copy")


@pytest.mark.parametrize("execution", [{}, {"scratch": "scratch"}], ids=["own scratch", "shared scratch"])
def test_a_copied_output_has_its_own_scratch(execution):
    def folders_used(output):
        jobs, _ = kit.drive(DeepCheck(versions.resolve(output), {}, kit.SITE))
        return {job.work.folder.parent.parent for job in jobs if job.rule == "hash"}

    kit.run(kit.numbered({"a": [30]}), execution=execution)
    shutil.copytree("out", "copy", symlinks=True)
    (original,), (copy,) = folders_used("out"), folders_used("copy")
    assert copy != original
    assert copy.is_relative_to(Path(execution.get("scratch", "copy")).resolve())


def test_a_version_that_is_deleted_during_the_check_is_not_taken_for_damaged():
    groups = kit.numbered({"a": [20]})
    check = DeepCheck(versions.resolve(kit.run(groups).path), {}, kit.SITE)
    with pytest.raises(ShardmixError, match="was deleted during the check"):
        kit.drive(check, before=lambda job: kit.run(groups, seed=1, keep_versions=1))
    assert not list(Path("out/.work/corrupt").glob("*"))


def test_a_source_that_was_replaced_is_named():
    kit.write("d/f.parquet", {"id": [1, 2]})
    kit.run({"a": "d"})
    kit.write("d/f.parquet", {"id": [1, 3]})
    with pytest.raises(ShardmixError, match=r"1 source may have changed since the run, such as .*f\.parquet"):
        kit.deep()
