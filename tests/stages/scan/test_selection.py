"""`where`, `derive`, weights, splits and strata."""

import shutil
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

import kit
from shardmix.stages.scan import keys, units

NAN = float("nan")
HALVES = {"train": {"fraction": 0.5}, "val": {"fraction": 0.5}}


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("x > 1", [1, 4]),
        ("NOT x > 1", [0]),
        ("x <> 2", [0, 4]),
        ("x NOT IN (1, 2)", [4]),
        ("x NOT BETWEEN 0 AND 3", [4]),
        ("x > 1 OR id = 2", [1, 2, 4]),
        ("sqrt(x - 3) > 0", [4]),
        ("x IS NULL", [3]),
        ("array_length(l) > 1 AND l[1] > 0", [1]),
        ("array_sum(l) > 0", [0, 1]),
        ("s LIKE 'a%' OR s IN ('it''s')", [0, 1, 4]),
        ("id / 2 >= 1.5", [3, 4]),
        ("true", [0, 1, 2, 3, 4]),
    ],
)
def test_where(where, kept):
    lists = [[1.0], [1.0, 2.0], [NAN, 1.0], None, []]
    kit.write("a.parquet", {"id": range(5), "x": [1, 2, NAN, None, 9], "l": lists, "s": ["a", "ab", None, "b", "it's"]})
    assert kit.checked({"a": "a.parquet"}, where=where, columns=["id"], shuffle="none").column() == kept


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"where": "y > 1"}, "the column 'y'"),
        ({"where": "x >"}, "not a valid SQL"),
        ({"where": "x > 1; DROP TABLE t"}, "not a valid SQL"),
        ({"where": "x + 1"}, "should be a condition"),
        ({"where": "array_length(x) > 1"}, "types"),
        ({"where": "x > avg(x)"}, "aggregate"),
        ({"where": "x / sum(x / 2) > 1"}, "aggregate"),
        ({"where": "count(*) > 1"}, "aggregate"),
        ({"where": "random() < 0.5"}, "random"),
        ({"derive": {"n": "row_number() OVER (ORDER BY x)"}}, "window"),
        ({"derive": {"n": "lag(x) OVER (ORDER BY id)"}}, "window"),
        ({"derive": {"n": "unnest(hits)"}}, "batch"),
        ({"derive": {"x": "id + 1"}}, "already have a column 'x'"),
        ({"keep_together": "hits"}, "one number or text"),
        ({"splits": {"a": {"files": "nothing*"}}}, "matches none"),
    ],
)
def test_refused_before_any_job(settings, message):
    started = []
    assert message in kit.refusal(kit.numbered({"a": [5]}), before=started.append, **settings)
    assert not started


def test_derive_and_cut_flow():
    kit.write("a.parquet", {"id": range(10), "t": [*"01234567", "x", "y"], "only_a": [1, 0] * 5})
    kit.write("b.parquet", {"id": range(10, 14), "t": list("0123")})
    groups = {"a": {"files": "a.parquet", "where": "only_a = 1", "derive": {"label": "1"}}, "b": {"files": "b.parquet"}}
    derive = {"label": "0", "twice": "id * 2", "number": "CAST(t AS INT)", "more": "twice + number"}
    result = kit.checked(
        groups,
        derive=derive,
        where="twice NOT IN (16, 18, 20)",
        columns=["id"],
        exclude_columns=["twice"],
        shuffle="none",
    )
    assert result.table().to_pydict() == {
        "id": [0, 2, 4, 6, 11, 12, 13],
        "label": [1, 1, 1, 1, 0, 0, 0],
        "number": [0, 2, 4, 6, 1, 2, 3],
        "more": [0, 6, 12, 18, 23, 26, 29],
    }
    assert result.manifest["cut_flow"]["a"] == {
        "source": 10,
        "load_range": 10,
        "where": 8,
        "group_where": 4,
        "splits": 4,
    }


