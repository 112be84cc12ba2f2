"""`update: append` keeps what is published, and its advice works."""

import json
import os
import shutil

import numpy as np
import pytest

import kit
from shardmix.model import sources
from shardmix.stages.mix import storing
from shardmix.stages.schedule import dataset_plan

APPEND = {"shards": {"rows": 20}, "update": "append"}
REBUILD = APPEND | {"update": "rebuild"}


@pytest.fixture
def groups():
    return kit.numbered({"a": [30, 30], "b": [20]})


def inodes(result):
    return {path.name: path.stat().st_ino for path in result.files()}


def sizes(result):
    return [shard["rows"] for shard in result.manifest["splits"]["train"]["shards"]]


@pytest.mark.parametrize("lost", [["current"], ["current", ".work"], ["current/manifest.json"]])
@pytest.mark.parametrize("update", ["append", "rebuild"])
def test_the_guards_hold_without_current(groups, lost, update):
    options = APPEND | {"update": update, "keep_versions": 1}
    first = kit.run(groups, **options)
    contents = first.contents()
    for name in lost:
        (shutil.rmtree if name == ".work" else os.unlink)(f"out/{name}")
    os.rename("data/a/f1.parquet", "away")
    assert "f1.parquet has vanished" in kit.refusal(groups, **options)
    assert first.contents() == contents
    os.rename("away", "data/a/f1.parquet")
    again = kit.checked(groups, **options)
    assert (again.path, again.contents()) == (first.path, contents)


def test_the_latest_version_is_found_without_current_and_work_files(groups):
    kit.run(groups, **APPEND)
    kit.numbered({"a": [40]}, start=80, first_file=2)
    second = kit.run(groups, **APPEND)
    os.unlink("out/current")
    shutil.rmtree("out/.work")
    kit.numbered({"a": [20]}, start=120, first_file=3)
    third = kit.checked(groups, **APPEND)
    assert inodes(second).items() < inodes(third).items()
    assert (third.written, sorted(third.column())) == (1, list(range(140)))
    mean = json.loads((third.path / "stats.json").read_text())["splits"]["train"]["id"]["mean"]
    assert mean == pytest.approx(69.5)


def test_moved_sources_need_no_rebuild(groups):
    old = inodes(kit.run(groups, **APPEND))
    os.rename("data", "moved")
    groups = {name: f"moved/{name}" for name in groups}
    assert "Nothing new" in kit.run(groups, **APPEND).summary
    kit.numbered({"a": [20]}, start=80, first_file=2, folder="moved")
    assert old.items() < inodes(kit.checked(groups, **APPEND)).items()


@pytest.mark.parametrize("change", ["a split's files", "the bytes of a source"])
def test_append_resumes_after_a_rebuild_that_gives_the_same_version(groups, change):
    def options(folder):
        return {"splits": {"train": {"files": f"{folder}/a"}, "val": {"files": f"{folder}/b"}}}

    first = kit.run(groups, **APPEND, **options("data"))
    folder = "moved" if change == "a split's files" else "data"
    os.rename("data", folder)
    kit.numbered({"a": [30]}, folder=folder, **({"compression": "gzip"} if folder == "data" else {}))
    groups = {name: f"{folder}/{name}" for name in groups}
    assert "--config update=rebuild" in kit.refusal(groups, **APPEND, **options(folder))
    assert kit.run(groups, **REBUILD, **options(folder)).path == first.path
    kit.numbered({"a": [20]}, start=80, first_file=2, folder=folder)
    assert kit.checked(groups, **APPEND, **options(folder)).written == 1


def test_the_advice_for_a_vanished_source_works(groups):
    config = kit.config_file(groups, **APPEND)
    kit.run(groups, **APPEND)
    os.unlink("data/a/f1.parquet")
    advice = kit.refusal(groups, **APPEND).partition("running once with ")[2].rstrip(".")
    assert "50 rows" in kit.command("shardmix", "run", config, *advice.split()).stdout
    assert not kit.run(groups, **APPEND).jobs


def test_the_advice_for_a_new_bad_file_works(groups):
    kit.run(groups, **APPEND)
    kit.numbered({"a": [20, 20]}, start=80, first_file=2)
    os.truncate("data/a/f3.parquet", 10)
    assert "on_bad_file: skip" in kit.refusal(groups, **APPEND)
    assert sorted(kit.checked(groups, on_bad_file="skip", **APPEND).column()) == list(range(100))


def test_the_advice_for_new_rows_of_a_published_entity_works():
    options = {"keep_together": "k", "shards": {"count": 2}}
    kit.write("d/0.parquet", {"k": [1, 1, 2, 2]})
    kit.run({"a": "d"}, update="append", **options)
    kit.write("d/1.parquet", {"k": [2, 3, 3]})
    assert "--config update=rebuild" in kit.refusal({"a": "d"}, update="append", **options)
    assert len(kit.checked({"a": "d"}, **options).table()) == 7


def test_the_advice_for_a_copy_that_followed_the_link_works(groups):
    first = kit.run(groups, **APPEND)
    shutil.copytree("out", "copy")
    assert "Move it away" in kit.refusal(groups, output="copy", **APPEND)
    os.rename("copy/current", "elsewhere")
    again = kit.checked(groups, output="copy", **APPEND)
    assert (again.path.name, again.written) == (first.path.name, 0)


