"""stats.json against NumPy on the shards: padding, the counts of labels, and receipts that lack them."""

import json
import os
from collections import Counter
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kit
from shardmix.columns.value_counts import ValueCounts
from shardmix.errors import ShardmixError
from shardmix.stages.publish import kept
from shardmix.storage import disk

SPLITS = {"train": {"fraction": 0.7}, "val": {"fraction": 0.3}}
SETTINGS = {"list_stats": True, "shards": {"rows": 100}, "parquet": {"row_group_rows": 40}}
EXPORT = {
    "datasets": {"jets": {"columns": "jets_*"}, "tracks": {"columns": "tracks_*"}},
    "labels": {"flavour": ["b", "c", "u"], "origin": list("pqrs")},
}


def stats_of(result):
    return json.loads((result.path / "stats.json").read_text())


def counted(values):
    return {json.dumps(value): count for value, count in sorted(Counter(values).items())}


def assert_describes(found, values):
    values = np.array(values, float)
    assert (found["count"], found["min"], found["max"], found["nans"]) == (len(values), values.min(), values.max(), 0)
    assert (found["mean"], found["std"]) == pytest.approx((values.mean(), values.std()))


def atlas_file(path, seed=0, rows=300):
    rng = np.random.default_rng(seed)
    jets = np.zeros(rows, [("pt", "f4"), ("flavour", "i4")])
    jets["pt"], jets["flavour"] = rng.random(rows), rng.integers(0, 3, rows)
    tracks = np.zeros((rows, 6), [("d0", "f2"), ("z0", "f4"), ("origin", "i1"), ("valid", "?")])
    valid = tracks["valid"] = rng.random((rows, 6)) < 0.6
    for name, padding in {"d0": np.nan, "z0": 0, "origin": -1}.items():
        tracks[name] = np.where(valid, rng.uniform(1, 4, valid.shape), padding)
    Path(path).parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        file["jets"], file["tracks"] = jets, tracks
    return {"a": str(Path(path).parent)}


def valid_entries(table, name):
    return np.array(table[name].to_pylist())[np.array(table["tracks_valid"].to_pylist())].tolist()


def assert_atlas_statistics(result):
    stats = stats_of(result)
    assert stats["padding"] == dict.fromkeys(["tracks_d0", "tracks_z0", "tracks_origin"], "tracks_valid")
    for split, columns in stats["splits"].items():
        table = result.table(split)
        for name in stats["padding"]:
            assert_describes(columns[name], valid_entries(table, name))
        assert stats["counts"][split] == {
            "jets_flavour": counted(table["jets_flavour"].to_pylist()),
            "tracks_origin": counted(valid_entries(table, "tracks_origin")),
            "tracks_valid": counted(np.ravel(table["tracks_valid"].to_pylist()).tolist()),
        }


def test_fixed_size_collections():
    assert_atlas_statistics(kit.run(atlas_file("d/0.h5"), splits=SPLITS, **SETTINGS))


def test_jagged_collections():
    rng = np.random.default_rng(0)
    valid = [(rng.random(n % 5) < 0.5).tolist() for n in range(300)]
    x = [rng.random(len(row)).tolist() for row in valid]
    columns = {
        "part_valid": valid,
        "part_x": [None, *x[1:]],
        "part_hits": [[[value, 2 * value] for value in row] for row in x],
        "part_other": [*x[:-1], [7.0]],  # One row of one shard tells that it is not in the collection.
        "part_sub_valid": [[not entry for entry in row] for row in valid],
        "part_sub_x": x,
        "gen_x": x,
    }
    kit.write("a.parquet", columns)
    kit.write("b.parquet", {"part_x": [[50.0, 60.0]] * 3})  # It has no `valid`, and so no padding.
    stats = stats_of(kit.run({"a": "a.parquet", "b": "b.parquet"}, schema="union", **SETTINGS))
    assert stats["padding"] == {"part_x": "part_valid", "part_hits": "part_valid", "part_sub_x": "part_sub_valid"}
    found, values, is_valid = stats["splits"]["train"], np.concatenate(x), np.concatenate(valid).astype(bool)
    assert_describes(found["part_x"], [*values[is_valid], *[50, 60] * 3])
    assert_describes(found["part_hits"], [*values[is_valid], *2 * values[is_valid]])
    assert_describes(found["part_sub_x"], values[~is_valid])
    assert_describes(found["part_other"], np.concatenate(columns["part_other"]))
    assert_describes(found["gen_x"], values)
    assert (found["part_x"]["nulls"], found["part_hits"]["nulls"]) == (1, 3)