def test_scans_are_cached_and_only_run_when_needed():
    groups = kit.numbered({"a": [50, 50]})
    static = {"train": {"load_range": [0, 0.5]}, "val": {"load_range": [0.5, 1]}}
    assert "scan" not in kit.run(groups, splits=static, derive={"y": "x * 2"}, total_rows=30).kinds
    assert "scan" in kit.run(groups, where="x > 9", splits=HALVES).kinds
    assert "scan" not in kit.run(groups, where="x > 9", splits=HALVES, seed=5, shards={"count": 3}).kinds
    kit.numbered({"a": [50]}, start=100, first_file=2)
    scans = [job for job in kit.run(groups, where="x > 9", splits=HALVES).jobs if job.rule == "scan"]
    assert [unit.source.name for job in scans for unit in job.work.units] == ["f2.parquet"]


def test_a_long_file_is_scanned_in_units(monkeypatch):
    monkeypatch.setattr(units, "_UNIT_ROWS", 100)
    monkeypatch.setattr("shardmix.formats.parquet.footer.CHUNK_BYTES", 1)
    result = kit.checked(
        kit.numbered({"a": [450]}, row_group_size=60), where="id % 3 = 0", shards={"count": 4}, shuffle="none"
    )
    assert sum(len(job.work.units) for job in result.jobs if job.rule == "scan") == 4
    assert result.column() == list(range(0, 450, 3))