def test_explicit_rows_hold_for_new_shards():
    groups, options = kit.numbered({"a": [20]}), {"shards": {"rows": 1000}, "update": "append"}
    kit.run(groups, **options)
    kit.numbered({"a": [2100]}, start=20, first_file=1)
    assert sizes(kit.checked(groups, **options)) == [20, 1000, 1000]
    kit.numbered({"a": [900]}, start=2120, first_file=2)
    assert sorted(kit.checked(groups, **options).column()) == list(range(3020))


def test_an_explicit_size_holds_for_new_shards():
    def put(name, first, rows):
        noise = np.random.default_rng(first).random(rows)
        kit.write(f"d/{name}.parquet", {"id": noise.view(np.int64)}, use_dictionary=False)

    options = {"shards": {"size": "80kB"}, "update": "append"}
    put("small", 0, 200)
    kit.run({"a": "d"}, **options)
    put("large", 1, 35_000)
    second = kit.checked({"a": "d"}, **options)
    assert [round(path.stat().st_size / 80_000) for path in second.files()] == [0, 1, 1, 1]
    put("more", 2, 10_000)
    third = kit.checked({"a": "d"}, **options)
    assert (third.written, inodes(second).items() < inodes(third).items()) == (1, True)


def test_rows_that_wait_are_not_called_unused(groups):
    kit.run(groups, **APPEND)
    kit.numbered({"a": [27]}, start=80, first_file=2)
    published = kit.run(groups, **APPEND)
    assert ("Waiting rows: a 7" in published.summary, "unused" in published.summary) == (True, False)
    assert published.manifest["splits"]["train"]["groups"]["a"]["unused"] == 7
    kit.numbered({"a": [5]}, start=107, first_file=3)
    unchanged = kit.run(groups, **APPEND)
    assert unchanged.path == published.path
    assert ("Waiting rows: a 12" in unchanged.summary, "unused" in unchanged.summary) == (True, False)


def test_rows_that_stay_out_are_unused_beside_those_that_wait():
    options = APPEND | {"cast": {"k": "int32"}, "where": "k = 1 OR id >= 10"}
    kit.write("hive/k=1/a.parquet", {"id": range(20)})
    kit.run({"a": "hive"}, **options)
    kit.write("hive/k=1/b.parquet", {"id": range(20, 43)})
    kit.run({"a": "hive"}, **options)
    os.rename("hive/k=1", "hive/k=2")  # Other rows are now selected, which closes the published generations.
    kit.write("hive/k=2/c.parquet", {"id": range(43, 68)})
    summary = kit.run({"a": "hive"}, **options).summary
    assert "; 3 unused" in summary
    assert "Waiting rows: a 5" in summary


def test_a_count_keeps_the_size_of_the_first_shards(groups):
    options = {"shards": {"count": 2}, "update": "append"}
    kit.run(groups, **options)
    kit.numbered({"a": [90]}, start=80, first_file=2)
    assert sizes(kit.checked(groups, **options)) == [40] * 4


@pytest.mark.parametrize("shuffle", ["ranges", "global"])
def test_a_raised_algorithm_leaves_published_generations_alone(groups, shuffle, monkeypatch):
    options = APPEND | {"shuffle": shuffle, "where": "id <> 3"}
    kit.run(groups, **options)
    kit.numbered({"a": [30]}, start=80, first_file=2)
    old = inodes(kit.run(groups, **options))
    monkeypatch.setattr(dataset_plan, "ALGORITHM", sources.ALGORITHM + 1)
    defaults = [
        sources.ALGORITHM + 1 if value == sources.ALGORITHM else value for value in sources.Source.__init__.__defaults__
    ]
    monkeypatch.setattr(sources.Source.__init__, "__defaults__", tuple(defaults))
    assert not kit.run(groups, **options).jobs
    kit.numbered({"a": [30]}, start=110, first_file=3)
    result = kit.checked(groups, **options)
    assert (result.written, old.items() < inodes(result).items()) == (2, True)
    assert sorted(result.column()) == [row for row in range(140) if row != 3]
    assert [each["algorithm"] - sources.ALGORITHM for each in result.manifest["generations"]] == [0, 0, 1]
    assert kit.run(groups, **options | {"update": "rebuild"}).kinds["scan"]


def test_published_shards_are_not_mixed_again_when_the_work_files_are_lost(groups, monkeypatch):
    def refuse(*_):
        raise AssertionError("a published shard was written again")

    contents = kit.run(groups, **APPEND).contents()
    shutil.rmtree("out/.work")
    monkeypatch.setattr(storing, "encode", refuse)
    assert kit.checked(groups, **APPEND).contents() == contents


def test_a_damaged_shard_is_repaired(groups):
    first = kit.run(groups, **APPEND)
    contents = first.contents()
    os.truncate(first.files()[1], 10)
    again = kit.checked(groups, **APPEND)
    assert (again.written, again.contents()) == (1, contents)


def test_sources_that_give_other_columns_stop_the_run_with_a_warning():
    kit.write("d/year=1/f.parquet", {"id": range(40)})
    first = kit.run({"a": "d"}, **APPEND)
    os.rename("d/year=1", "d/day=1")
    config = kit.config_file({"a": "d"}, **APPEND)
    outcome = json.loads(kit.command("shardmix", "run", config, "--json").stdout)
    assert (outcome["path"], "other columns or types in year, day" in outcome["warnings"][0]) == (str(first.path), True)
    assert "No rows can be added" in kit.command("shardmix", "plan", config, code=1).stderr
