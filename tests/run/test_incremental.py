"""`update: incremental` follows a changing table, and writes no more than it must."""

import json
import os
import shutil
from pathlib import Path

import pyarrow as pa
import pytest

import kit

GROUPS = {"events": "nights"}
INCREMENTAL = {"shards": {"rows": 20}, "update": "incremental", "allow_shrink": True}


def night(number, rows=40, folder="nights", **columns):
    """A file whose ids start at a thousand times its number."""
    ids = range(1000 * number, 1000 * number + rows)
    kit.write(f"{folder}/{number}.parquet", {"id": ids, "x": [each % 10 for each in ids]} | columns)
    return list(ids)


def nights(count, rows=40, **settings):
    """Publish one file a night."""
    for number in range(count):
        night(number, rows)
        result = kit.run(GROUPS, **INCREMENTAL | settings)
    return result


def shards(result):
    return {shard["path"][-14:-8].lstrip("0") or "0": shard for shard in result.manifest["splits"]["train"]["shards"]}


def same_bytes(old, new):
    """The numbers of the shards that have kept their names and bytes."""
    return sorted(int(name[-14:-8]) for name, content in new.contents().items() if old.get(name) == content)


def ids_of(*numbers, rows=40):
    return [1000 * number + row for number in numbers for row in range(rows)]


def test_whole_shards_of_new_rows_are_those_of_an_append():
    nights(1, output="appended", update="append")
    nights(1)
    night(1)
    appended = kit.run(GROUPS, **INCREMENTAL | {"output": "appended", "update": "append"})
    assert kit.run(GROUPS, **INCREMENTAL).contents() == appended.contents()


@pytest.mark.parametrize("shuffle", ["ranges", "global"])
def test_a_window_that_moves_writes_only_the_new_night(shuffle):
    old = nights(3, rows=50, shuffle=shuffle).contents()
    os.unlink("nights/0.parquet")
    night(3, 50)
    result = kit.checked(GROUPS, shuffle=shuffle, **INCREMENTAL)
    assert (result.written, same_bytes(old, result)) == (3, [3, 4, 5, 6, 7, 8])
    assert sorted(result.column()) == ids_of(1, 2, 3, rows=50)
    assert "1 source vanished, so generation 0 is dropped." in result.summary


def test_a_vanished_file_needs_allow_shrink():
    nights(2)
    os.unlink("nights/0.parquet")
    assert "--allow-shrink" in kit.refusal(GROUPS, **INCREMENTAL | {"allow_shrink": False})