def test_which_columns_are_counted():
    ids = np.arange(3000)
    columns = {
        "label": ids % 188,
        "pdg": np.array([-211, 22, 1000020040])[ids % 3],
        "flag": pa.array(ids % 7 == 0, mask=ids % 5 == 0),
        "most": ids % 256,
        "too_many": ids % 257,
        "few_in_each_shard": ids // 10,
        "float": ids % 2 / 1,
        "list": [[1]] * 3000,
    }
    kit.write("a.parquet", columns)
    result = kit.run({"a": "a.parquet"}, shards={"count": 5})
    values = {name: result.table()[name].drop_null().to_pylist() for name in ("label", "pdg", "flag", "most")}
    expected = {"train": {name: counted(own) for name, own in values.items()}}
    assert json.dumps(stats_of(result)["counts"]) == json.dumps(expected)  # which compares the order too


@pytest.mark.parametrize("kind", ["i1", "u1", "i2", "u2", "i4", "i8", "u8"])
def test_counts_at_the_ends_of_each_type(kind):
    limits, counts = np.iinfo(kind), ValueCounts(3)
    values = np.tile(np.array([limits.min, limits.max, 5, limits.max], kind), 20_000)
    counts.add(pa.array(values))
    assert counts.stored() == counted(values.tolist())


def test_receipts_stay_small_with_many_columns_of_labels():
    ids = np.arange(600)
    kit.write("a.parquet", {f"c{n}": ids % 250 for n in range(100)} | {"label": ids % 4})
    counts = stats_of(kit.run({"a": "a.parquet"}, shards={"count": 2}))["counts"]["train"]
    assert list(counts) == [*(f"c{n}" for n in range(7)), "label"]
    assert all(sum(own.values()) == 600 for own in counts.values())
    assert max(path.stat().st_size for path in Path("out/.work/store").glob("*.json")) < 50_000


def test_the_labels_of_an_export_are_counted_without_list_stats():
    groups = atlas_file("d/0.h5")
    first = kit.run(groups, shards={"count": 3})
    assert list(stats_of(first)["counts"]["train"]) == ["jets_flavour"]
    result = kit.run(groups, shards={"count": 3}, export={"hdf5": EXPORT})
    assert not result.written
    stats = stats_of(result)
    assert stats["counts"]["train"]["tracks_origin"] == counted(valid_entries(result.table(), "tracks_origin"))
    assert (list(stats["splits"]["train"]), stats["padding"]) == (
        ["jets_pt", "jets_flavour"],
        {"tracks_origin": "tracks_valid"},
    )
    before = stats_of(first)
    (first.path / "stats.json").unlink()
    assert stats_of(kit.run(groups, shards={"count": 3})) == before


def as_an_earlier_release_wrote_them():
    for path in Path("out/.work/store").glob("*.json"):
        receipt = disk.read_checked(path)
        del receipt["details"]
        disk.write_checked(path, receipt)


@pytest.mark.parametrize("lose", [as_an_earlier_release_wrote_them, lambda: os.rename("out/.work", "gone")])
def test_appending_to_shards_whose_receipts_lack_the_details(lose, monkeypatch):
    first = kit.run(atlas_file("d/0.h5"), update="append", **SETTINGS).contents()
    lose()
    result = kit.run(atlas_file("d/1.h5", seed=1), update="append", **SETTINGS)
    assert result.contents().items() > first.items()
    assert_atlas_statistics(result)
    monkeypatch.delattr(kept, "_statistics")  # No shard is read a second time.
    assert_atlas_statistics(kit.run(atlas_file("d/2.h5", seed=2), update="append", **SETTINGS))


def test_a_shard_that_was_changed_gives_no_statistics():
    path = kit.run(atlas_file("d/0.h5"), update="append", **SETTINGS).files()[0]
    as_an_earlier_release_wrote_them()
    sound = path.read_bytes()
    at = pq.ParquetFile(path).metadata.row_group(0).column(1).data_page_offset
    path.write_bytes(sound[:at] + bytes(8) + sound[at + 8 :])
    os.utime(path, (2e9, 2e9))
    groups = atlas_file("d/1.h5", seed=1)
    with pytest.raises(ShardmixError, match="Run `shardmix verify` on the output, and then run again"):
        kit.run(groups, update="append", **SETTINGS)
    kit.command("shardmix", "verify", "out", code=1)
    assert_atlas_statistics(kit.run(groups, update="append", **SETTINGS))
