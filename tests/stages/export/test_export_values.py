"""What the exported files and dicts hold, against the sources as h5py, uproot and Python see them."""

from pathlib import Path

import awkward as ak
import h5py
import numpy as np
import pyarrow as pa
import pytest
import uproot
from hypothesis import given, settings
from hypothesis import strategies as st

import atlas_kit
import kit
from atlas_kit import dicts, exported
from shardmix.formats.parquet import batches

SPLITS = {"train": {"where": "jets_eventNumber % 10 < 8"}, "val": {"where": "jets_eventNumber % 10 >= 8"}}


def export(columns, length=None, labels=None, **more):
    dataset = {"columns": columns, "length": length}
    return {"export": {"hdf5": {"datasets": {"hits": dataset}, "labels": labels or {}}}, "shuffle": "none"} | more


def run(table, *arguments, **more):
    kit.write("data/f.parquet", table)
    return kit.checked({"a": "data"}, **export(*arguments, **more))


def warnings(result):
    return "\n".join(result.manifest["warnings"])


@pytest.mark.parametrize("length", [None, 25, 50])
def test_atlas_files(length, monkeypatch):
    monkeypatch.setattr(batches, "_BATCH_BYTES", 50_000)
    atlas_kit.write("data/a.h5", 400)
    atlas_kit.write("data/b.h5", 300, first_event=1000)
    settings = atlas_kit.settings({"length": length}, splits=SPLITS, shards={"count": 2}, shuffle="global")
    result = kit.checked({"ttbar": "data"}, **settings)
    kept = min(length or 40, 40)
    for split in SPLITS:
        jets, tracks = (exported(result, name, split) for name in ("jets", "tracks"))
        assert jets["eventNumber"].tolist() == result.column("jets_eventNumber", split)
        old_jets, old_tracks = (atlas_kit.originals(jets["eventNumber"], name) for name in ("jets", "tracks"))
        assert jets.dtype == np.dtype([*atlas_kit.JET.descr, ("flavour_label", "i4")])
        for name in atlas_kit.JET.names:
            assert jets[name].tobytes() == old_jets[name].tobytes()
        assert jets["flavour_label"].tolist() == [atlas_kit.LABEL_OF[n] for n in old_jets["HadronConeExclTruthLabelID"]]
        assert tracks.shape == (len(jets), length or 40)
        assert tracks.dtype.names == atlas_kit.TRACK.names
        for name in atlas_kit.TRACK.names:
            np.testing.assert_array_equal(
                tracks[name][:, :kept], old_tracks[name][:, :kept], strict="Label" not in name
            )
        assert not tracks["valid"][:, kept:].any()
        assert result.manifest["hdf5"]["entries"]["tracks"][split] == old_tracks["valid"][:, :kept].sum()
        assert result.manifest["hdf5"]["cut"]["tracks"][split] == old_tracks["valid"][:, kept:].sum()
    assert ("length: 25 cuts off" in result.summary) == (length == 25)
    with h5py.File(result.path / "hdf5/val/shard-000001.h5") as file:
        assert list(file["jets"].attrs["flavour_label"]) == atlas_kit.FLAVOURS

    every_jet, every_track = (atlas_kit.read(Path("data").glob("*"), name) for name in ("jets", "tracks"))
    jets, tracks = (each[every_jet["eventNumber"] % 10 < 8] for each in (every_jet, every_track[:, :kept]))
    tracks = tracks[tracks["valid"]]
    norms, weights = dicts(result)
    assert list(norms["tracks"]) == ["d0", "deta", "numberOfPixelHits"]
    for dataset, records in (("jets", jets), ("tracks", tracks)):
        for name, norm in norms[dataset].items():
            values = records[name].astype(float)
            assert norm == pytest.approx({"mean": values.mean(), "std": values.std()}, rel=1e-7)
    flavours = np.array([(jets["HadronConeExclTruthLabelID"] == number).sum() for number in (5, 4, 0)])
    origins = np.array([(tracks["ftagTruthOriginLabel"] == number).sum() for number in range(8)])
    assert weights == {
        "jets": {"flavour_label": np.round(flavours.max() / flavours, 2).tolist()},
        "tracks": {"ftagTruthOriginLabel": np.round(origins.max() / origins, 2).tolist()},
    }