@pytest.mark.parametrize("shuffle", ["ranges", "global"])
def test_subsets_and_repeats(shuffle):
    groups = kit.numbered({"big": [2000] * 5, "small": [130, 110]})
    weighted = {"big": {"files": groups["big"], "weight": 3}, "small": {"files": groups["small"], "weight": 1}}
    result = kit.checked(weighted, total_rows=2400, shards={"count": 12}, shuffle=shuffle)
    assert [Counter(names) for names in result.by_shard("g")] == [{"big": 150, "small": 50}] * 12
    times = Counter(result.column())
    assert Counter(count for row, count in times.items() if row >= 10_000) == {2: 120, 3: 120}
    assert all(len(set(ids)) == len(ids) for ids in result.by_shard())
    tenths = np.bincount([row // 1000 for row in times if row < 10_000])
    assert (tenths.sum(), np.abs(tenths - 180).max() < 35) == (1800, True)
    assert result.manifest["splits"]["train"]["groups"] == {
        "big": {"available": 10_000, "rows": 1800, "repeats": 0, "unused": 8200},
        "small": {"available": 240, "rows": 600, "repeats": 360, "unused": 0},
    }
    assert "360 repeats; 8,200 unused" in result.summary
    assert Counter(kit.run(weighted).column("g")) == {"big": 720, "small": 240}


def test_golden_hashes():
    assert keys.hash_keys(pa.array([0, -1, 12345])).tolist() == [
        4015785718760164819,
        8173768758536253923,
        5571441543847992389,
    ]
    assert keys.hash_keys(pa.array(["", "jet"])).tolist() == [1073417916759902952, 1473780169755226022]
    assert keys.hash_rows(("QCD", "QCD_0000.parquet"), 0, 2, "split").tolist() == [
        2240368520080352488,
        15418665730107996626,
    ]
    result = kit.run(kit.numbered({"a": [12]}), splits=HALVES, split_key="id", shuffle="none")
    assert result.column() == [0, 1, 3, 4, 6, 7, 8, 9]


@pytest.mark.parametrize("kind", [pa.int8(), pa.int32(), pa.float32(), pa.float64()])
def test_keys_hash_alike_at_any_width(kind):
    assert (keys.hash_keys(pa.array([-3, 0, 7], kind)) == keys.hash_keys(pa.array([-3, 0, 7], pa.int64()))).all()


@pytest.mark.parametrize("key", [None, "x"])
def test_no_old_row_changes_its_split(key):
    splits = {"train": {"fraction": 0.7}, "val": {"fraction": 0.2}}
    first = kit.checked(kit.numbered({"a": [2000, 2000]}), splits=splits, split_key=key)
    assert abs(len(first.column(split="val")) / 4000 - 0.2) < 0.04
    assert (
        4000 - first.manifest["cut_flow"]["a"]["splits"]
        == 4000 - len(first.column()) - len(first.column(split="val"))
        > 0
    )
    kit.numbered({"a": [500]}, start=4000, first_file=2)
    shutil.move("data", "moved")
    second = kit.run(
        {"a": "moved/a"}, splits=splits | {"test": {"fraction": 0.1}}, split_key=key, seed=7, output="other"
    )
    for split in splits:
        assert {row for row in second.column(split=split) if row < 4000} == set(first.column(split=split))


def test_folds_share_no_key_across_groups():
    result = kit.checked(kit.numbered({"a": [1500], "b": [1500]}), folds=3, split_key="x")
    seen = [set(result.column("x", f"fold{k}")) for k in range(3)]
    assert sum(map(len, seen)) == len(set.union(*seen)) == 1000


def test_splits_by_files_where_and_load_range():
    groups = kit.numbered({"a": [10, 10, 10]})
    splits = {
        "train": {"load_range": [0, 0.5], "shards": {"count": 3}},
        "val": {"load_range": [0.5, 1], "shuffle": "none"},
    }
    result = kit.checked(groups, splits=splits, load_range=[0.2, 0.6], shuffle="global")
    assert (sorted(result.column()), result.column(split="val")) == ([2, 3, 12, 13, 22, 23], [4, 5, 14, 15, 24, 25])
    splits = {"train": {"files": ["f{0..0}.parquet", "data/a/f2*"]}, "val": {"where": "id BETWEEN 12 AND 13"}}
    result = kit.checked(groups, splits=splits, shuffle="none")
    assert (result.column(), result.column(split="val")) == ([*range(10), *range(20, 30)], [12, 13])


@pytest.mark.parametrize("other", [{"where": "id > 8"}, {"load_range": [0.9, 1]}])
def test_a_row_in_two_splits(other):
    message = kit.refusal(kit.numbered({"a": [10]}), splits={"train": {"files": "f0*"}, "val": other})
    assert "Row 9 of" in message
    assert "'train' and 'val'" in message


def test_a_leaking_key_is_named():
    kit.write("a.parquet", {"k": pa.array([1, 2, 3], pa.int32())})
    kit.write("b.parquet", {"k": [4, 3]})
    settings = {"splits": {"train": {"files": "a.parquet"}, "val": {"files": "b.parquet"}}, "split_key": "k"}
    assert "k = 3 is in 'train'" in kit.refusal({"a": "a.parquet", "b": "b.parquet"}, **settings)
    kit.write("b.parquet", {"k": [4, None]})
    assert "null or NaN in row 1" in kit.refusal({"a": "a.parquet", "b": "b.parquet"}, **settings)
    kit.write("b.parquet", {"k": [4, 5]})
    assert kit.checked({"a": "a.parquet", "b": "b.parquet"}, **settings).kinds["keys"] == 1
    assert not kit.run({"a": "a.parquet", "b": "b.parquet"}, **settings).jobs


def test_stratify_hundreds_of_values_over_groups():
    rng = np.random.default_rng(0)
    for group, rows in (("a", 5000), ("b", 1234), ("c", 77)):
        labels = rng.zipf(1.3, rows) % 300
        kit.write(f"{group}.parquet", {"g": [group] * rows, "label": pa.array(labels, mask=labels == 2)})
    result = kit.checked({g: f"{g}.parquet" for g in "abc"}, shuffle="global", stratify="label", shards={"count": 13})
    for column in ("label", "g"):
        counts = [Counter(values) for values in result.by_shard(column)]
        assert all(
            abs(own[value] - total / 13) < 1 for value, total in sum(counts, Counter()).items() for own in counts
        )
    assert np.ptp([len(shard) for shard in result.shards()]) <= 1
