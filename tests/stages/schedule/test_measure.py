"""`measure`, `total` and `max_epochs`, against sums over the rows that pyarrow reads from the shards."""

import itertools
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import kit
from shardmix.stages.schedule import assignments, measures

LENGTHS = {"web": 20, "code": 200, "books": 3000}  # the typical measure of a row
WEIGHTS = {"web": 6, "code": 3, "books": 1}
IDS = itertools.count()


def write(group, rows, name="0", scale=1):
    random = np.random.default_rng([rows, *f"{group}{name}".encode()])
    ids = np.fromiter(IDS, np.int64, rows)
    tokens = np.floor(random.lognormal(0, 1, rows) * LENGTHS[group]).astype(np.int64)
    columns = {"id": ids, "g": [group] * rows, "n": tokens * scale, "s": ids % 7, "e": ids // 4}
    kit.write(f"{group}/{name}.parquet", columns, row_group_size=500)


def corpora(scale=1, **own_settings):
    for group, rows in {"web": 4000, "code": 400, "books": 60}.items():
        for name in "012":
            write(group, rows, name, scale)
    return {group: {"files": group, "weight": WEIGHTS[group]} | own_settings.get(group, {}) for group in WEIGHTS}


def source(group, name="n"):
    return pq.read_table(group)[name].to_numpy()


def sums(table):
    groups, values = np.array(table["g"].to_pylist()), table["n"].to_numpy()
    return {group: values[groups == group].sum() for group in WEIGHTS}


def copies(result, group):
    """The numbers of times that the group's rows are written."""
    times = Counter(result.column())
    return {times[row] for row in source(group, "id")}


@pytest.mark.parametrize("settings", [{}, {"shuffle": "none"}, {"shuffle": "global", "stratify": "s"}], ids=str)
@pytest.mark.parametrize(("total", "scale"), [(None, 1), (150_000, 1), (3_000_000, 1), (700, 0.001)])
def test_groups_and_shards_have_their_measure(settings, total, scale):
    groups = corpora(scale)
    result = kit.checked(groups, measure="n", total=total, shards={"count": 7}, **settings)
    total = total or 10 * min(source(group).sum() / weight for group, weight in WEIGHTS.items())
    entry, shards = result.manifest["splits"]["train"], list(map(sums, result.shards()))
    for group, weight in WEIGHTS.items():
        wanted, longest, got = total * weight / 10, source(group).max(), sums(result.table())[group]
        assert abs(got - wanted) <= max(wanted * 2e-4, longest / 2)
        assert max(copies(result, group)) - min(copies(result, group)) <= 1
        assert entry["groups"][group]["measure"] == pytest.approx(got)
        assert entry["groups"][group]["available_measure"] == pytest.approx(source(group).sum())
        if settings.get("shuffle") != "global":
            assert all(abs(shard[group] - got / 7) <= longest for shard in shards)
    assert [shard["measure"] for shard in entry["shards"]] == [pytest.approx(shard) for shard in shards]
    assert [shard["measure"] for shard in result.plan["iterations"]] == [pytest.approx(shard) for shard in shards]
    if settings.get("shuffle") == "global":
        assert np.ptp([len(shard) for shard in result.shards()]) <= 1


def test_a_subset_favours_neither_long_rows_nor_large_files():
    kit.write("a/large.parquet", {"id": range(90), "n": [1, 1, 10] * 30})
    for number in range(10):
        kit.write(f"a/small{number}.parquet", {"id": [90 + number], "n": [1]})
    times = Counter()
    for seed in range(30):
        times.update(kit.run({"a": "a"}, measure="n", total=111, seed=seed).column())  # 30% of 370
    chances = np.array([times[row] for row in range(100)]) / 30
    for rows in (chances[2:90:3], chances[:90:3], chances[90:]):
        assert rows.mean() == pytest.approx(0.3, abs=0.08)


def test_blocks_batches_and_coarse_histograms_change_no_result(monkeypatch):
    groups = corpora(scale=0.1)
    settings = {"measure": "n", "total": 9000, "shards": {"count": 5}, "where": "s > 0"}
    plain = kit.run(groups, **settings)
    assert kit.run(groups, gauge=kit.Cramped(), output="cramped", **settings).contents() == plain.contents()
    monkeypatch.setattr(measures, "STEP_ROWS", 37)
    monkeypatch.setattr(assignments, "STEP_ROWS", 37)
    assert kit.run(groups, output="blocks", **settings).contents() == plain.contents()
    monkeypatch.setattr(measures, "_BINS", 64)  # This takes all three passes.
    refined = sums(kit.run(groups, output="refined", **settings).table())
    assert all(abs(refined[group] - 900 * weight) <= source(group).max() / 2 for group, weight in WEIGHTS.items())


def test_a_second_run_reads_no_measure(monkeypatch):
    groups, settings = corpora(), {"measure": "n", "total": 1e5, "shards": {"count": 3}}
    first = kit.run(groups, **settings)
    with monkeypatch.context() as patch:
        patch.delattr(measures.StoredMeasures, "_walk")
        assert not kit.run(groups, **settings).jobs
    Path("out/.work/measures.json").write_text("{")
    assert not kit.run(groups, **settings).jobs
    reseeded = kit.checked(groups, seed=1, **settings)
    assert "scan" not in reseeded.kinds
    assert set(reseeded.column()) != set(first.column())


def test_one_huge_row_and_rows_without_measure_leave_no_shard_empty():
    kit.write("a/0.parquet", {"id": range(9), "n": [0, 0, 0, 0, 1000, 0, 1, 0, 0]})
    kit.write("b/0.parquet", {"id": range(9, 17), "n": [0] * 8})
    for shuffle in ("none", "ranges"):
        result = kit.checked({"a": "a", "b": "b"}, measure="n", shards={"count": 4}, shuffle=shuffle)
        assert sorted(result.column()) == list(range(17))
        assert all(min(ids) < 9 and sum(row >= 9 for row in ids) == 2 for ids in result.by_shard())


@pytest.mark.parametrize("shuffle", ["ranges", "global"])
def test_entities_stay_whole(shuffle):
    result = kit.checked(corpora(), measure="n", total=9e5, keep_together="e", shuffle=shuffle, shards={"count": 4})
    for group, weight in WEIGHTS.items():
        largest = np.bincount(source(group, "e") - source(group, "e").min(), source(group)).max()
        got = sums(result.table())[group]
        assert abs(got - 9e4 * weight) <= largest / 2
        assert shuffle == "global" or all(abs(sums(shard)[group] - got / 4) <= largest for shard in result.shards())


def test_splits_share_the_total_and_a_natural_one_is_whole():
    splits = {"train": {"where": "s < 4"}, "val": {"where": "s = 4"}, "test": {"where": "s > 4", "natural": True}}
    result = kit.checked(corpora(), measure="2 * n", total=4e5, splits=splits, shards={"count": 2})
    tokens, kinds = (np.concatenate([source(group, name) for group in WEIGHTS]) for name in "ns")
    wanted = 2e5 * tokens[kinds == 4].sum() / tokens[kinds <= 4].sum()
    assert sums(result.table("val"))["web"] == pytest.approx(0.6 * wanted, abs=float(source("web").max()))
    assert len(result.table("test")) == (kinds > 4).sum()


@pytest.mark.parametrize("settings", [{}, {"shuffle": "global", "stratify": "s"}, {"keep_together": "e"}], ids=str)
@pytest.mark.parametrize("shards", [{"count": 3}, {"size": "20kB"}], ids=str)
def test_append_adds_shards_of_equal_measure(settings, shards):
    groups, settings = corpora(), settings | {"measure": "n", "update": "append", "shards": shards}
    before = kit.run(groups, **settings)
    for name in "34":
        old = before.contents()
        write("web", 9000, name)
        write("code", 400, name)
        after = kit.checked(groups, **settings)
        assert old.items() < after.contents().items()
        assert not after.manifest.get("closed")
        size = after.manifest["generations"][-1]["shard_measure"]["train"]
        added = list(map(sums, after.shards()[len(old) :]))
        for group, weight in WEIGHTS.items():
            longest = source(group).max() * (4 if "keep_together" in settings else 1)
            assert abs(sum(shard[group] for shard in added) - len(added) * size * weight / 10) <= longest
        before = after
    assert len(set(after.column())) == len(after.column())
    assert not kit.run(groups, **settings).jobs


def test_a_capped_group_gives_no_more_and_the_others_fill_in():
    groups = kit.numbered({"a": [100], "b": [200], "c": [1000], "d": [1000]})
    caps, weights = {"a": 2, "b": 1.5, "c": None, "d": 5}, {"a": 10, "b": 2, "c": 3, "d": 1}
    groups = {name: {"files": path, "weight": weights[name], "max_epochs": caps[name]} for name, path in groups.items()}
    result = kit.checked(groups, total_rows=2100)  # `b` passes its cap only once it fills in for `a`.
    assert Counter(result.column("g")) == {"a": 200, "b": 300, "c": 1200, "d": 400}
    assert max(Counter(result.column()).values()) == 2
    assert "epochs: a 2 (capped), b 1.5 (capped), c 1.2, d 0.4" in result.summary
    assert "max_epochs caps 'a' and 'b' in 'train', and the other groups fill the total" in result.summary
    groups["c"]["max_epochs"] = 1
    assert "lets the groups give 6,500 to 'train', and total_rows asks for 7,000" in kit.refusal(
        groups, total_rows=7000
    )
    assert len(kit.checked(groups, total_rows=6500).column()) == 6500
    assert "max_epochs has no effect" in kit.run(groups).summary


def test_a_cap_on_the_measure():
    result = kit.checked(corpora(web={"max_epochs": 2}), measure="n", total=3e6)
    got, rest = sums(result.table()), 3e6 - 2 * source("web").sum()
    assert copies(result, "web") == {2}
    assert "web 2 (capped)" in result.summary
    assert abs(got["code"] - 0.75 * rest) <= source("code").max()
    assert abs(got["books"] - 0.25 * rest) <= source("books").max()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"total": 5}, "total counts a measure"),
        ({"measure": "n", "total_rows": 5}, "give total instead"),
        ({"measure": "n", "total": 5, "update": "append"}, "cannot keep a fixed total"),
        ({"measure": "n", "cuts": "weaver"}, "counts rows"),
        ({"measure": "n", "shards": {"rows": 5}}, "shards.count or shards.size"),
        ({"measure": "tokens"}, "uses the column 'tokens'"),
        ({"measure": "g"}, "should give one number for each row"),
        ({"measure": "n - 2"}, "is -1 in row 1 of"),
        ({"measure": "f"}, "is nan in row 2 of"),
        ({"measure": "NULLIF(n, 1)"}, "is null in row 1 of"),
        ({"measure": "n * 0"}, "The measure is 0 for every row"),
    ],
)
def test_refusals(settings, words):
    kit.write("a/0.parquet", {"n": [3, 1, 2], "g": ["a"] * 3, "f": [1, 1, float("nan")]})
    assert words in kit.refusal({"a": "a"}, **settings)


def test_only_rows_that_are_used_need_a_measure():
    kit.write("a/0.parquet", {"n": [None, 3, -1, 2]})
    assert sorted(kit.checked({"a": "a"}, measure="n", where="n > 0").column("n")) == [2, 3]
    kit.write("b/0.parquet", {"n": [0]})
    groups = {name: {"files": name, "weight": 1} for name in "ab"}
    assert "'b' has a weight, but the measure is 0" in kit.refusal(groups, measure="n", where="n >= 0")
