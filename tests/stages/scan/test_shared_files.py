"""One file in several groups, each of which has a `where`."""

import os
from collections import Counter
from pathlib import Path

import pytest

import kit
from shardmix.errors import ShardmixError
from shardmix.stages.scan import overlaps
from shardmix.stages.schedule import per_file


def groups(first="id % 3 = 0", second="id % 3 = 1", **of_second):
    return {"a": {"files": "data/all", "where": first}, "b": {"files": "data/all", "where": second} | of_second}


@pytest.fixture(autouse=True)
def _sources(monkeypatch):
    monkeypatch.setattr(overlaps, "_ROWS_AT_ONCE", 70)
    kit.numbered({"all": [100, 200]}, row_group_size=40)


@pytest.mark.parametrize("shuffle", ["ranges", "global", "none"])
def test_each_group_gets_its_rows_once(shuffle):
    splits = {"train": {"fraction": 0.8}, "val": {"fraction": 0.2}}
    settings = {"provenance": True, "splits": splits, "shuffle": shuffle, "shards": {"count": 3}}
    result = kit.checked(groups(), **settings)
    written = [
        row for split in splits for row in zip(*(result.column(n, split) for n in ("id", "_group")), strict=True)
    ]
    assert sorted(written) == [(id_, "ab"[id_ % 3]) for id_ in range(300) if id_ % 3 < 2]
    assert kit.run(groups(), **settings).jobs == []


def test_groups_that_take_whole_files_are_checked_by_their_own_ranges():
    assert sorted(kit.checked(groups("id < 100", "id >= 100"), shards={"count": 2}).column()) == list(range(300))


@pytest.mark.parametrize(
    "settings",
    [{}, {"dedupe": "id"}, {"splits": {"train": {"where": "id < 50"}}}, {"reweight": {"bins": {"x": [0, 100]}}}],
    ids=["plain", "dedupe", "in no split", "reweight"],
)
def test_a_row_that_two_select_is_refused(settings):
    message = kit.refusal(groups(second="id % 3 = 1 OR id = 282"), **settings)
    assert "Row 182 of" in message
    assert "f1.parquet is selected by the groups 'a' and 'b'" in message


def test_only_rows_within_where_and_load_range_count():
    assert len(kit.checked(groups("id <= 150", "id >= 150"), where="id <> 150").column()) == 299
    halves = groups("id >= 0", "id >= 0", load_range=[0.5, 1])
    assert sorted(kit.checked(halves, load_range=[0, 0.5]).column()) == list(range(300))


def test_each_group_selects_by_its_own_derived_columns():
    shared = groups("k = 0", "k = 0", derive={"k": "(id + 1) % 2"})
    assert len(kit.checked(shared, derive={"k": "id % 2"}).column()) == 300
    assert "is selected by the groups" in kit.refusal(shared, derive={"k": "id % 5"})


def test_a_link_does_not_hide_the_overlap():
    Path("other").mkdir()
    os.link("data/all/f1.parquet", "other/linked.parquet")
    assert "Row 2 of" in kit.refusal(groups(second="id % 2 = 0", files="other"))


def test_an_appended_file_is_checked_too():
    shared, settings = groups("id % 2 = 0", "id % 2 = 1 OR id = 450"), {"update": "append", "shards": {"rows": 50}}
    kit.run(shared, **settings)
    kit.numbered({"all": [100]}, start=300, first_file=2)
    assert sorted(kit.checked(shared, **settings).column()) == list(range(400))
    kit.numbered({"all": [100]}, start=400, first_file=3)
    assert "Row 50 of" in kit.refusal(shared, **settings)


def test_text_files_and_transforms_are_converted_once():
    Path("t.csv").write_text("id\n" + "\n".join(map(str, range(20))))
    Path("steps.py").write_text(
        "def twice(batch):\n    open('calls', 'a').write('x')\n    return batch.vstack(batch + 20)\n"
    )
    shared = {name: group | {"files": "t.csv"} for name, group in groups().items()}
    result = kit.run(shared, transform="steps.py:twice")
    assert Counter(result.column()) == Counter(id_ for id_ in range(40) if id_ % 3 < 2)
    calls = Path("calls").read_text()
    kit.run({"a": shared["a"]}, transform="steps.py:twice", output="alone")
    assert Path("calls").read_text() == 2 * calls
    assert kit.deep()[0].startswith("OK")


def test_sharing_needs_a_where_and_the_same_rows():
    assert "give both groups a where" in kit.refusal(groups(second=None))
    Path("steps.py").write_text("def back(batch):\n    return batch.reverse()\n")
    assert "read it differently" in kit.refusal(groups(transform="steps.py:back"))
    assert "make other rows of it" in kit.refusal(groups(cast={"x": "float32"}), transform="steps.py:back")


def test_the_deep_check_finds_a_row_in_two_groups(monkeypatch):
    monkeypatch.setattr(per_file, "overlap_jobs", lambda scans, sizing: [])
    kit.run(groups(second="id % 3 = 1 OR id = 282"))
    with pytest.raises(ShardmixError, match="Row 182 of"):
        kit.deep()