@pytest.mark.parametrize("columns", [["tracks_deta", "tracks_d0"], "tracks_d*"])
def test_a_valid_that_the_dataset_does_not_name(columns):
    atlas_kit.write("data/a.h5", 50)
    result = kit.checked({"a": "data"}, export={"hdf5": {"datasets": {"tracks": {"columns": columns}}}}, shuffle="none")
    tracks, original = exported(result, "tracks"), atlas_kit.read(["data/a.h5"], "tracks")
    assert set(tracks.dtype.names) == {"d0", "deta", "valid"}
    assert np.array_equal(tracks["valid"], original["valid"])
    assert abs(dicts(result)[0]["tracks"]["deta"]["mean"]) < 0.1  # The padding is 99.


def test_a_valid_without_a_prefix():
    result = run({"x": [[1.0, 9.0], [2.0]], "valid": [[True, False], [True]]}, "x", 2)
    assert exported(result, "hits")["valid"].tolist() == [[True, False], [True, False]]


def test_root_lists():
    rng = np.random.default_rng(0)
    counts = rng.integers(0, 7, 200)
    flat = {"pt": rng.random(counts.sum(), np.float32), "charge": rng.integers(-1, 2, counts.sum(), np.int32)}
    with uproot.recreate("f.root") as file:
        muons = ak.unflatten(ak.zip(flat), counts)
        file.mktree("Events", {"Muon": muons.type.content}).extend({"Muon": muons})
    result = kit.checked({"a": "f.root"}, **export("Muon_*", 4))
    hits = exported(result, "hits")
    assert hits.dtype == np.dtype([("pt", "f4"), ("charge", "i4"), ("valid", "?")])
    assert [row[row["valid"]][["pt", "charge"]].tolist() for row in hits] == [
        [(muon["pt"], muon["charge"]) for muon in row[:4]] for row in muons.to_list()
    ]
    assert result.manifest["hdf5"]["cut"] == {"hits": {"train": np.maximum(counts - 4, 0).sum()}}


_ENTRY = st.tuples(st.none() | st.floats(width=16), st.integers(-(2**63), 2**63 - 1), st.booleans(), st.booleans())


@settings(max_examples=15)
@given(
    rows=st.lists(st.none() | st.lists(_ENTRY, max_size=5), min_size=1, max_size=8),
    length=st.integers(1, 6),
    as_structs=st.booleans(),
    has_valid=st.booleans(),
)
def test_any_lists(tmp_path_factory, rows, length, as_structs, has_valid):
    kinds = {"x": pa.float16(), "n": pa.int64(), "flag": pa.bool_(), "valid": pa.bool_()}
    names = list(kinds)[: 4 if has_valid else 3]
    if as_structs:
        structs = [row and [dict(zip(names, entry, strict=False)) for entry in row] for row in rows]
        table = {"p.all": pa.array(structs, pa.list_(pa.struct({name: kinds[name] for name in names})))}
    else:
        table = {
            f"p.{name}": pa.array([row and [entry[at] for entry in row] for row in rows], pa.large_list(kinds[name]))
            for at, name in enumerate(names)
        }
    folder = tmp_path_factory.mktemp("lists")
    kit.write(folder / "f.parquet", table)
    result = kit.checked({"a": str(folder / "f.parquet")}, **export("p.*", length, output=str(folder / "out")))
    entries = [[(np.nan if x is None else x, n, f, v or not has_valid) for x, n, f, v in row or []] for row in rows]
    padded = [(row + [(np.nan, -1, False, False)] * length)[:length] for row in entries]
    expected = np.array(padded, [("x", "f2"), ("n", "i8"), ("flag", "?"), ("valid", "?")])
    for name in kinds:
        np.testing.assert_array_equal(exported(result, "hits")[name], expected[name], strict=True)
    assert result.manifest["hdf5"]["cut"]["hits"]["train"] == sum(e[3] for row in entries for e in row[length:])
    norms = dicts(result)[0]["hits"].values()
    assert all(np.isfinite(np.float32([norm["mean"], norm["std"]])).all() and norm["std"] > 0 for norm in norms)


def test_nulls_are_counted_unless_they_are_padding():
    table = {"h_x": [[1.0, None], None, [3.0, None]], "h_n": [[1, 2], None, [3, None]]}
    result = run(table | {"h_valid": [[True, True], None, [True, False]]}, "h_*", 2)
    assert exported(result, "hits")["n"].tolist() == [[1, 2], [-1, -1], [3, -1]]
    assert "'hits' has 3 nulls, in 'x', 'n'" in warnings(result)