def test_a_corrected_file_remixes_its_generation_and_diff_says_so():
    old = nights(3).contents()
    night(1, x=[7] * 40)
    result = kit.checked(GROUPS, **INCREMENTAL | {"allow_shrink": False})
    assert (result.written, same_bytes(old, result)) == (2, [0, 1, 4, 5])
    assert {row["x"] for row in result.table().to_pylist() if row["id"] // 1000 == 1} == {7}
    assert "1 source changed, so generation 1 is remixed." in result.summary
    assert "2 shards, since a source of its generation changed" in kit.command("shardmix", "diff", "out").stdout


def test_a_generation_that_outgrows_its_names_follows_the_others():
    old = nights(3).contents()
    night(1, rows=70)
    result = kit.checked(GROUPS, **INCREMENTAL)
    assert {name: shard["generation"] for name, shard in shards(result).items()} == dict(
        zip("01456789", [0, 0, 2, 2, 1, 1, 1, 1], strict=True)
    )
    assert same_bytes(old, result) == [0, 1, 4, 5]
    difference = json.loads(kit.command("shardmix", "diff", "out", "--json").stdout)["shards"]
    assert (len(difference["rewritten"]), difference["added"]) == (4, [])


def test_the_size_of_shards_outlasts_the_first_generation():
    nights(2, shards={"count": 4})
    os.unlink("nights/0.parquet")
    kit.run(GROUPS, **INCREMENTAL | {"shards": {"count": 4}})
    night(2, rows=30)
    result = kit.checked(GROUPS, **INCREMENTAL | {"shards": {"count": 4}})
    assert [shard["rows"] for shard in shards(result).values()] == [10] * 7


def test_too_few_rows_wait_unless_nothing_else_is_left():
    first = nights(1)
    night(1, rows=7)
    waiting = kit.run(GROUPS, **INCREMENTAL)
    assert (waiting.path, "Waiting rows: events 7" in waiting.summary) == (first.path, True)
    os.unlink("nights/0.parquet")
    assert sorted(kit.checked(GROUPS, **INCREMENTAL).column()) == ids_of(1, rows=7)


def test_a_surplus_under_weights_is_sampled_and_ties_no_nights_together():
    groups = {name: {"files": name, "weight": 1} for name in "ab"}
    for number in range(4):
        night(number, rows=400, folder="a")
        night(100 + number, rows=100, folder="b")
        if number > 1:
            os.unlink(f"a/{number - 2}.parquet")
            os.unlink(f"b/{98 + number}.parquet")
        result = kit.checked(groups, **INCREMENTAL)
        assert result.written == 10
    assert 150 < sum(each - 3000 for each in result.column() if each // 1000 == 3) / 100 < 250


def test_rows_wait_for_the_other_group():
    groups = {name: {"files": name, "weight": 1} for name in "ab"}
    expected = night(0, folder="a") + night(1, folder="b")
    kit.run(groups, **INCREMENTAL)
    expected += night(2, rows=60, folder="a") + night(3, rows=20, folder="b")
    assert "Waiting rows: a 40" in kit.checked(groups, **INCREMENTAL).summary
    expected += night(4, rows=10, folder="a") + night(5, rows=50, folder="b")
    result = kit.checked(groups, **INCREMENTAL)
    assert sorted(result.column()) == sorted(expected)
    assert [shard["generation"] for shard in shards(result).values()] == [0, 0, 0, 0, 1, 1, 2, 3, 3, 3, 3]


@pytest.mark.parametrize(
    ("column", "settings", "written"),
    [
        ({"tag": ["new"] * 40}, {"schema": "union"}, 6),
        ({"x": [0.5] * 40}, {"schema": "union", "cast": {"x": "float64"}}, 2),
        ({"tag": ["new"] * 40}, {"schema": "union", "columns": ["id", "x"]}, 2),
    ],
)
def test_another_schema_rewrites_what_it_must(column, settings, written):
    order = nights(2, **settings).by_shard()
    night(2, **column)
    result = kit.checked(GROUPS, **INCREMENTAL | settings)
    assert (result.written, result.by_shard()[:4]) == (written, order)
    assert len({shard.schema for shard in result.shards()}) == 1
    assert ("schema has changed in 'tag'" in "".join(result.manifest["warnings"])) == (written == 6)


def kinds(name, rows=40):
    return pa.array([name] * rows).cast(pa.dictionary(pa.int8(), pa.string()))


@pytest.mark.parametrize("first", ["incremental", "rebuild"])
def test_other_files_categories_change_no_shard_until_it_is_lost(first):
    night(0, kind=kinds("cat"))
    old = kit.run(GROUPS, **INCREMENTAL | {"update": first}).contents()
    night(1, kind=kinds("dog"))
    result = kit.checked(GROUPS, **INCREMENTAL)
    assert same_bytes(old, result) == [0, 1]
    old = result.contents()
    os.unlink("nights/0.parquet")
    result = kit.checked(GROUPS, **INCREMENTAL)
    assert same_bytes(old, result) == [2, 3]
    result.files()[0].write_bytes(b"")
    repaired = kit.checked(GROUPS, **INCREMENTAL)
    assert (repaired.written, repaired.column("kind")) == (1, ["dog"] * 40)


def test_no_shard_lists_the_categories_of_a_file_that_has_left():
    for number, name in enumerate(["cat", "dog", "eel"]):
        night(number, kind=kinds(name))
        kit.run(GROUPS, **INCREMENTAL)
    os.unlink("nights/0.parquet")
    result = kit.checked(GROUPS, **INCREMENTAL)
    assert (result.written, result.table()["kind"].combine_chunks().dictionary.to_pylist()) == (0, ["dog", "eel"])


@pytest.mark.parametrize("first", ["incremental", "rebuild"])
def test_all_shards_agree_on_class_names_and_on_the_order_of_categories(first):
    def write(number, classes, levels):
        features = {"label": {"_type": "ClassLabel", "names": classes}}
        level = pa.DictionaryArray.from_arrays(pa.array([0, 1] * 10, pa.int8()), levels, ordered=True)
        metadata = {"huggingface": json.dumps({"info": {"features": features}})}
        kit.write(f"nights/{number}.parquet", pa.table({"label": [1] * 20, "level": level}, metadata=metadata))

    write(0, ["cat", "dog"], ["low", "high"])
    kit.run(GROUPS, **INCREMENTAL | {"update": first})
    write(1, ["cat", "dog", "eel"], ["low", "high"])
    assert all(b"eel" in shard.schema.metadata[b"huggingface"] for shard in kit.run(GROUPS, **INCREMENTAL).shards())
    write(2, ["cat", "dog", "eel"], ["low", "mid", "high"])
    levels = kit.checked(GROUPS, **INCREMENTAL).table()["level"].combine_chunks()
    assert levels.dictionary.to_pylist() == ["low", "mid", "high"]


def test_columns_keep_their_published_order():
    nights(1)
    kit.write("nights/1.parquet", {"x": [1] * 40, "id": range(40, 80)})
    old = kit.run(GROUPS, **INCREMENTAL).contents()
    os.unlink("nights/0.parquet")
    result = kit.checked(GROUPS, **INCREMENTAL)
    assert (result.written, same_bytes(old, result)) == (0, [2, 3])


def test_a_renamed_file_gets_a_warning():
    settings = INCREMENTAL | {"splits": {"train": {"fraction": 0.5}, "val": {"fraction": 0.5}}}
    nights(1, rows=200, **settings)
    os.rename("nights/0.parquet", "nights/yesterday.parquet")
    night(0, rows=201)
    assert "yesterday.parquet counts as a new file" in kit.run(GROUPS, **settings).summary


def test_a_file_that_moves_to_another_split_gets_a_warning():
    settings = INCREMENTAL | {"splits": {name: {"files": f"nights/{name}"} for name in ("train", "val")}}
    for number, name in enumerate(["train", "train", "val"]):
        night(number, folder=f"nights/{name}")
    kit.run(GROUPS, **settings)
    os.rename("nights/train/1.parquet", "nights/val/1.parquet")
    result = kit.checked(GROUPS, **settings)
    assert ("rows from 'train' to 'val'" in result.summary, sorted(result.column())) == (True, ids_of(0))


def test_the_weights_of_reweight_stay_when_their_sources_leave():
    settings = INCREMENTAL | {"reweight": {"bins": {"x": [0, 3, 10]}, "column": "w"}}
    first = nights(1, **settings).manifest["reweight"]["classes"]
    night(1, x=[1] * 30 + [5] * 10)
    old = kit.run(GROUPS, **settings).contents()
    os.unlink("nights/0.parquet")
    result = kit.checked(GROUPS, **settings)
    assert (result.manifest["reweight"]["classes"], same_bytes(old, result)) == (first, [2, 3])


def test_a_copy_takes_the_place_of_a_row_that_has_left():
    night(0, text=[f"t{row}" for row in range(40)])
    kit.run(GROUPS, dedupe="text", **INCREMENTAL)
    night(1, text=[f"t{row}" for row in range(20, 60)])
    assert len(kit.run(GROUPS, dedupe="text", **INCREMENTAL).column()) == 60
    os.unlink("nights/0.parquet")
    assert sorted(kit.checked(GROUPS, dedupe="text", **INCREMENTAL).column()) == ids_of(1)


def test_a_transform_follows_a_corrected_file_and_a_new_column():
    Path("steps.py").write_text("def even(batch):\n    return batch.filter(batch['id'] % 2 == 0)\n")
    settings = INCREMENTAL | {"transform": "steps.py:even", "schema": "union"}
    old = nights(2, **settings).contents()
    night(1, x=[7] * 40)
    assert same_bytes(old, kit.checked(GROUPS, **settings)) == [0]
    night(2, tag=["new"] * 40)
    assert sorted(kit.checked(GROUPS, **settings).column()) == ids_of(0, 1, 2)[::2]


def test_exports_follow_their_shards():
    settings = INCREMENTAL | {"export": {"hdf5": {"datasets": {"jets": {"columns": ["id", "x"]}}}}}
    nights(2, **settings)
    os.unlink("nights/0.parquet")
    night(2)
    result = kit.checked(GROUPS, **settings)
    assert sorted(path.stem for path in result.path.glob("hdf5/train/*")) == [path.stem for path in result.files()]
    assert "Exported 2 shards to the folder hdf5, reused 2." in result.summary


@pytest.mark.parametrize(("key", "warns"), [(None, True), ("id", False)])
def test_a_correction_that_shifts_rows_needs_a_split_key(key, warns):
    settings = INCREMENTAL | {"splits": {"train": {"fraction": 0.5}, "val": {"fraction": 0.5}}, "split_key": key}
    val = set(nights(1, rows=100, **settings).column(split="val"))
    night(0, rows=99, id=range(1, 100))
    result = kit.checked(GROUPS, **settings)
    assert ("may have changed their split" in result.summary, val.isdisjoint(result.column())) == (warns, not warns)


@pytest.mark.parametrize("lost", [[], [".work"], ["current/holdings.json"]])
def test_an_appended_output_switches_in_the_run_that_it_is_refused(lost):
    """Nights of 50 rows leave 10 to the next generation, or none."""
    old = nights(5, rows=50, update="append").contents()
    os.unlink("nights/1.parquet")
    assert "update: incremental" in kit.refusal(GROUPS, **INCREMENTAL | {"update": "append"})
    for name in lost:
        (shutil.rmtree if name == ".work" else os.unlink)(f"out/{name}")
    result = kit.checked(GROUPS, **INCREMENTAL)
    assert same_bytes(old, result) == [0, 1, 2, 8, 9, 10, 11, 12]
    assert sorted(result.column()) == ids_of(0, 2, 3, 4, rows=50)


def test_a_switch_alone_changes_nothing_and_the_way_back_works():
    appended = nights(2, rows=50, update="append")
    switched = kit.checked(GROUPS, **INCREMENTAL)
    assert (switched.path, switched.written, "Nothing new" in switched.summary) == (appended.path, 0, True)
    assert "cannot follow update: incremental" in kit.refusal(GROUPS, **INCREMENTAL | {"update": "append"})
    kit.run(GROUPS, **INCREMENTAL | {"update": "rebuild"})
    assert len(kit.checked(GROUPS, **INCREMENTAL | {"update": "append"}).column()) == 100


@pytest.mark.parametrize("damage", ["", "{}", "pieces"])
def test_without_its_holdings_a_run_gives_the_same_shards(damage):
    result = nights(3, rows=50)
    old, path = result.contents(), result.path / "holdings.json"
    shutil.rmtree("out/.work")
    path.write_text(path.read_text().replace('"pieces": "e', '"pieces": "A') if damage == "pieces" else damage)
    again = kit.checked(GROUPS, **INCREMENTAL)
    assert (again.written, again.contents()) == (0, old)


def test_a_run_builds_on_the_version_that_was_rolled_back_to():
    old = nights(2).contents()
    os.unlink("nights/0.parquet")
    night(2, x=[-1] * 40)
    kit.run(GROUPS, **INCREMENTAL)
    kit.command("shardmix", "rollback", "out")
    assert "stays in place" in kit.run(GROUPS, **INCREMENTAL).summary
    night(2)
    result = kit.checked(GROUPS, **INCREMENTAL)
    assert (same_bytes(old, result), sorted(result.column())) == ([2, 3], ids_of(1, 2))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"seed": 1}, "update: incremental needs the settings of the published shards, but these changed: seed"),
        ({"total_rows": 10}, "update: incremental cannot keep a fixed total_rows"),
        ({"reweight": {"bins": {"x": [0, 10]}, "mode": "upsample"}}, "counts all rows at once"),
    ],
)
def test_what_it_cannot_follow_is_refused(settings, cause):
    nights(1)
    assert cause in kit.refusal(GROUPS, **INCREMENTAL | settings)


@pytest.mark.parametrize("settings", [{"keep_together": "x", "shuffle": "global"}, {"measure": "x * 10"}])
def test_a_rebuilt_output_switches_without_a_new_shard(settings):
    groups = {name: {"files": name, "weight": 1} for name in "ab"}
    night(0, rows=333, folder="a")
    night(1, rows=100, folder="b")
    settings = INCREMENTAL | settings | {"shards": {"size": 500}}
    rebuilt = kit.run(groups, **settings | {"update": "rebuild"})
    switched = kit.checked(groups, **settings)
    assert (switched.path, switched.written) == (rebuilt.path, 0)
