"""`shardmix diff`, against what the test has changed and the bytes of the shards."""

import os
import shutil
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import kit
from shardmix.cli import diff
from shardmix.model import versions

GROUPS = {"a": "data/a"}
SETTINGS = {"shards": {"rows": 50}, "file_order": "sorted"}


@pytest.fixture
def first():
    kit.numbered({"a": [100, 50, 50]})
    return kit.run(GROUPS, **SETTINGS)


def between(old, new):
    found = diff.between(versions.resolve(old.path), versions.resolve(new.path))
    then, now = old.contents(), new.contents()
    assert set(found.shards.kept) == {path for path in now if now[path] in then.values()}
    assert {shard.path for shard in found.shards.rewritten} == (now.keys() & then.keys()) - set(found.shards.kept)
    assert set(found.shards.added) == now.keys() - then.keys() - set(found.shards.kept)
    return found, "\n".join(diff.lines(found))


def correct(path, column="x"):
    table = pq.read_table(path)
    kit.write(path, table.set_column(table.column_names.index(column), column, pc.add(table[column], 1)))


def test_a_corrected_file_is_named_for_its_shards(first):
    correct("data/a/f1.parquet")
    os.utime("data/a/f0.parquet")
    kit.numbered({"a": [50]}, start=200, first_file=3)
    found, text = between(first, kit.run(GROUPS, **SETTINGS))
    assert [os.path.basename(each.path) for each in found.sources.changed + found.sources.added] == [
        "f1.parquet",
        "f3.parquet",
    ]
    (shard,) = found.shards.rewritten
    assert shard.reasons == [f"it has rows of a source that changed ({found.sources.changed[0].path})"]
    assert (found.settings, found.columns, found.rows) == ([], [], [diff.Change("train", 200, 250)])
    assert "Shards: 3 kept, 1 added, 0 removed, 1 rewritten\n" in text


@pytest.mark.parametrize("shuffle", ["ranges", "global"])
def test_a_removed_file_shifts_the_rows(first, shuffle):
    old = kit.run(GROUPS, shuffle=shuffle, **SETTINGS)
    os.remove("data/a/f0.parquet")
    found, text = between(old, kit.run(GROUPS, shuffle=shuffle, allow_shrink=True, **SETTINGS))
    assert [(each.old_rows, each.new_rows) for each in found.sources.removed] == [(100, None)]
    assert found.shards.removed == [f"train/shard-00000{number}.parquet" for number in (2, 3)]
    assert "2 shards, since the sources changed, and with them the rows that fall to it" in text


def test_settings_and_columns(first):
    found, text = between(first, kit.run(GROUPS, seed=3, derive={"y": "x * 2"}, histograms="x", **SETTINGS))
    assert {change.name for change in found.settings} == {"seed", "derive.y", "histograms.x"}
    assert "  seed: 0 -> 3\n" in text
    assert "Columns:\n  y: none -> double" in text
    assert found.shards.rewritten[0].reasons == ["the settings changed (seed, derive.y)", "the columns changed (y)"]


def test_moved_files_rewrite_nothing(first):
    shutil.move("data", "moved")
    found, _ = between(first, kit.run({"a": "moved/a"}, histograms="x", **SETTINGS))
    assert (len(found.sources.moved), found.sources.changed, found.shards.rewritten) == (3, [], [])


def test_weights_that_follow_the_sources(first):
    settings = SETTINGS | {"reweight": {"bins": {"x": [0, 30, 101]}}}
    old = kit.run(GROUPS, **settings)
    kit.write("data/a/f3.parquet", pq.read_table("data/a/f0.parquet").sort_by("x")[:50])
    found, _ = between(old, kit.run(GROUPS, **settings))
    assert found.shards.rewritten[0].reasons == ["the weights of reweight changed"]


def test_the_order_of_groups():
    groups = kit.numbered({"a": [30], "b": [30]})
    found, _ = between(kit.run(groups), kit.run(dict(reversed(groups.items()))))
    assert found.settings == [diff.Change("groups (order)", ["a", "b"], ["b", "a"])]


def test_a_skipped_file(first):
    Path("data/a/bad.parquet").write_text("no Parquet")
    assert "1 source skipped" in between(first, kit.run(GROUPS, on_bad_file="skip", **SETTINGS))[1]