def test_dicts_that_salt_can_load_from_constant_variables_and_an_empty_class():
    table = {"same": [0.1] * 4, "none": [np.nan] * 4, "huge": [1e300, -1e300, 1e300, 0], "x": [1, 3, np.inf, np.nan]}
    result = run(table | {"y": [2, 2, 2, 0]}, "*", labels={"y": ["a", "b", "c"]})
    norms, weights = dicts(result)
    assert norms["hits"] == {
        "same": {"mean": 0.1, "std": 1},
        "none": {"mean": 0, "std": 1},
        "huge": {"mean": 0, "std": 1},
        "x": {"mean": 2, "std": 1},
    }
    assert weights == {"hits": {"y": [3, 1, 1]}}
    assert "std: 1 for 'same', 'none', 'huge' of 'hits'" in warnings(result)
    assert "the weight 1 for 'b' of 'y'" in warnings(result)
    assert exported(result, "hits").dtype["y"] == np.int32


def test_the_labels_of_entries_that_salt_passes_over():
    table = {"y": [[0, -1, 1], [-2, 1, 7]], "valid": [[True, True, True], [True, True, False]]}
    result = run(table, "*", 3, {"y": ["a", "b"]})
    assert exported(result, "hits")["y"].tolist() == table["y"]
    assert dicts(result)[1] == {"hits": {"y": [2, 1]}}


def test_without_a_split_called_train():
    result = run({"x": np.arange(100.0)}, "x", folds=2)
    assert dicts(result)[0]["hits"]["x"]["mean"] == 49.5
    assert "cover all splits" in warnings(result)


def test_the_weight_and_derived_lists_are_columns_like_others():
    kit.write("data/f.parquet", {"x": [0.5, 0.5, 1.5], "h": [[1.0], [], [2.0, 3.0]]})
    datasets = {"jets": {"columns": "weight"}, "hits": {"columns": "twice", "length": 2}}
    more = {"reweight": {"bins": {"x": [0, 1, 2]}, "column": "weight"}, "derive": {"twice": "2 * h"}, "shuffle": "none"}
    result = kit.checked({"a": "data"}, export={"hdf5": {"datasets": datasets}}, **more)
    assert exported(result, "jets")["weight"].tolist() == result.column("weight")
    np.testing.assert_array_equal(exported(result, "hits")["twice"], [[2, np.nan], [np.nan, np.nan], [4, 6]])


@pytest.mark.parametrize(
    "settings",
    [
        {"rename": {"tracks_deta": "x"}},
        {"rename": {"tracks_deta": "x", "tracks_valid": "is_real"}},
        {"derive": {"y": "tracks_deta * 2", "x": "y * 2"}},
    ],
    ids=["renamed", "both renamed", "derived"],
)
def test_a_list_under_another_name_keeps_its_valid(settings):
    atlas_kit.write("data/a.h5", 50)
    result = kit.checked({"a": "data"}, **settings, **export("x", 40))
    original = atlas_kit.read(["data/a.h5"], "tracks")["valid"]
    assert np.array_equal(exported(result, "hits")["valid"][:, : original.shape[1]], original)


def test_a_pattern_leaves_columns_to_a_closer_one():
    columns = {"t_x": [[1.0, 9.0]], "t_valid": [[True, False]], "t_loose_x": [[9.0]], "t_loose_valid": [[False]]}
    kit.write("a.parquet", columns)
    datasets = {"t": {"columns": "t_*", "length": 2}, "loose": {"columns": "t_loose_*", "length": 1}}
    result = kit.checked({"a": "a.parquet"}, export={"hdf5": {"datasets": datasets}})
    assert exported(result, "t").tolist() == [[(1.0, True), (9.0, False)]]
    assert exported(result, "loose").tolist() == [[(9.0, False)]]


def test_a_derived_list_without_its_valid_gets_a_warning():
    atlas_kit.write("data/a.h5", 50)
    result = kit.run({"a": "data"}, derive={"x": "tracks_deta * 2"}, columns="x", **export("x", 40))
    assert "derived from lists whose padding 'tracks_valid' marks" in result.summary
